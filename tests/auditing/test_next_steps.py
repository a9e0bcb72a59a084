"""Training stops by itself, cross-validates a small table, and says what to do next."""

import json
import math
import re
from types import SimpleNamespace

import pytest
import torch
from conftest import write_rooms
from safetensors.torch import load_file

from isvqa_hf import AnswerPriors, Example
from isvqa_hf.auditing.advice import advise
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.training import run
from isvqa_hf.training.callbacks import has_stalled
from isvqa_hf.training.classifier_job import ClassifierJob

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
    args = SimpleNamespace(patience=2, metric_for_best_model="accuracy")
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
        patch.setattr(run, "finish", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        assert isvqa("train", *flags, "--output_dir", tmp_path / "c").code == 130
    assert isvqa("train", *flags, "--output_dir", tmp_path / "c").code == 0
    assert len(json.loads((tmp_path / "c" / "results.json").read_text())["history"]) == 9


def test_a_small_table_is_scored_whole_by_models_that_never_saw_it(isvqa, tmp_path, monkeypatch):
    table, parts, make = write_rooms(tmp_path, "train.csv", 20), [], ClassifierJob.new_trainer

    def noting(job, training, validation, args):
        parts.append({example.images for example in training})
        return make(job, training, validation, args)

    monkeypatch.setattr(ClassifierJob, "new_trainer", noting)
    flags = [*SMALL, "--train_file", table, "--num_train_epochs", 2]
    result = isvqa("train", *flags, "--output_dir", model := tmp_path / "model")
    assert result.code == 0, result.err
    *folds, whole = parts
    assert list(map(len, parts)) == [16, 8] * 5 + [20]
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


def test_the_advice_names_weak_questions_and_weighs_more_labels():
    examples = [
        Example("", f"{q} {n}?", (f"{n}",), ("yes",), q)
        for n in range(200)
        for q in ("open", "clean")
    ]
    asked = Questionnaire(examples, AnswerPriors.from_examples(examples), keys={})
    answers = ["no" if n % 4 == 1 else "yes" for n in range(400)]
    worse = ["no" if n % 2 else "yes" for n in range(400)]
    title, weak, labels = advise(asked, answers, (answers, worse), None, True)
    assert (title, weak) == ("It is worst at:", "   50.00  'clean', asked 200 times")
    assert labels.startswith("More labels are likely to help: the second half")
    assert "by +25.0 (" in labels
    assert "unlikely to help" in advise(asked, answers, (answers, answers), None, True)[-1]
    assert "--folds 5: 0 of its 100 mistakes" in advise(asked, answers, None, None, False)[-1]
    assert advise(asked, ["yes"] * 400, None, None, False) == []
    one_slip = ["no"] + ["yes"] * 399  # 99.5 on one question, and 99.75 on all.
    assert "It is worst at:" not in advise(asked, one_slip, None, None, False)


def test_a_table_too_small_to_learn_from_is_not_said_to_be_enough():
    examples = [Example("", "what is it?", (f"{n}",), (f"thing {n // 2}",)) for n in range(60)]
    asked = Questionnaire(examples, AnswerPriors.from_examples(examples), keys={})
    answers = ["thing 0"] * 60
    labels = advise(asked, answers, (answers, answers), None, True)[-1]
    assert labels.startswith("It may take many more labels to help")
    assert "58 of its 58 mistakes" in labels
