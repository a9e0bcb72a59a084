import json
import random
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import AnswerPriors, Example
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics import score
from isvqa_hf.metrics.guesser import Guesser
from isvqa_hf.metrics.priors import GUESSER_FILE, PRIVATE_PRIORS_FILE
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.metrics.wording import FEWEST_SETS, POOLED_TYPE, shown_types

SECRET = "田中さんの診断は何ですか"


def table(rows, prefix=""):
    """Each question, with its answer, about its own photo."""
    return [Example(str(n), q, (f"{prefix}{n}",), (a,)) for n, (q, a) in enumerate(rows)]


def things(count, prefix=""):
    """No question is asked twice, and a late word gives the answer away."""
    colors = [("sky", "blue"), ("grass", "green"), ("snow", "white")] * count
    rows = [(f"what is the {prefix}{n} {thing}", a) for n, (thing, a) in enumerate(colors)]
    return table(rows, prefix)


def test_the_weights_are_those_of_ridge_regression():
    guesser = Guesser.fit(table([("a", "x"), ("a b", "y"), ("b", "y")]))
    terms = ["^", "a", "b", "^ a", "^ b", "a b"]
    inputs = np.array([[1, 1, 0, 1, 0, 0], [1, 1, 1, 1, 0, 1], [1, 0, 1, 0, 1, 0]])
    expected = inputs.T @ np.linalg.solve(inputs @ inputs.T + 3 * np.eye(3), [0, 1, 1])
    assert [guesser.terms[t].weights["y"] for t in terms] == pytest.approx(expected, abs=1e-4)


def test_a_late_word_gives_the_answer_away():
    test = things(5, "new")
    assert (
        score(["blue"] * 15, test, AnswerPriors.from_examples(things(20))).guessing_accuracy == 100
    )


def test_characters_are_the_words_of_a_script_without_spaces():
    priors = AnswerPriors.from_examples(
        table([("天空是什么颜色", "蓝"), ("草地是什么颜色", "绿")] * 12)
    )
    assert set(priors.counts) == {"天空是什么颜色", "草地是什么颜色"}
    assert priors.guess(table([("这片草地的颜色", ""), ("那天空呢", "")])) == ["绿", "蓝"]


def test_a_checklist_gets_each_questions_commonest_answer():
    rng = random.Random(0)
    usual = {f"is the part {n} sound": str(n) for n in range(5)}
    rows = [(q, a if rng.random() < 0.6 else "no") for q, a in usual.items() for _ in range(100)]
    guesses = AnswerPriors.from_examples(table(rows)).guess(table(usual.items()))
    assert guesses == list(usual.values())


def test_daquar_is_guessed_at_twenty_or_more(shared_data):
    train, test = (read_examples(shared_data / "daquar" / f"{s}.csv") for s in ("train", "test"))
    scores = score(["table"] * len(test), test, AnswerPriors.from_examples(train))
    assert scores.guessing_accuracy >= 20
    assert max(row.count for row in scores.per_type.values()) < 0.2 * len(test)


def test_a_type_is_the_longest_beginning_that_enough_sets_share():
    questions = [f"What is on the {n}?" for n in range(10)] + [f"what {n}" for n in range(8)]
    questions += ["what is it", "what is that", "why"]
    examples = table((question, "x") for question in questions)
    examples += [Example("", "who is it", ("one set",), ("x",))] * 30
    assert Counter(shown_types(examples)) == {"what is on the": 10, "what": 10, POOLED_TYPE: 31}


@given(st.lists(st.lists(st.sampled_from("ab"), min_size=1, max_size=4), min_size=20))
def test_no_learnt_type_is_small_and_new_questions_are_typed_alike(questions):
    examples = table((" ".join(words), "x") for words in questions)
    priors = AnswerPriors.from_examples(examples)
    types = Counter(priors.types_of(examples))
    assert types == {name: answers.total() for name, answers in priors.counts.items()}
    assert all(count >= FEWEST_SETS for name, count in types.items() if name != POOLED_TYPE)


