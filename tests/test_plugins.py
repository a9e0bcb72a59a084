"""Methods from outside the package: installed, named by --plugin, or missing."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import pytest
from conftest import ROOT

from isvqa_hf import IsvqaError, flag, register_loss
from isvqa_hf.modeling.losses.ensembles import Rubi

EXAMPLE = ROOT / "examples" / "plugin"
QUESTION = "what color is the left wall?"
EXTRACTOR = """
import numpy as np
from isvqa_hf import RegionExtractor, RegionSet, register_extractor

@register_extractor
class MeanColor(RegionExtractor):
    name, feature_size, settings = "mean_color", 3, {}

    def __call__(self, photo):
        color = np.asarray(photo).mean((0, 1))[None] / 255
        return RegionSet.of_photo(color.astype(np.float16), np.array([[0, 0, 1, 1]]))
"""


@pytest.fixture
def command(tmp_path):
    def command(*words, path=()):
        paths = os.pathsep.join(map(str, [ROOT, *path]))
        done = subprocess.run(
            [sys.executable, "-m", "isvqa_hf", *map(str, words)],
            env=os.environ | {"PYTHONPATH": paths},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done

    return command


def test_an_installed_plugin_trains_and_reloads_and_is_named_where_it_is_missing(
    command, isvqa, quick, rooms, tmp_path
):
    source, site, model = (
        shutil.copytree(EXAMPLE, tmp_path / "source"),
        tmp_path / "site",
        tmp_path / "m",
    )
    install = ["install", "--no-index", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True, capture_output=True)
    (tmp_path / "r.yaml").write_text("backbone: mean\nsmall_logits_weight: 0.5\n")
    flags = ["--losses", "small_logits", "--logging_steps", 1, "--output_dir", model]
    assert "small_logits_loss" in command("train", "r.yaml", *quick, *flags, path=[site]).stderr
    assert json.loads((model / "config.json").read_text())["small_logits_weight"] == 0.5
    assert not list(model.rglob("*.py"))

    asking = "ask", model, QUESTION, rooms / "0_0.png", "--json"
    assert len(json.loads(command(*asking, path=[site]).stdout)["answers"]) == 3
    assert "backbone 'mean' comes from the plug-in 'isvqa_mean'" in isvqa(*asking).error


def test_a_model_answers_without_the_plugin_of_its_loss_but_not_of_its_extractor(
    command, isvqa, quick, rooms, tmp_path
):
    (tmp_path / "mean_color.py").write_text(EXTRACTOR)
    plugins = ["--plugin", EXAMPLE / "isvqa_mean.py", "--plugin", "mean_color.py"]
    flags = ["--losses", "small_logits", "--small_logits_weight", 0.25, "--extractor", "mean_color"]
    command("train", *quick, *plugins, *flags, "--output_dir", "m")

    asking = "ask", tmp_path / "m", QUESTION, rooms / "0_0.png"
    assert "extractor 'mean_color' comes from the plug-in 'mean_color'" in isvqa(*asking).error
    assert len(command(*asking, "--plugin", "mean_color.py").stdout.splitlines()) == 3
    more = ["--train_file", rooms / "train.csv", "--output_dir", tmp_path / "more"]
    refused = isvqa("train", "--model_name_or_path", tmp_path / "m", *more).error
    assert "loss 'small_logits' comes from the plug-in 'isvqa_mean'" in refused


def test_a_recipe_cannot_run_code(isvqa, quick, tmp_path):
    (tmp_path / "evil.py").write_text("raise SystemExit(7)")
    (tmp_path / "r.yaml").write_text(f"plugin: {tmp_path / 'evil.py'}\n")
    assert "cannot run code" in isvqa("train", tmp_path / "r.yaml", *quick).error


def test_names_that_are_taken_are_refused():
    @dataclass
    class Clashing:
        score_weight: float = flag(1.0, "Mine.")

    with pytest.raises(IsvqaError, match="'rubi' is taken"):
        register_loss(type("Twin", (Rubi,), {"name": "rubi"}))
    with pytest.raises(IsvqaError, match="so has the loss score_regularization"):
        register_loss(type("Mine", (Rubi,), {"name": "mine", "Settings": Clashing}))
