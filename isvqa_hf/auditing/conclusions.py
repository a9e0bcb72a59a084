"""What the report's figures mean, in a sentence each."""

from dataclasses import dataclass

from isvqa_hf.auditing.advice import worst_groups
from isvqa_hf.auditing.findings import Findings

SET_PROBE_NAMES = {
    "reordered": "the photos in reverse order",
    "added_1": "one unrelated photo added",
    "added_3_after": "three added; its own photos first",
    "added_3_around": "three added; its own in the middle",
    "added_3_before": "three added; its own last",
}
_USUAL_ERROR = 0.1


@dataclass(frozen=True)
class Conclusion:
    text: str
    section: str  # The part of the page that has its figures.
    mistakes_of: str | None = None  # The question type whose examples it is about.


def conclusions_of(findings: Findings) -> list[Conclusion]:
    types = {name: row.accuracy for name, row in findings.per_type.items()}
    weak = [
        Conclusion(
            f"It is weak at the type “{name[:60]}”: {found} on {found.count:,} questions.",
            "types",
            name,
        )
        for name, found in worst_groups(types, findings.accuracy.value).items()
    ]
    sentences = {
        "leaks": _leaks(findings),
        "views": _cameras(findings),
        "steadiness": _steadiness(findings),
        "letters": _letters(findings),
        "handover": _handover(findings),
    }
    return weak + [Conclusion(text, section) for section, text in sentences.items() if text]


def _leaks(findings: Findings) -> str | None:
    if clean := findings.without_leaks:
        return (
            f"Without the leaked questions it scores {clean}, on the {clean.count:,} that remain."
        )
    leaks = any((findings.leaks or {}).values())
    return "Every question is leaked, so none shows how it does on new photos." if leaks else None


def _cameras(findings: Findings) -> str | None:
    if not findings.views:
        return None
    adds = {camera: gain for camera, gain in findings.views["adds"].items() if gain.sign > 0}
    if not adds:
        return "No single camera matters: leaving out any one costs nothing that is clear of noise."
    best, *others = sorted(adds, key=lambda camera: -adds[camera].value)
    close = [camera for camera in others if adds[camera].value >= (adds[best].low or 0)]
    groups = {"about as much": close, "less": others[len(close) :]}
    also = "".join(
        f" Leaving out camera {' or '.join(sorted(own, key=int))} costs {how}."
        for how, own in groups.items()
        if own
    )
    return f"Camera {best} matters most: leaving it out costs {adds[best]} points." + (
        also or " No other clearly matters."
    )


def _steadiness(findings: Findings) -> str | None:
    causes = {
        "reordered": "Reversing the photos",
        "added_1": "One unrelated photo",
        "added_3_after": "Adding three",
    }
    return " ".join(
        f"{cause} changes {shift.changed.value:.0f}% of {shift.changed.count:,} answers."
        for name, cause in causes.items()
        if (shift := findings.set_probes.get(name))
    )


def _letters(findings: Findings) -> str | None:
    if not (letters := findings.letters):
        return None
    return (
        f"When the options are rotated, {letters.keeps_option.value:.0f}% of its answers follow "
        f"the option and {letters.keeps_letter.value:.0f}% stay with the letter."
    )


def _handover(findings: Findings) -> str | None:
    if not findings.confidence:
        return None
    rows = [row for row in findings.handover if row.error]
    if not rows:
        return "At no confidence is it shown to be right half of the time. Check every answer."
    row = min(rows, key=lambda row: abs(row.max_error - _USUAL_ERROR))
    assert row.error
    flag = f" (--max_error {row.max_error})" if findings.confidence["temperature"] else ""
    if not row.confidence:
        return (
            f"If you accept {row.max_error:.0%} wrong answers{flag}, it can answer every question. "
            f"It gets {row.error.value:.0f}% of these wrong."
        )
    return (
        f"Hand over below {row.confidence:.0%} confidence{flag}, and it answers "
        f"{row.answered:.0f}% of these questions, with {row.error.value:.0f}% of those wrong."
    )
