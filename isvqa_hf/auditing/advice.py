"""What to do after training: weak questions, more labels, and when a person should take over."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from isvqa_hf.auditing.evidence import RIGHT_FROM, Questionnaire
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics.calibration import Calibration, risk_coverage
from isvqa_hf.metrics.intervals import Estimate, SetResampler
from isvqa_hf.metrics.wording import POOLED_TYPE
from isvqa_hf.text import answer_key

HANDOVER_ERRORS = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5)


@dataclass(frozen=True)
class Handover:
    """What happens on the report's data if the model answers only from `confidence` up."""

    max_error: float
    confidence: float
    answered: float  # Of 100 questions.
    error: Estimate | None  # Among those that it answers.


def supported_handover(
    calibration: Calibration, errors: Sequence[float]
) -> dict[float, dict[str, float]]:
    """The point of its curve for each error that it supports, up to the first that answers all."""
    found = {}
    for error in errors:
        with suppress(IsvqaError):
            least = calibration.threshold(error)
            point = [p for p in calibration.curve if p["confidence"] >= least][-1]
            found[error] = point | {"confidence": least}
            if not least:
                break
    return found


def handover_table(
    confidences: Sequence[float], earned: Any, resampler: SetResampler, own: Calibration | None
) -> list[Handover]:
    """Thresholds are those of `--max_error`. Without a calibration they come from this data."""
    calibration = own or Calibration(1.0, len(earned), risk_coverage(confidences, earned))
    rows = []
    for max_error, point in supported_handover(calibration, HANDOVER_ERRORS).items():
        is_answered = np.asarray(confidences) >= point["confidence"]
        error = resampler.accuracies(1 - earned, is_answered.tolist()).get(True)
        rows.append(
            Handover(max_error, point["confidence"], 100 * float(is_answered.mean()), error)
        )
    return rows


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
    earned, times = asked.credits(answers), Counter(e.question for e in asked.examples)
    groups = [
        example.question if times[example.question] >= _FEWEST_ASKED else kind
        for example, kind in zip(asked.examples, asked.types, strict=True)
    ]
    worst = worst_groups(asked.resampler.accuracies(earned, groups), 100 * earned.mean())
    lines = ["It is worst at:"] * bool(worst)
    lines += [
        f"  {found.value:6.2f}  {name[:80]!r}, asked {found.count:,} times"
        for name, found in worst.items()
    ]
    if missed := [t for t, c in zip(asked.truths, earned, strict=True) if c < RIGHT_FROM]:
        gain = None
        if halved:
            gain = asked.resampler.difference(asked.credits(halved[0]) - asked.credits(halved[1]))
        lines.append(_on_more_labels(asked, missed, gain, priors_saw_these))
    rows = supported_handover(calibration, HANDOVER_ERRORS) if calibration else {}
    for max_error, point in list(rows.items())[:1]:
        share = f"about {point['coverage']:.0%} of the questions, and leaves the rest to you"
        lines.append(
            f"The lowest --max_error that validation supports is about {max_error}. It then "
            f"answers {share if point['confidence'] else 'every question'}."
        )
    return lines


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
