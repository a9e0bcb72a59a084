"""Training stops by itself, and cross-validates a small table."""

import json
import math
import re
from types import SimpleNamespace

import pytest
import torch
from conftest import write_rooms
from safetensors.torch import load_file

from isvqa_hf import IsvqaTrainer
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.callbacks import has_stalled

SMALL = ["--extractor", "blobs", "--text_encoder", "none", "--hidden_size", 32]
SMALL += ["--language_layers", 1, "--cross_layers", 1, "--precision", "fp32"]


@pytest.mark.parametrize(
    ("accuracies", "losses", "expected"),
    [
        ([5, 5, 5], [1, 1, 1], True),
        ([5, 4], [1, 2], False),
        ([5, 5, 5], [3, 2, 1], False),
        ([5, 4, 6], [1, 2, 3], False),
        ([4, 6, 5, 6], [2, 1, 3, 2], True),
    ],
)
def test_a_run_has_stalled_when_neither_measure_improves(accuracies, losses, expected):
    log = [
        {"eval_accuracy": a, "eval_loss": b, "eval_lp_score": math.nan}
        for a, b in zip(accuracies, losses, strict=True)
    ]
    args = SimpleNamespace(patience=2, metric_for_best_model="accuracy", greater_is_better=True)
    assert has_stalled(args, SimpleNamespace(log_history=[{"loss": 1}, *log])) == expected


def test_it_stops_by_itself_and_prints_a_table(isvqa, rooms, tmp_path, monkeypatch):
    flags = [
        *SMALL,
        "--train_file",
        rooms / "train.csv",
        "--validation_file",
        rooms / "validation.csv",
    ]
    flags += ["--learning_rate", 0]
    result = isvqa("train", *flags, "--output_dir", tmp_path / "a")
    assert "Stopped early: the last 8 validations" in result.err  # A fifth of 40 epochs.
    assert re.search(r"epoch +step +loss +validation loss +accuracy +LP\n", result.err)
    assert len(re.findall(r"\d+ +\d+ +\d\.\d{3} +\d\.\d{3} +\d+\.\d", result.err)) == 9
    assert "{'" not in result.err
    assert (
        "Stopped"
        not in isvqa("train", *flags, "--num_train_epochs", 10, "--output_dir", tmp_path / "b").err
    )

    with monkeypatch.context() as patch:
        patch.setattr(IsvqaTrainer, "finish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert isvqa("train", *flags, "--output_dir", tmp_path / "c").code == 130
    assert isvqa("train", *flags, "--output_dir", tmp_path / "c").code == 0
    assert len(json.loads((tmp_path / "c" / "results.json").read_text())["history"]) == 9


def test_a_small_table_is_scored_whole_by_models_that_never_saw_it(isvqa, tmp_path, monkeypatch):
    table, parts, make = write_rooms(tmp_path, "train.csv", 20), [], Assembly.build

    def noting(assembly, training, args):
        parts.append({example.images for example in training})
        return make(assembly, training, args)

    monkeypatch.setattr(Assembly, "build", noting)
    flags = [*SMALL, "--train_file", table, "--num_train_epochs", 2]
    result = isvqa("train", *flags, "--output_dir", model := tmp_path / "model")
    assert result.code == 0, result.err
    whole, *folds = parts
    assert list(map(len, parts)) == [20] + [16, 8] * 5
    assert sorted(images for part in folds[::2] for images in whole - part) == sorted(whole)
    assert all(half < part for part, half in zip(folds[::2], folds[1::2], strict=True))
    assert "40 questions, exact rule, cross-validated in 5 parts" in result.out
    assert re.search(r"accuracy \(95% interval: \d", result.out)
    assert "the second half of those you have" in result.out
    assert result.err.count("validation loss") == 1
    assert isvqa("ask", model, "what?", tmp_path / "0_0.png", "--max_error", 1).code == 0

    assert (
        isvqa("train", *flags, "--validation_fraction", 0, "--output_dir", tmp_path / "b").code == 0
    )
    torch.testing.assert_close(
        *(load_file(f / "model.safetensors") for f in (model, tmp_path / "b"))
    )


def test_the_guesser_is_cross_validated_too(isvqa, tmp_path):
    """Each question has a word that gives its answer away, but only to a guesser that saw it."""
    lines = write_rooms(tmp_path, "train.csv", 20).read_text().splitlines()[1::2]
    rows = [f"{line.split(',')[0]},what is w{n}?,a{n // 2}" for n, line in enumerate(lines)]
    (tmp_path / "train.csv").write_text("\n".join(["images,question,answer", *rows]))
    flags = [*SMALL, "--train_file", tmp_path / "train.csv", "--max_steps", 1, "--folds", 2]
    assert isvqa("train", *flags, "--output_dir", tmp_path / "m").code == 0
    scores = json.loads((tmp_path / "m" / "results.json").read_text())["validation"]
    assert (scores["folds"], scores["guessing_accuracy"] <= 10) == (2, True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--folds", 1], "Give 2 or more"),
        (["--folds", 30], "each part needs two image sets"),
        (["--folds", 2, "--validation_fraction", 0.1], "Give no other validation"),
    ],
)
def test_folds_that_cannot_work_are_refused(isvqa, quick, tmp_path, flags, message):
    assert message in isvqa("train", *quick, *flags, "--output_dir", tmp_path).error
