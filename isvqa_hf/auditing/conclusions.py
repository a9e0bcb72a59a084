"""What the report's figures mean, in a sentence each."""

from collections.abc import Iterable
from dataclasses import dataclass

from isvqa_hf.auditing.advice import usual_error, worst_groups
from isvqa_hf.auditing.findings import Findings
from isvqa_hf.auditing.verdict import NEGLIGIBLE
from isvqa_hf.metrics.wording import listed, quoted

SET_PROBE_NAMES = {
    "reordered": "the photos in reverse order",
    "added_1": "one unrelated photo added",
    "added_3_after": "three added; its own photos first",
    "added_3_around": "three added; its own in the middle",
    "added_3_before": "three added; its own last",
}


@dataclass(frozen=True)
class Conclusion:
    text: str
    section: str  # The part of the page that has its figures.
    mistakes_of: str | None = None  # The question type whose examples it is about.


def conclusions_of(findings: Findings) -> list[Conclusion]:
    if findings.replies.obstacle:
        return []
    types = {
        name: row.accuracy
        for name, row in findings.per_type.items()
        if (own := findings.per_question.get(name)) and own.is_type and not own.alert
    }
    weak = [
        Conclusion(
            f"It is weak at the type {quoted(name)}: {found} on {found.count:,} questions.",
            "questions",
            name,
        )
        for name, found in worst_groups(types, findings.accuracy.value).items()
    ]
    sentences = {
        "leaks": _leaks(findings),
        "views": _photos(findings),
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


def _photos(findings: Findings) -> str | None:
    if not findings.views:
        return None
    costs = findings.views["adds"]
    adds = {photo: cost for photo, cost in costs.items() if cost.sign > 0}
    if not adds:
        if any(cost.high is None for cost in costs.values()):
            return "There are too few sets to tell what each photo adds."
        photo = max(costs, key=lambda photo: costs[photo].high)
        if costs[photo].high < NEGLIGIBLE:
            return (
                f"No single photo matters: leaving out any one costs under {NEGLIGIBLE:g} points."
            )
        return (
            "These sets cannot show whether a single photo matters: leaving out photo "
            f"{photo} may cost nothing, or up to {costs[photo].high:.0f} points."
        )
    best, *others = sorted(adds, key=lambda photo: -adds[photo].value)
    close = [photo for photo in others if adds[photo].value >= (adds[best].low or 0)]
    groups = {"about as much": close, "less": others[len(close) :]}
    also = "".join(
        f" Leaving out photo {' or '.join(sorted(own, key=int))} costs {how}."
        for how, own in groups.items()
        if own
    )
    return f"Photo {best} matters most: leaving it out costs {adds[best]} points." + (
        also or " No other is shown to matter."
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
    if findings.handover is None:
        return None
    rows = {row.max_error: row for row in findings.handover if row.error}
    if not rows:
        return "At no confidence is it shown to be right half of the time. Check every answer."
    row = rows[usual_error(list(rows))]
    assert row.error
    flag = f" (--max_error {row.max_error})" if findings.is_calibrated else ""
    said = (
        f"If you accept {row.max_error:.0%} wrong answers{flag}, it answers {row.answered:.0f}% of "
        f"these questions, with {row.error.value:.0f}% of those wrong."
    )
    if row.confidence and not row.per_question:
        least = thresholds_shown(row.confidence for row in findings.handover)[row.confidence]
        said += f" It hands over {least} confidence."
    kept = row.per_question
    if handed := [quoted(name) for name in kept if kept[name].confidence is None]:
        said += f" A person answers all of {listed(handed)}."
    if rare := sum(own.rare for own in kept.values()):
        slips = sum(own.slips for own in kept.values())
        said += f" It lets {slips:,} of {rare:,} rare answers slip through."
    return said


def thresholds_shown(thresholds: Iterable[float | None]) -> dict[float | None, str]:
    """When to hand over, with the digits that tell thresholds from each other and from 100%."""
    values = {value for value in thresholds if value}
    for digits in range(16):
        shown: dict[float | None, str] = {value: f"below {value:.{digits}%}" for value in values}
        is_exact = all(abs(round(v, digits + 2) - v) <= (1 - v) / 20 for v in values)
        if is_exact and len(set(shown.values())) == len(values):
            break
    return {None: "always", 0.0: "never", **shown}
