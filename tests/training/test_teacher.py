"""Distilling a larger model into the small one, and saying when a question is out of its reach."""

import json

import pytest
from conftest import QUESTIONS, write_rooms

from isvqa_hf import Example, IsvqaPredictor
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.training.teacher import taught


def test_a_student_learns_from_photos_that_only_the_teacher_has_labelled(
    isvqa, trained, quick, rooms, tmp_path
):
    table = write_rooms(tmp_path / "few", "train.csv", 3, first=300)  # Every right wall is green.
    for room in range(310, 337):
        write_rooms(tmp_path / "unlabelled" / str(room), "ignored.csv", 1, first=room)
    flags = [*quick, "--train_file", table, "--validation_file", rooms / "validation.csv"]
    flags += [
        "--max_steps",
        150,
        "--eval_steps",
        150,
        "--learning_rate",
        3e-3,
        "--hidden_dropout_prob",
        0,
    ]
    teaching = ["--teacher", trained, "--unlabelled_photos", tmp_path / "unlabelled"]

    accuracies = []
    for name, more in {"alone": [], "student": teaching}.items():
        result = isvqa("train", *flags, *more, "--output_dir", tmp_path / name)
        assert result.code == 0, result.err
        results = json.loads((tmp_path / name / "results.json").read_text())
        accuracies.append(results["validation"]["accuracy"])
    assert accuracies[0] < 70
    assert accuracies[1] > 90
    card = (tmp_path / "student" / "README.md").read_text()
    assert "54 of its training questions were model-labelled" in card
    assert "teacher_answers.json" not in isvqa("push", tmp_path / "student", "o/n", "--dry_run").out


def test_a_student_is_not_validated_on_what_its_teacher_trained_on(isvqa, trained, quick, tmp_path):
    result = isvqa("train", *quick, "--teacher", trained, "--output_dir", tmp_path)
    assert result.code == 0, result.err
    assert "Training without validation" in result.err


def test_targets_add_the_teachers_probabilities_to_the_true_answer(trained):
    processor = IsvqaPredictor.from_pretrained(trained).processor
    red, blue = map(processor.answers.index, ("Red", "blue"))
    said = [{"answer": "red", "score": 0.5}, {"answer": "giraffe", "score": 0.3}]
    examples = [Example("", "q", ("a",), ("blue",)), Example("", "q", ("b",))]
    labelled, targets = taught(examples, [said, said], processor, "auto")
    assert [example.answers for example in labelled] == [("blue",), ("red",)]
    assert targets == [{blue: 1, red: 0.5}, {red: 0.5}]


@pytest.mark.parametrize(
    ("question", "is_strange"), [(QUESTIONS[0], False), ("how many sofas?", True)]
)
def test_a_model_with_fixed_answers_says_when_a_question_is_unlike_its_own(
    isvqa, trained, rooms, question, is_strange
):
    result = isvqa("ask", trained, question, rooms / "0_0.png", "--json")
    assert result.json["unfamiliar"] == ("unlike the questions" in result.err) == is_strange


def test_familiar_wording_allows_as_many_rare_words_as_training_had_and_holds_none():
    examples = [Example("", f"what is on thing{n}", (str(n),), ("x",)) for n in range(12)]
    familiar = FamiliarWording.of(examples)
    assert familiar == FamiliarWording(["is", "on", "what"], 1 / 4)
    assert familiar.unfamiliar(["what is on top", "what is under it"]) == ["what is under it"]
