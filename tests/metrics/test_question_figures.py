"""Each question's own figures, with values worked out by hand."""

import json
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isvqa_hf import AnswerPriors, Example
from isvqa_hf.kinds import Kind
from isvqa_hf.metrics import QuestionFigures, question_figures, score
from isvqa_hf.metrics.questions import figures_for
from isvqa_hf.metrics.scoring import Summary

SPOT, RUST, WEIGHT = "Is there cercospora?", "Is there rust?", "How many grams does it weigh?"


def asking(question, truths, **more):
    return [Example("", question, (f"{n}.jpg",), (str(t),), **more) for n, t in enumerate(truths)]


def leaves():
    """It never finds the 38 spots, and finds 90 of 100 rusts with 20 false alarms."""
    examples = asking(RUST, ["yes"] * 100 + ["no"] * 100) + asking(
        SPOT, ["yes"] * 38 + ["no"] * 162
    )
    return ["yes"] * 90 + ["no"] * 90 + ["yes"] * 20 + ["no"] * 200, examples


def test_a_question_that_is_only_guessed_is_named_first_whatever_its_accuracy():
    answers, examples = leaves()
    scores = score(answers, examples, AnswerPriors.from_examples(examples))
    rust, spot = scores.per_question[RUST], scores.per_question[SPOT]
    assert (rust.accuracy, rust.guessing_accuracy, rust.balanced_accuracy) == pytest.approx(
        (85, 50, 85)
    )
    assert (spot.accuracy, spot.guessing_accuracy, spot.balanced_accuracy) == pytest.approx(
        (81, 81, 50)
    )
    assert (rust.beats_guessing, rust.only_guesses, spot.only_guesses) == (True, False, True)
    assert rust.confusions == '"no" for "yes" 20 times, "yes" for "no" 10 times'
    assert scores.balanced_accuracy == pytest.approx(67.5)
    assert str(Summary(scores)).splitlines()[0] == (
        f'It only guesses at "{SPOT}": it catches 0 of 38 "yes" and gets 81.0% right, where '
        "guessing gets 81.0%."
    )
    assert ("LP" in str(Summary(scores)), "LP" in str(Summary(scores, shows_lp=True))) == (
        False,
        True,
    )


def test_the_figures_come_back_from_results_json():
    answers, examples = leaves()
    scores = score(answers + ["7", "9"] * 50, examples + asking(WEIGHT, [5.5, 9] * 50))
    saved = json.loads(json.dumps(Summary(scores).as_dict()))["per_question"]
    figures = list(map(QuestionFigures.from_dict, saved.values()))
    assert figures == list(scores.per_question.values())
    assert figures_for("is there  RUST", figures).record == (
        'It gets 85.0% of 200 right, and guessing gets 50.0%. It catches 90 of 100 "yes", '
        '80 of 100 "no".'
    )
    assert figures_for("What else?", figures) is None


def test_giving_up_accuracy_to_catch_a_rare_answer_is_not_guessing():
    examples = asking(SPOT, ["yes"] * 10 + ["no"] * 490)
    [own] = question_figures(["yes"] * 30 + ["no"] * 470, examples).values()
    assert (own.accuracy, own.guessing_accuracy, own.beats_guessing) == (96, 98, True)
    [own] = question_figures(["yes"] * 4 + ["no"] * 496, examples).values()
    assert own.alert == f'At "{SPOT}" it catches only 4 of 10 "yes".'


def test_one_lucky_group_does_not_beat_guessing():
    truths = ["yes"] * 10 + ["no"] * 40
    examples = asking(SPOT, truths)
    assert question_figures(truths, examples)[SPOT].beats_guessing
    own = question_figures(truths, examples, groups=[0] * 10 + [*range(1, 41)])[SPOT]
    assert (own.beats_guessing, own.only_guesses) == (False, False)
    assert own.alert.startswith("It is not clearly better than guessing")


