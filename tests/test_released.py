"""What users stored with a release opens and answers as it did. released/write.py wrote it."""

import json
import shutil
from pathlib import Path

import pytest

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering, IsvqaPredictor, load_annotations
from isvqa_hf.training.checkpoints import DATA_IN_VERSION_2, require_same_run

RELEASED = Path(__file__).parent / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))
    # The shared cache may hold these photos' features in bf16, from another test.
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "cache")


def assert_answers(isvqa, model, expected, flags="", tolerance=2e-4):
    command = f"predict {model} --data rooms/asked.csv --precision fp32 --output found.json {flags}"
    result = isvqa(*command.split())
    assert result.code == 0, result.err
    found = json.loads(Path("found.json").read_text())
    answers, scores = zip(*expected, strict=True)
    assert tuple(row["answer"] for row in found) == answers
    assert [row["score"] for row in found] == pytest.approx(scores, abs=tolerance)


@pytest.mark.parametrize("name", EXPECTED["models"])
def test_a_model_gives_the_answers_that_its_release_gave(isvqa, name):
    model = EXPECTED["models"][name]
    assert_answers(isvqa, name, model["answers"], model["flags"])


def test_a_store_is_read_and_nothing_is_extracted_again(isvqa):
    command = "extract --data rooms/train.csv --model grid --region_store grid_store --json"
    counts = isvqa(*command.split()).json
    assert (counts["added"], counts["already_there"]) == (0, 18)


def test_the_methods_keep_their_settings_when_saved_anew():
    given = {
        "losses": {"score_fusion": "add", "score_reference": "blind", "score_weight": 0.5}
        | {"score_margin": 0.3, "mixin_entropy_weight": 0.1},
        "count_aware": {"count_hidden_size": 8, "count_aware_placement": "before"}
        | {"max_count_regions": 6, "counting_weight": 0},
    }
    for name, settings in given.items():
        IsvqaForQuestionAnswering.from_pretrained(name).save_pretrained("anew")
        config = IsvqaForQuestionAnswering.from_pretrained("anew").config
        assert {key: config.settings[key] for key in settings} == settings
        assert json.loads(Path("anew/config.json").read_text())["format_version"] == 4


def test_an_unfinished_run_goes_on_when_its_command_is_repeated(isvqa):
    asked = "what color is the left wall?", "rooms/0_0.png"
    assert IsvqaPredictor.from_pretrained("unfinished/checkpoint-10")(*asked)
    command = EXPECTED["unfinished"]["command"].split()
    assert "learning_rate 0.01, not 0.5" in isvqa(*command, "--learning_rate", 0.5).error
    table = Path("rooms/train.csv")
    rows = table.read_text()
    table.write_text(rows.replace("Red", "blue", 1))
    assert "other data" in isvqa(*command).error
    table.write_text(rows)

    result = isvqa(*command)
    assert result.code == 0, result.err
    assert "resuming from step 10" in result.err
    # Twenty steps on another processor gather more rounding than one answer does.
    assert_answers(isvqa, "unfinished", EXPECTED["unfinished"]["answers"], tolerance=5e-3)


def test_a_run_on_the_former_decoder_goes_on_with_that_of_transformers(isvqa):
    run = EXPECTED["unfinished_vlm"]
    assert IsvqaPredictor.from_pretrained("unfinished_vlm/checkpoint-10")("what?", "rooms/0_0.png")
    result = isvqa(*run["command"].split(), "--no_untuned_fallback")
    assert result.code == 0, result.err
    assert "resuming from step 10" in result.err
    assert_answers(isvqa, "unfinished_vlm", run["answers"], tolerance=2e-3)


def test_a_run_on_blip_goes_on(isvqa):
    run = EXPECTED["unfinished_blip"]
    result = isvqa(*run["command"].split())
    assert result.code == 0, result.err
    assert "resuming from step 10" in result.err
    assert_answers(isvqa, "unfinished_blip", run["answers"], tolerance=5e-3)


def test_a_store_of_blip_is_read_and_nothing_is_extracted_again(isvqa):
    command = "extract --data rooms/train.csv --model blip --region_store blip_store --json"
    counts = isvqa(*command.split()).json
    assert (counts["added"], counts["already_there"]) == (0, 18)


def test_label_files_keep_every_decision():
    def answers(name):
        return list(load_annotations(f"checklist/{name}.csv")["answers"])

    assert answers("labels") == [["red"], ["red"], ["green"]]
    assert answers("labels_test") == [["red"], ["green"]]


def test_a_run_that_scrubbed_with_zeros_does_not_go_on_with_other_regions(tmp_path):
    seal = {"format_version": 2, "files": {}, "run": {"losses": ["scrubbing"]}}
    (tmp_path / "whole.json").write_text(json.dumps(seal))
    run = {"losses": ["scrubbing"], DATA_IN_VERSION_2: ""}
    require_same_run(tmp_path, run | {"scrubbing_fill": "zeros"})
    with pytest.raises(IsvqaError, match="scrubbing_fill zeros"):
        require_same_run(tmp_path, run | {"scrubbing_fill": None})
