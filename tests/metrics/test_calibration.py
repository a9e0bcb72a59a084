"""Calibrated confidence, and the hand-over's promise."""

import json
import math
import runpy

import numpy as np
import pytest
from conftest import ROOT
from scipy import stats

from isvqa_hf import Example, IsvqaError
from isvqa_hf.metrics import calibration
from isvqa_hf.metrics.calibration import TEMPERATURES, Calibration, handover_for
from isvqa_hf.metrics.questions import Breakdown


def overconfident(rng, count, factor=2.0):
    """Each answer's confidence at every temperature, and whether it was right."""
    logits = rng.normal(0, 3, (count, 6))
    chances = [np.exp(factor * logits / t) for t in (factor, *TEMPERATURES)]
    truly, *tops = (weights.max(1) / weights.sum(1) for weights in chances)
    return np.stack(tops, axis=1), rng.random(count) < truly


def test_the_temperature_undoes_overconfidence_and_the_threshold_holds_on_new_data():
    rng = np.random.default_rng(0)
    confidences, right = overconfident(rng, 4000)
    examples = [Example("", f"what is {n}?", (f"{n}",), ("cat",)) for n in range(4000)]
    fitted = Calibration.of(confidences, np.where(right, "cat", "dog").tolist(), examples)
    assert fitted.temperature == pytest.approx(2, rel=0.08)
    confidences, right = overconfident(rng, 20_000)
    calibrated = confidences[:, list(TEMPERATURES).index(fitted.temperature)]
    assert calibration.calibration_error(calibration.reliability(calibrated, right)) < 0.02
    assert 0.06 < 1 - right[calibrated >= fitted.handover(0.1).threshold("any?")].mean() <= 0.1
    assert not fitted.handover(0.9)
    with pytest.raises(IsvqaError, match=r"Give --max_error 0\.0\d or more"):
        fitted.handover(0.0001)


def test_curves_by_hand():
    confidences, right = [0.95, 0.6, 0.6, 0.91], [1, 1, 0, 0.5]
    curve = calibration.risk_coverage(confidences, right)
    points = [(point["confidence"], point["coverage"], point["error"]) for point in curve]
    assert points == [(0.95, 0.25, 0), (0.91, 0.5, 0.25), (0.6, 1, 0.375)]
    bins = calibration.reliability(confidences, right)
    assert calibration.calibration_error(bins) == pytest.approx((0.1 + 0.18) / 2)


def fitted_to(**questions):
    """Each question has its rows of true answer, prediction and confidence."""
    rows = [(f"{q}?", n, *row) for q, own in questions.items() for n, row in enumerate(own)]
    examples = [Example("", q, (f"{n}.jpg",), (truth,)) for q, n, truth, *_ in rows]
    *_, answers, confidences = zip(*rows, strict=True)
    return Calibration.at(1.0, confidences, answers, Breakdown(examples))


def test_a_guessed_question_goes_to_a_person_and_slips_are_counted(tmp_path):
    fine = [("no", "no", 0.99)] * 990
    fitted = fitted_to(
        cracked=fine + [("yes", "no", 0.99)] * 10,
        dented=fine + [("yes", "no", 0.99)] * 3 + [("yes", "yes", 0.99)] * 7,
    )
    Calibration.save(fitted, tmp_path)
    assert Calibration.load(tmp_path) == fitted
    handover = fitted.handover(0.05)
    assert [handover.threshold(q) for q in ("Cracked", "Dented", "New?")] == [math.inf, 0, math.inf]
    assert (handover.needs_person("cracked?", 1.0), handover.reason("dented?", 0.6)) == (True, None)
    assert handover.advice == [
        '"cracked?": a person answers all, since it is not clearly better than guessing.',
        '"dented?": it answers 100%, with 0% of those wrong, and 3 of 10 rare answers slip '
        "through.",
    ]
    [point] = fitted.per_question[1].curve
    exact = stats.binomtest(3, 1000, alternative="less").proportion_ci(0.95)
    assert point["error_bound"] == pytest.approx(exact.high)
    with pytest.raises(IsvqaError, match="clearly better than guessing at no question"):
        fitted_to(cracked=fine + [("yes", "no", 0.99)] * 10).handover(0.05)


def test_a_measured_amount_is_held_to_its_relative_error():
    rows = [(f"{n}", f"{n * 1.04:.2f}", 0.9) for n in range(100, 300)]
    rows += [(f"{n}", f"{n * 1.25}", 0.4) for n in range(100, 300)]
    handover = fitted_to(weight=rows).handover(0.1)
    assert handover.threshold("weight?") == 0.9
    assert handover.advice == [
        '"weight?": it answers 50%, and is off by 4% of the true amount on average.'
    ]


def test_a_calibration_of_format_3_gives_its_one_threshold_with_a_warning(tmp_path, caplog):
    columns = ("confidence", "coverage", "error", "error_bound")
    curve = [
        dict(zip(columns, row, strict=True)) for row in [(0.8, 0.5, 0, 0.05), (0.3, 1, 0.2, 0.3)]
    ]
    content = {"temperature": 1.5, "questions": 100, "curve": curve}
    (tmp_path / "calibration.json").write_text(json.dumps(content))
    released = Calibration.load(tmp_path)
    assert [handover_for(released, error).threshold("q?") for error in (0.1, 0.3)] == [0.8, 0]
    assert "calibrated on all questions together" in caplog.text


@pytest.mark.parametrize(
    "name",
    [
        "six correlated questions, 200 sets",
        "twenty correlated questions, freely worded, 200 sets",
        "2% of positives, 500 sets",
    ],
)
def test_the_promise_is_kept_in_95_of_100_runs(name):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "handover.py"))
    broken, answered = benchmark["simulate"](benchmark["WORLDS"][name], runs=20)
    assert broken <= 0.05
    assert answered.max() > 0.25  # Keeping it by answering nothing would be easy.
    if name.startswith("2%"):
        assert answered[1] == 0
