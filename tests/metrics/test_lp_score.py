import math

import evaluate
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import AnswerPriors, Example, IsvqaError, lp_score
from isvqa_hf.metrics import evaluate_module_path, score

COUNTS = {"how many": {"0": 2, "1": 1, "2": 3, "3": 1, "4": 3}, "what color": {"red": 3, "blue": 1}}
PRIORS = AnswerPriors(COUNTS)
PREDICTIONS = [*"2222417", "red", "red"]
TRUTHS = [*"2231402", "red", "blue"]
TYPES = ["how many"] * 7 + ["what color"] * 2


@pytest.mark.parametrize(
    ("rows", "counts", "expected"),
    [
        (7, "training", 27.07),
        (7, "predicted", 29.06),
        (9, "training", 30.52),
        (9, "predicted", 32.81),
    ],
)
def test_worked_examples(rows, counts, expected):
    result = lp_score(PREDICTIONS[:rows], TRUTHS[:rows], TYPES[:rows], PRIORS, counts)
    assert result.score == pytest.approx(expected, abs=0.01)
    assert result.ignored == pytest.approx(100 / rows)


def test_nothing_usable_gives_nan_and_null():
    assert math.isnan(lp_score(["7"], ["2"], ["how many"], PRIORS).score)
    assert score(["7"], [Example("0", "how many?", ("a",), ("2",))], PRIORS).lp_score is None


def test_catch_all_type_is_skipped():
    priors = AnswerPriors(COUNTS | {"none of the above": {"x": 1}})
    result = lp_score(["2", "x"], ["2", "y"], ["how many", "none of the above"], priors)
    assert result.per_type == {"how many": 0}


def test_consensus_is_the_majority_and_the_first_on_a_tie():
    assert Example("0", "q", ("a",), ("3", "two", "2")).agreed_answer == "two"
    assert Example("0", "q", ("a",), ("<unk>", "<unk>", "b", "c")).agreed_answer == "b"
    assert Example("0", "q", ("a",), ("b", "b"), consensus="c").agreed_answer == "c"


def test_priors_count_every_person_and_keep_the_commonest_spelling():
    priors = AnswerPriors.from_answers(
        ["a", "a", "b"], [["Two", "2", "<unk>"], ["Two", "red", "red"], ["blue", "<unk>", "<unk>"]]
    )
    assert priors.totals == {"Two": 3, "red": 2, "blue": 1}
    assert priors.counts_by_key("a") == {"2": 3, "red": 2}
    asked = [Example("0", question, ("a",)) for question in ("b", "a", "unseen")]
    assert priors.guess(asked) == ["blue", "Two", "Two"]


@given(st.lists(st.tuples(st.sampled_from("01234"), st.sampled_from("01234")), min_size=1))
def test_lp_lies_between_zero_and_sigmoid_of_one(pairs):
    predictions, truths = zip(*pairs, strict=True)
    types = ["how many"] * len(pairs)
    assert 0 <= lp_score(predictions, truths, types, PRIORS).score <= 73.11
    assert lp_score(truths, truths, types, PRIORS).score == 0


def test_evaluate_lp_module():
    metric = evaluate.load(evaluate_module_path("lp_score"))
    inputs = {"references": TRUTHS, "question_types": TYPES, "train_counts": COUNTS}
    result = metric.compute(predictions=PREDICTIONS, **inputs)
    assert result["lp_score"] == pytest.approx(30.52, abs=0.01)
    with pytest.raises(IsvqaError, match="None"):
        metric.compute(predictions=[*PREDICTIONS[:-1], None], **inputs)


def test_evaluate_lp_module_takes_plain_columns_and_gives_the_trainers_figure():
    def table(count):
        return [
            Example(
                "",
                f"{start} {n}?",
                (f"{n // 4}.jpg",),
                (answers[n % 3], answers[0], answers[n % 2]),
            )
            for n in range(count)
            for start, answers in (("how many", "234"), ("what color", ("red", "tan", "blue")))
        ] + [Example("", f"why is it {n}?", ("0.jpg",), ("rain",)) for n in range(12)]

    training, test = table(60), table(9)
    given = ["2", "red", "3", "blue", "2", "tan"] * 3 + ["rain"] * 12
    expected = score(given, test, AnswerPriors.from_examples(training)).lp_score
    metric = evaluate.load(evaluate_module_path("lp_score"))
    columns = {
        "train_questions": [e.question for e in training],
        "train_answers": [e.answers if len(e.answers) > 1 else e.answers[0] for e in training],
        "train_images": [e.images[0] for e in training],
    }
    metric.add(prediction=given[0], reference=test[0].answers, questions=test[0].question)
    rest = {
        "references": [e.answers for e in test[1:]],
        "questions": [e.question for e in test[1:]],
    }
    result = metric.compute(predictions=given[1:], **rest, **columns)
    assert (result["lp_score"], list(result["per_type"])) == (
        expected,
        ["how many", "what color", "(other)"],
    )
    by_hand = {"train_questions": ["How many vans?"] * 40, "train_answers": [2] * 30 + [3] * 10}
    asked = {
        "predictions": ["2", "2"],
        "references": ["2", "3"],
        "questions": ["How many vans?"] * 2,
    }
    assert metric.compute(**asked, **by_hand)["lp_score"] == pytest.approx(33.96, abs=0.01)
    with pytest.raises(IsvqaError, match="Give `train_questions`"):
        metric.compute(**asked)


def test_evaluate_accuracy_module():
    metric = evaluate.load(evaluate_module_path("vqa_accuracy"))
    metric.add_batch(predictions=["two"], references=[["2", "3", "4"]])
    metric.add(prediction="red", reference=["red", "Red", "blue"])
    assert metric.compute() == {"accuracy": 75, "accuracy_rule": "isvqa"}
    with pytest.raises(IsvqaError, match="Reference 1"):
        metric.compute(predictions=["a", "yes"], references=[["a"], "yes"])