def test_amounts_are_scored_by_their_error_beside_the_best_constant():
    examples = asking(WEIGHT, [154, 29, 100, 200, 50] * 4, kind=Kind("amount", unit="g"))
    answers = ["150", "about 0.03 kg", "heavy", "190 g", "55.5"] * 4
    replies = [{"answer": answer, "interval": [40, 160]} for answer in answers]
    scores = score(replies, examples)
    amount = scores.per_question[WEIGHT].amount
    # Errors of 4, 1, 0 (the median stands in), 10 and 5.5; the median's are 54, 71, 0, 100 and 50.
    assert asdict(amount) == pytest.approx(
        {"error": 4.1, "constant_error": 55, "constant": 100, "unit": "g", "is_measured": True}
        | {"unread": 4, "interval_holds": 60}
    )
    assert str(Summary(scores)).startswith(
        f'At "{WEIGHT}" it is off by 4.10 g on average, and always saying 100 is off by 55.0 g; '
        "its interval holds the true amount 60% of the time"
    )
    assert score(["1000"] * 20, examples).per_question[WEIGHT].only_guesses


def test_where_the_wording_is_free_types_get_the_figures():
    examples = [
        Example("", f"{start} thing {n}?", (f"{start}{n}.jpg",), (truths[n % 2],))
        for n in range(30)
        for start, truths in (("what color is", ("red", "blue")), ("how many of", ("1", "3")))
    ]
    answers = [e.answers[0] if "color" in e.question else "1" for e in examples]
    colors, counts = question_figures(answers, examples).values()
    assert (colors.is_type, colors.beats_guessing, colors.alert) == (True, True, None)
    assert counts.alert.startswith(
        'It only guesses at the type "how many of thing": it is off by 1'
    )
    assert question_figures(answers, examples, ["0"] * 60)[counts.name].only_guesses
    assert figures_for("What color is thing 99?", [colors, counts]) is colors


@pytest.mark.parametrize(
    ("cut_off", "answer", "words"),
    [
        (2, "yes", "2 of 40 replies are unusable (2 cut off). They count as wrong."),
        (5, "yes", "say little of the model. 5 of 40 replies are unusable (5 cut off). Allow"),
        (0, "The leaf seems fine", "Only 0 of the 40 replies match any answer in the data."),
    ],
)
def test_replies_that_say_nothing_are_counted_apart(cut_off, answer, words):
    replies = [{"answer": "", "unusable": "cut off"}] * cut_off + [answer] * (40 - cut_off)
    assert words in str(Summary(score(replies, asking(RUST, ["yes", "no"] * 20))))


def test_it_always_says_how_many_replies_picked_no_option():
    examples = asking("Which tool?", ["saw"] * 4, options=("axe", "saw"))
    assert "1 of 4 replies picked no option" in str(
        Summary(score(["B", "A", "saw", "hm"], examples))
    )
    assert "0 of 4 replies picked no option" in str(Summary(score(["B"] * 4, examples)))


def test_picking_options_at_random_does_not_beat_guessing():
    options = [(f"cat {n}", f"dog {n}") for n in range(100)]
    examples = [Example("", "Which?", (own[0],), own[:1], options=own) for own in options]
    [own] = question_figures(["A", "B"] * 50, examples).values()
    assert (own.accuracy, own.guessing_accuracy, own.only_guesses) == (50, 50.5, True)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(*[st.sampled_from(["cat", "dog", "owl"])] * 2), min_size=2, max_size=40))
def test_the_figures_agree_with_a_confusion_matrix(pairs):
    truths, answers = map(np.array, zip(*pairs, strict=True))
    [own] = question_figures(answers.tolist(), asking("What is it?", truths)).values()
    recalls = [(answers[truths == name] == name).mean() for name in set(truths)]
    assert own.balanced_accuracy == pytest.approx(100 * np.mean(recalls))
    assert all(row.caught + sum(row.taken_for.values()) == row.count for row in own.answers)
    assert sum(row.caught for row in own.answers) == (truths == answers).sum()
