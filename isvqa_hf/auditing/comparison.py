"""Two systems on the same questions: how far apart they are, and whether that is noise."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from isvqa_hf.auditing.evidence import (
    TYPES_SHOWN,
    Evidence,
    Questionnaire,
    Shares,
    priors_beside_mistakes,
)
from isvqa_hf.data.image_sets import sets_by_content
from isvqa_hf.metrics.intervals import Estimate, around
from isvqa_hf.metrics.language_prior import LpTable
from isvqa_hf.metrics.questions import QuestionFigures, guessed_titles, is_checklist
from isvqa_hf.metrics.scoring import ReplyCounts
from isvqa_hf.metrics.wording import listed

_DIFFERENCES_SAID = 6


@dataclass(frozen=True)
class Paired:
    a: float
    b: float
    difference: Estimate  # B less A.
    within_noise: bool

    @classmethod
    def of(cls, a: float, b: float, difference: Estimate) -> "Paired":
        return cls(a, b, difference, difference.sign == 0)


@dataclass(frozen=True)
class PairedQuestion:
    """Both systems on one question, or on one type."""

    a: QuestionFigures
    b: QuestionFigures
    accuracy: Paired | None  # None for a measured amount.
    balanced_accuracy: Paired | None  # For a repeated question that is no amount.
    error: Paired | None  # Of an amount, in its unit.

    @property
    def measure(self) -> tuple[str, Paired]:
        """The first that differs clearly, or else the first."""
        known = [
            (name, paired)
            for name, paired in (
                ("accuracy", self.accuracy),
                ("error", self.error),
                ("balanced accuracy", self.balanced_accuracy),
            )
            if paired
        ]
        return min(known, key=lambda pair: pair[1].within_noise)

    @property
    def better(self) -> str | None:
        name, paired = self.measure
        return {1: "B", -1: "A"}.get(paired.difference.sign * (-1 if name == "error" else 1))

    @property
    def sentence(self) -> str:
        name, paired = self.measure
        own, other = (self.b, self.a) if self.better == "B" else (self.a, self.b)
        opening = f"{self.better} is better at {own.title}"
        if name == "error" and own.amount and other.amount:
            errors = [own.amount.shown(amount.error) for amount in (own.amount, other.amount)]
            return "{}: it is off by {}, against {}.".format(opening, *errors)
        said = f"{opening}: its {name} is {max(paired.a, paired.b):.1f} against "
        said += f"{min(paired.a, paired.b):.1f} on {own.count:,} questions"
        if not own.is_type and (pairs := list(zip(own.answers, other.answers, strict=True))):
            most, theirs = max(
                pairs, key=lambda two: (two[0].caught - two[1].caught) / two[0].count
            )
            said += f", and it catches {most} against {theirs.caught:,}"
        return f"{said}."


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    headline: str
    summary: list[str]
    accuracy_rule: str
    image_sets: int
    accuracy: Paired
    shows_lp: bool
    lp_score: Paired | None
    per_question: dict[str, PairedQuestion]  # Or by type. Clear differences first, by weight.
    per_type: dict[str, dict[str, Paired | None]]  # Commonest first.
    priors_beside_mistakes: dict[str, dict[str, Shares]]

    @property
    def shown(self) -> dict[str, PairedQuestion]:
        """Every one that differs clearly, and the commonest."""
        rows = self.per_question
        common = sorted(rows, key=lambda name: -rows[name].a.count)[:TYPES_SHOWN]
        return {name: row for name, row in rows.items() if row.better or name in common}


def compare(
    asked: Questionnaire, first: Evidence, second: Evidence, lp: bool = False
) -> Comparison:
    """With `lp`, the LP score is shown for a checklist too."""
    a, b = (asked.credits(evidence.answers) for evidence in (first, second))
    of_a, of_b = (asked.resampler.means(earned, asked.types) for earned in (a, b))
    by_type = asked.resampler.differences(b - a, asked.types)
    tables = asked.lp_table(first.answers), asked.lp_table(second.answers)
    priors = _paired_lp(asked, tables[0], tables[1]) if tables[0] and tables[1] else {}
    rows = _paired_questions(asked, first, second)
    is_free = not is_checklist([row.a for row in rows.values()])

    accuracy = overall = _paired(asked, a, b)
    measures = {"accuracy": accuracy}
    if asked.breakdown.is_measured.any():
        overall = _paired(asked, asked.merits(first.answers), asked.merits(second.answers))
        measures = {"score (with credit for close amounts)": overall}
    if (is_free or lp) and None in priors:
        measures["LP score (lower is better)"] = priors[None]
    summary = [_sentence(name, paired) for name, paired in measures.items()]
    summary += _differences(list(rows.values()))
    headline = _headline(overall, list(rows.values()))
    for name, evidence in (("A", first), ("B", second)):
        replies = ReplyCounts.of(evidence.predictions, asked.examples)
        if guessed := guessed_titles(getattr(row, name.lower()) for row in rows.values()):
            summary.append(f"{name} only guesses at {guessed}.")
        summary += [f"{name}: {note}" for note in replies.notes]
        if replies.obstacle:
            headline = "These replies allow no verdict."
            summary.insert(0, f"{name}: {replies.obstacle}")
    mistakes = {"A, wrong": first.answers, "B, wrong": second.answers}
    return Comparison(
        a=first.name,
        b=second.name,
        headline=headline,
        summary=summary,
        accuracy_rule=asked.rule_name,
        image_sets=len(set(sets_by_content(asked.examples, asked.keys))),
        accuracy=accuracy,
        shows_lp=is_free or lp,
        lp_score=priors.get(None),
        per_question=rows,
        per_type={
            name: {
                "accuracy": Paired.of(of_a[name], of_b[name], by_type[name]),
                "lp_score": priors.get(name),
            }
            for name, _ in Counter(asked.types).most_common()
        },
        priors_beside_mistakes=priors_beside_mistakes(asked, mistakes) if is_free or lp else {},
    )


def _paired(asked: Questionnaire, a: Any, b: Any) -> Paired:
    return Paired.of(
        100 * float(a.mean()), 100 * float(b.mean()), asked.resampler.difference(b - a)
    )


def _paired_questions(
    asked: Questionnaire, first: Evidence, second: Evidence
) -> dict[str, PairedQuestion]:
    breakdown = asked.breakdown
    gains = asked.credits(second.answers) - asked.credits(first.answers)
    errors = breakdown.errors(second.answers) - breakdown.errors(first.answers)
    # Differences are estimated within -1 to 1, so errors are scaled to that and back.
    weights, scales = np.ones(len(gains)), np.ones(len(gains))
    for name, rows in breakdown.members.items():
        sizes = np.bincount(classes := breakdown.classes[name])
        weights[rows] = len(rows) / len(sizes) / sizes[classes]
        scales[rows] = np.abs(errors[rows]).max() or 1
    plain, balanced, amounts = (
        asked.resampler.differences(values, breakdown.names)
        for values in (gains, weights * gains, errors / scales)
    )
    found, of_b = {}, asked.figures(second)
    for name, a in asked.figures(first).items():
        b, error, by_answer = of_b[name], None, None
        if a.amount and b.amount:
            gap, scale = amounts[name], float(scales[breakdown.members[name][0]]) / 100
            low, high = (end and end * scale for end in (gap.low, gap.high))
            gap = replace(gap, value=gap.value * scale, low=low, high=high)
            error = Paired.of(a.amount.error, b.amount.error, gap)
        elif not a.is_type:
            by_answer = Paired.of(
                a.balanced_accuracy or 0, b.balanced_accuracy or 0, balanced[name]
            )
        accuracy = None if a.is_measured else Paired.of(a.accuracy, b.accuracy, plain[name])
        found[name] = PairedQuestion(a, b, accuracy, by_answer, error)

    def rank(name: str) -> tuple[bool, float]:
        row = found[name]
        return not row.better, -row.a.count * (abs(plain[name].value) if row.better else 1)

    return {name: found[name] for name in sorted(found, key=rank)}


def _headline(overall: Paired, rows: list[PairedQuestion]) -> str:
    """A winner is not praised without naming where it loses, or only guesses."""
    if (winner := {1: "B", -1: "A"}.get(overall.difference.sign)) is None:
        if differing := [row.a.title for row in rows if row.better]:
            return f"Overall they are within noise, but they differ at {listed(differing)}."
        return "The difference is within noise."
    worse = listed([row.a.title for row in rows if row.better not in (winner, None)])
    guessed = guessed_titles(getattr(row, winner.lower()) for row in rows)
    flaws = [f"worse at {worse}"] * bool(worse) + [f"only guesses at {guessed}"] * bool(guessed)
    return f"{winner} is more accurate{', but ' * bool(flaws)}{' and '.join(flaws)}."


def _differences(rows: list[PairedQuestion]) -> list[str]:
    differing = [row for row in rows if row.better]
    said = [row.sentence for row in differing[:_DIFFERENCES_SAID]]
    if rest := [row.a.title for row in differing[_DIFFERENCES_SAID:]]:
        said.append(f"They also differ at {listed(rest)}.")
    if len(rows) > 1 and not differing:
        said.append("At no single question or type do they differ by more than noise.")
    return said


def _sentence(measure: str, paired: Paired) -> str:
    figures = f"{paired.b:.2f} against A's {paired.a:.2f}, a difference of {paired.difference:+.2f}"
    if paired.difference.low is None:
        return f"B's {measure} is {figures}. One set cannot show whether that is noise."
    if paired.within_noise:
        return f"B's {measure} is within noise of A's: {figures}."
    return f"B's {measure} is {'higher' if paired.difference.sign > 0 else 'lower'}: {figures}."


def _paired_lp(asked: Questionnaire, a: LpTable, b: LpTable) -> dict[str | None, Paired]:
    """By type, and under None over all."""
    resampler, types = asked.resampler, asked.prior_types
    by_set = [*asked.lp_sums(a), *asked.lp_sums(b)]
    gaps, deviations = resampler.spread(lambda *sums: b(*sums[2:]) - a(*sums[:2]), *by_set)
    counts: Counter[str | None] = Counter(types)
    sets: Counter[str | None] = Counter(
        name for name, _ in set(zip(types, resampler.set_of, strict=True))
    )
    counts[None], sets[None] = len(types), resampler.set_count
    of_a, of_b = (dict([*lp.per_type.items(), (None, lp.score)]) for lp in (a.score(), b.score()))
    return {
        name: Paired.of(
            of_a[name], of_b[name], around(float(gap), float(deviation), sets[name], counts[name])
        )
        for name, gap, deviation in zip(counts, gaps, deviations, strict=True)
        if np.isfinite(gap)
    }
