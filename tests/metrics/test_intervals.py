import math
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from isvqa_hf import AnswerPriors, Example
from isvqa_hf.auditing.comparison import compare
from isvqa_hf.auditing.evidence import Evidence, Questionnaire
from isvqa_hf.metrics import intervals, score
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.text import answer_key


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


@pytest.mark.parametrize(("sets", "truth"), [(15, 0.6), (80, 0.6), (80, 0.9)])
def test_intervals_cover_the_truth_when_a_sets_questions_are_correlated(sets, truth, monkeypatch):
    monkeypatch.setattr(intervals, "DRAWS", 100)
    rng, covered = np.random.default_rng(0), []
    for _ in range(600):
        set_of = np.repeat(np.arange(sets), rng.integers(1, 16, sets))
        first, second = (
            rng.random(len(set_of)) < rng.beta(2 * mean, 2 * (1 - mean), sets)[set_of]
            for mean in (truth, truth - 0.05)
        )
        by_set = SetResampler(set_of.tolist())
        margin = 1.96 * first.std() / len(first) ** 0.5
        covered.append(
            [
                covers(by_set.accuracy(first), 100 * truth),
                covers(by_set.difference(first * 1.0 - second), 5),
                abs(first.mean() - truth) <= margin,
            ]
        )
    accuracy, difference, as_if_independent = np.mean(covered, axis=0)
    assert 0.925 < accuracy < 0.975
    assert 0.925 < difference < 0.975
    assert as_if_independent < 0.8


def test_independent_questions_get_the_textbook_interval():
    estimate = SetResampler(range(400)).accuracy([1] * 100 + [0] * 300)
    assert (estimate.value, estimate.low, estimate.high) == pytest.approx((25, 21.0, 29.5), abs=0.3)


def test_all_right_has_a_width_and_one_set_has_no_interval():
    assert 75 < SetResampler(range(20)).accuracy([1] * 20).low < 90
    lone = SetResampler("aa").difference([1, 1])
    assert (lone.low, lone.sign, f"{lone}") == (None, 0, "100.0")


def test_a_few_sets_that_all_gain_are_within_noise():
    assert [SetResampler(range(n)).difference([1] * n).sign for n in (2, 6, 7)] == [0, 0, 1]


_ANSWERS = st.sampled_from(["two", "2", "red", "blue", "new", ""])
_ROWS = st.tuples(st.sampled_from(["x", "y", "unseen", "none of the above"]), _ANSWERS, _ANSWERS)
PRIORS = AnswerPriors(
    {"x": {"2": 3, "red": 1}, "y": {"blue": 2, "red": 5}, "none of the above": {"2": 1}}
)


@given(st.lists(_ROWS, min_size=1))
def test_lp_equals_the_formula_written_out(rows):
    examples = [Example("", "q", (str(n // 2),), (row[1],), row[0]) for n, row in enumerate(rows)]
    per_type = []
    for name in "xy":
        counts, terms = PRIORS.counts[name], []
        for answer, count in counts.items():
            truths = [t for kind, t, given in rows if (kind, answer_key(given)) == (name, answer)]
            if truths:
                wrong = fmean(answer_key(truth) != answer for truth in truths)
                terms.append(wrong / (1 + math.exp(-count / counts.total())))
        per_type += [100 * fmean(terms)] if terms else []
    found = score([row[2] for row in rows], examples, PRIORS).lp_score
    assert found == (pytest.approx(fmean(per_type)) if per_type else None)


def test_copies_and_reorderings_of_a_set_are_resampled_as_one():
    examples = [Example("", "q", tuple(images), ("x",)) for images in ("ab", "ba", "aB", "ac")]
    keys = {path: path.lower() for path in "abBc"}
    assert Questionnaire(examples, None, keys=keys).resampler.set_of.tolist() == [0, 0, 0, 1]


def test_equally_good_systems_are_within_noise_nineteen_times_in_twenty(monkeypatch):
    monkeypatch.setattr(intervals, "DRAWS", 60)
    rng, names, verdicts = np.random.default_rng(0), np.array(["blue", "red"]), []
    for _ in range(200):
        truths = rng.integers(2, size=200)
        examples = [
            Example("", "q", (str(n // 4),), (a,), "y") for n, a in enumerate(names[truths])
        ]
        systems = [
            Evidence(
                "",
                [
                    {"answer": str(name)}
                    for name in names[truths ^ (rng.random(200) < rng.beta(1, 2, 50).repeat(4))]
                ],
            )
            for _ in range(2)
        ]
        result = compare(Questionnaire(examples, PRIORS), *systems)
        verdicts.append([result.accuracy.within_noise, result.lp_score.within_noise])
    assert np.mean(verdicts, axis=0) == pytest.approx([0.95, 0.95], abs=0.04)
