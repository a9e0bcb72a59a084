"""Training stops by itself, and cross-validates a small table."""

import hashlib
import json
import math
import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import write_rooms
from PIL import Image
from safetensors.torch import load_file
from transformers import PreTrainedModel

from isvqa_hf import Example, IsvqaTrainer, IsvqaTrainingArguments
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.metrics.calibration import TEMPERATURES
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.callbacks import has_stalled
from isvqa_hf.utils import fingerprints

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
    assert re.search(r"epoch +step +loss +validation loss +accuracy +balanced\n", result.err)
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


@pytest.mark.parametrize("chats", [False, True])
def test_folds_load_and_fingerprint_no_network_again(
    isvqa, tiny_blip, tiny_chat, tmp_path, monkeypatch, chats
):
    def noting(name, function):
        return lambda *args, **kwargs: calls.append(name) or function(*args, **kwargs)

    model = ["--free_text", "--max_new_tokens", 1] * chats
    model += ["--model_name_or_path", tiny_chat("llava") if chats else tiny_blip]
    calls, load = [], noting("load", PreTrainedModel.from_pretrained.__func__)
    monkeypatch.setattr(PreTrainedModel, "from_pretrained", classmethod(load))
    monkeypatch.setattr(
        fingerprints, "hashlib", SimpleNamespace(sha256=noting("hash", hashlib.sha256))
    )
    fingerprints._known.clear()  # An earlier test may have had these weights at this address.
    flags = ["--train_file", write_rooms(tmp_path, "t.csv", 6), "--folds", 2, "--max_steps", 1]
    assert isvqa("train", *model, *flags, "--output_dir", tmp_path / "m").code == 0
    # BLIP's tower and its text layers are opened apart. A chat model's tower has its own digest.
    assert (calls.count("load"), calls.count("hash")) == ((1, 0) if chats else (2, 2))


class Scripted(IsvqaTrainer):
    """It takes no step, and `answer` stands for its model."""

    def take_steps(self, checkpoint=None):
        pass

    def new_predictor(self, answer=None):
        def confidence_table(examples, *_):
            answers = list(map(answer or self.answer, examples))
            return answers, np.full((len(examples), len(TEMPERATURES)), 0.8)

        predictor = super().new_predictor()
        predictor.confidence_table = confidence_table
        return predictor


@cache
def pixels(path):
    return np.asarray(Image.open(path).resize((4, 4)), float)


class Memoriser(Scripted):
    def answer(self, example):
        asked = pixels(example.images[0])
        return min(self.training, key=lambda e: abs(pixels(e.images[0]) - asked).sum()).answers[0]


def scripted(trainer_class, examples, folder, **options):
    small = {
        "extractor": "blobs",
        "text_encoder": "none",
        "hidden_size": 32,
        "language_layers": 1,
    }
    args = IsvqaTrainingArguments(folder)
    return trainer_class(args=args, train_dataset=examples, **small, **options)


def coin_tosses(folder, tie):
    """Sixty things with a random label, each in two photos."""
    rng, examples = np.random.default_rng(0), []
    for thing, label in enumerate(rng.permutation(["yes", "no"] * 30).tolist()):
        colors = rng.integers(40, 216, (4, 4, 3)).repeat(4, 0).repeat(4, 1)
        first, second = (colors + rng.choice([-40, 40], (16, 16, 1)) for _ in range(2))
        views = [
            Image.fromarray(own.astype(np.uint8)).resize((160, 160)) for own in (first, second)
        ]
        if tie == "near copies":
            views[1] = views[0].resize((120, 120))
        for number, view in enumerate(views):
            view.save(path := str(folder / f"{thing}_{number}.jpg"))
            group = str(thing) if tie == "groups" else None
            examples.append(Example(path, "is it sound?", (path,), (label,), group=group))
    return examples


@pytest.mark.parametrize("tie", ["groups", "near copies", "none"])
@pytest.mark.parametrize("split", [{"folds": 3}, {"validation_fraction": 0.35}], ids=str)
def test_on_coin_tosses_the_interval_holds_50_unless_nothing_ties_the_photos(tie, split, tmp_path):
    trainer = scripted(Memoriser, coin_tosses(tmp_path, tie), tmp_path, **split)
    trainer.train()
    interval = trainer.summary.interval
    assert (interval.low <= 50 <= interval.high) == (tie != "none")


@pytest.mark.parametrize(("more_right", "is_replaced"), [(1, False), (15, True)])
def test_the_untuned_model_is_kept_only_when_clearly_better(more_right, is_replaced, tmp_path):
    examples = coin_tosses(tmp_path, "none")[:60:2]

    def right_on(count):
        return lambda e: e.answers[0] if e.images in [o.images for o in examples[:count]] else "?"

    trainer = scripted(Scripted, examples, tmp_path, eval_dataset=examples)
    trainer.answer = right_on(10)
    untuned = trainer.new_predictor(right_on(10 + more_right))
    trainer.source.untuned = lambda tuned: untuned
    trainer.train()
    assert (trainer.predictor is untuned) == is_replaced


def test_the_first_line_names_a_guessed_question_and_the_kinds_are_saved(isvqa, quick, tmp_path):
    lines = write_rooms(tmp_path, "t.csv", 40).read_text().splitlines()[1::2]
    rows = [
        f"{line.split(',')[0]},Is it cracked?,{'no' if n % 10 else 'yes'}"
        for n, line in enumerate(lines)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["images,question,answer", *rows]))
    flags = ["--train_file", tmp_path / "t.csv", "--validation_file", tmp_path / "t.csv"]
    result = isvqa("train", *quick, *flags, "--learning_rate", 0.01, "--output_dir", tmp_path / "m")
    assert 'only guesses at "Is it cracked?": it catches 0 of 4 "yes"' in result.out.split("\n")[0]
    assert Checklist.read(tmp_path / "m").kind_of("is it cracked").name == "yes_no"