@pytest.mark.parametrize(("in_training", "in_test"), [("color", None), (None, "color")])
def test_types_named_in_one_file_only_change_neither_guessing_nor_lp(in_training, in_test):
    def scores(in_training, in_test):
        training = [replace(e, question_type=in_training) for e in things(20)]
        test = [replace(e, question_type=in_test) for e in things(5, "new")]
        return score(["blue"] * 15, test, AnswerPriors.from_examples(training))

    named = scores(in_training, in_test)
    assert named.guessing_accuracy == 100
    assert named.lp_score == pytest.approx(100 * (2 / 3) / (1 + np.exp(-1 / 3)))
    assert list(named.per_type) == [in_test or "what is the"]


def test_shorthands_join_the_answer_that_they_stand_for():
    rows = [("is it", "Y"), ("is it", "yes"), ("is it", "N"), ("which letter", "Y")]
    assert AnswerPriors.from_examples(table(rows)).totals == {"yes": 2, "N": 1, "Y": 1}


def test_the_summary_says_when_a_model_is_no_better_than_guessing():
    priors = AnswerPriors.from_examples(table([("q", "x")] * 20))
    test = table([("q", "x"), ("q", "y")] * 20)
    truths = [example.answers[0] for example in test]
    assert "is no better than guessing" in str(Summary(score(["x"] * 40, test, priors)))
    assert "not clearly better" in str(Summary(score(truths[:2] + ["x"] * 38, test, priors)))
    assert Summary(score(truths, test, priors), swapped_accuracy=50).caution is None
    assert "as well with the wrong images" in Summary(score(truths, test, priors), 100).caution


@pytest.mark.parametrize("named_type", [None, SECRET])
def test_published_files_hold_no_rare_wording_and_still_guess(named_type, tmp_path):
    rare = [Example("", SECRET, (str(n),), ("癌",) * 10, named_type) for n in range(3)]
    priors = AnswerPriors.from_examples(things(20) + rare)
    priors.save(tmp_path, vocabulary=["blue", "green", "white"])
    assert AnswerPriors.load(tmp_path).guess(rare[:1]) == ["癌"]
    assert AnswerPriors.load(tmp_path).counts == priors.counts

    (tmp_path / PRIVATE_PRIORS_FILE).unlink()
    published = [json.loads((tmp_path / n).read_text()) for n in ("priors.json", GUESSER_FILE)]
    published.append(Summary(score(["癌"] * 3, rare, priors)).as_dict())
    assert set(str(published)).isdisjoint(SECRET + "癌")
    assert AnswerPriors.load(tmp_path).guess(things(1, "new")) == ["blue", "green", "white"]


def test_an_old_folder_opens_whole_and_is_published_without_rare_wording(tmp_path):
    old = {"how many": {"2": 70, "3": 30}, SECRET: {"x": 10}}
    (tmp_path / "priors.json").write_text(json.dumps(old))
    priors = AnswerPriors.load(tmp_path)
    assert priors.counts == old
    assert priors.guess(table([("How many cars?", ""), (SECRET, "")])) == ["2", "x"]
    safe = priors.shared_counts()
    assert safe == {"how many": old["how many"], POOLED_TYPE: {"x": 10}}


def test_answers_and_questions_are_common_by_their_groups(tmp_path):
    rows = [("Is it shut?", "Yes", str(n)) for n in range(10)] + [("Who?", "Ann", "0")] * 12
    examples = [Example("", q, (f"{n}",), (a,), group=g) for n, (q, a, g) in enumerate(rows)]
    AnswerPriors.from_examples(examples).save(tmp_path)
    priors = AnswerPriors.load(tmp_path)
    assert (priors.common_answers, priors.common_questions) == ({"yes"}, {"is it shut"})


def test_going_on_keeps_the_earlier_answers_and_guesses(tmp_path):
    AnswerPriors.from_examples(things(20)).save(tmp_path)
    new = table([("is the door shut", "yes")] * 12, "door")
    priors = AnswerPriors.from_examples(new).after(AnswerPriors.load(tmp_path))
    assert priors.totals == {"blue": 20, "green": 20, "white": 20, "yes": 12}
    assert priors.guess(things(1, "new") + new[:1]) == ["blue", "green", "white", "yes"]


def test_going_on_from_counts_alone_keeps_each_types_guess():
    earlier = AnswerPriors({"how many": {"2": 90, "3": 30}, "what color": {"red": 110}})
    priors = AnswerPriors.from_examples(table([("is it shut", "yes")] * 12)).after(earlier)
    asked = table([("how many cars", ""), ("what color is a car", ""), ("is it shut", "")])
    assert priors.guess(asked) == ["2", "red", "yes"]
