"""What to do after training: weak questions, more labels, and when a person should take over."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.metrics.accuracy import RIGHT_FROM
from isvqa_hf.metrics.calibration import Calibration, Handover
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.metrics.wording import POOLED_TYPE
from isvqa_hf.text import answer_key, is_real_answer

HANDOVER_ERRORS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)
USUAL_ERROR = 0.1


@dataclass(frozen=True)
class Kept:
    """The answers to one question that a hand-over keeps."""

    confidence: float | None  # The threshold. None where a person always answers.
    answered: float  # Of 100.
    error: float | None
    slips: int  # Rare true answers that it gets wrong and keeps,
    rare: int  # of so many.


@dataclass(frozen=True)
class HandoverRow:
    """What one `--max_error` does to the report's data."""

    max_error: float
    confidence: float | None  # The threshold of the questions that have none of their own.
    answered: float  # Of 100 questions.
    error: Estimate | None  # Among those that it answers.
    per_question: dict[str, Kept]


def supported_handovers(calibration: Calibration) -> dict[float, Handover]:
    """By error, without those that change nothing."""
    found: dict[float, Handover] = {}
    lowest, last = calibration.lowest_error, None
    for error in (e for e in HANDOVER_ERRORS if lowest is not None and e >= lowest):
        handover = calibration.handover(error)
        if (thresholds := (handover.thresholds, handover.otherwise)) != last:
            found[error], last = handover, thresholds
    return found


def handover_table(
    asked: Questionnaire,
    answers: Sequence[str],
    confidences: Sequence[float | None],
    own: Calibration | None,
) -> list[HandoverRow]:
    """Thresholds are those of `--max_error`. Without a calibration they come from this data."""
    breakdown, sure = asked.breakdown, np.array([score or 0.0 for score in confidences])
    errors, is_given = 1 - asked.merits(answers), np.array([*map(is_real_answer, answers)])
    is_rare = breakdown.is_rare
    slips = is_rare & (asked.credits(answers) < RIGHT_FROM)
    calibration = own or Calibration.at(1.0, sure, answers, breakdown)
    rows = []
    for max_error, handover in supported_handovers(calibration).items():
        thresholds = np.array([handover.threshold(e.question) for e in asked.examples])
        kept = is_given & (sure >= thresholds)
        per_question = {
            name: Kept(
                _finite(handover.threshold(name)),
                100 * float(kept[at].mean()),
                100 * float(errors[at][kept[at]].mean()) if kept[at].any() else None,
                int((kept & slips)[at].sum()),
                int(is_rare[at].sum()),
            )
            for name, at in breakdown.members.items()
            if name in breakdown.questions
        }
        error = asked.resampler.accuracies(errors, kept.tolist()).get(True)
        answered = 100 * float(kept.mean())
        rows.append(
            HandoverRow(max_error, _finite(handover.otherwise), answered, error, per_question)
        )
    return rows


def _finite(threshold: float) -> float | None:
    return threshold if math.isfinite(threshold) else None


_FEWEST_ASKED, _WORST_SHOWN = 5, 3
_FEW_LABELS = 10
_WORTHWHILE = 2.0  # Points of accuracy.


def worst_groups(groups: dict[str, Estimate], overall: float) -> dict[str, Estimate]:
    """Of those that were asked often enough to say, the few that are well below `overall`."""
    weak = [
        (name, found)
        for name, found in groups.items()
        if found.count >= _FEWEST_ASKED
        and found.value <= overall - _WORTHWHILE
        and name != POOLED_TYPE
    ]
    return dict(sorted(weak, key=lambda pair: pair[1].value)[:_WORST_SHOWN])


def advise(
    asked: Questionnaire,
    answers: Sequence[str],
    halved: tuple[Sequence[str], Sequence[str]] | None,
    calibration: Calibration | None,
    priors_saw_these: bool,
) -> list[str]:
    """Lines for the terminal. They quote the data, and so are never published.

    Args:
        halved: The answers after training on all of the labels, and on half of them.
    """
    earned, breakdown = asked.merits(answers), asked.breakdown
    types = asked.resampler.accuracies(earned, breakdown.names)
    worst = worst_groups(
        {name: found for name, found in types.items() if name not in breakdown.questions},
        100 * earned.mean(),
    )
    lines = ["It is worst at:"] * bool(worst)
    lines += [
        f"  {found.value:6.2f}  {name[:80]!r}, asked {found.count:,} times"
        for name, found in worst.items()
    ]
    is_missed = (earned < RIGHT_FROM) & ~breakdown.is_measured
    if missed := [asked.truths[n] for n in np.flatnonzero(is_missed)]:
        gain = None
        if halved:
            gain = asked.resampler.difference(asked.merits(halved[0]) - asked.merits(halved[1]))
        lines.append(_on_more_labels(asked, missed, gain, priors_saw_these))
    if handovers := calibration and supported_handovers(calibration):
        error = usual_error(list(handovers))
        lines.append(f"With --max_error {error}, on the validation questions:")
        lines += [f"  {line}" for line in handovers[error].advice]
    elif calibration:
        lines.append("Validation supports no --max_error up to 0.5, so check every answer.")
    return lines


def usual_error(errors: Sequence[float]) -> float:
    """Of those that are supported, the one to show."""
    return max((error for error in errors if error <= USUAL_ERROR), default=errors[0])


def _on_more_labels(
    asked: Questionnaire,
    missed: Sequence[str | None],
    gain: Estimate | None,
    priors_saw_these: bool,
) -> str:
    """
    Args:
        missed: The true answer of each mistake.
        gain: From half of the labels to all of them, where that was measured.
    """
    totals = asked.priors.totals if asked.priors else {}
    counts = {answer_key(answer): count - priors_saw_these for answer, count in totals.items()}
    rare = sum(counts.get(answer_key(truth or ""), 0) < _FEW_LABELS for truth in missed)
    rarity = (
        f"{rare:,} of its {len(missed):,} mistakes have a true answer that training showed under "
        f"{_FEW_LABELS} times."
    )
    if gain is None:
        if 100 * rare / len(asked.examples) >= _WORTHWHILE:
            return f"More labels are likely to help: {rarity}"
        return f"To learn whether more labels would help, train with --folds 5: {rarity}"
    change = f"the second half of those you have changed accuracy by {gain:+.1f} points"
    if gain.sign > 0:
        return f"More labels are likely to help: {change}."
    if rare > len(missed) / 2:  # The curve is flat before learning starts, as after it ends.
        return f"It may take many more labels to help: {change}, but {rarity}"
    if gain.high is not None and gain.high < _WORTHWHILE:
        return f"More labels of the same kind are unlikely to help: {change}."
    return f"More labels {'may help' if gain.value > 0 else 'have not helped so far'}: {change}."
