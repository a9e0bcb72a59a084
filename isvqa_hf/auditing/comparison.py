"""Two systems on the same questions: how far apart they are, and whether that is noise."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from isvqa_hf.auditing.evidence import Evidence, Questionnaire, Shares, priors_beside_mistakes
from isvqa_hf.metrics.intervals import Estimate, around
from isvqa_hf.metrics.language_prior import LpTable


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
class Comparison:
    a: str
    b: str
    summary: list[str]
    accuracy_rule: str
    image_sets: int
    accuracy: Paired
    lp_score: Paired | None
    per_type: dict[str, dict[str, Paired | None]]  # Commonest first.
    priors_beside_mistakes: dict[str, dict[str, Shares]]


def compare(asked: Questionnaire, first: Evidence, second: Evidence) -> Comparison:
    a, b = (asked.credits(evidence.answers) for evidence in (first, second))
    of_a, of_b = (asked.resampler.means(earned, asked.types) for earned in (a, b))
    by_type = asked.resampler.differences(b - a, asked.types)
    tables = asked.lp_table(first.answers), asked.lp_table(second.answers)
    lp = _paired_lp(asked, tables[0], tables[1]) if tables[0] and tables[1] else {}
    gain = asked.resampler.difference(b - a)
    accuracy, lp_score = Paired.of(100 * float(a.mean()), 100 * float(b.mean()), gain), lp.get(None)
    measures = {"accuracy": accuracy, "LP score (lower is better)": lp_score}
    return Comparison(
        a=first.name,
        b=second.name,
        summary=[_sentence(name, paired) for name, paired in measures.items() if paired],
        accuracy_rule=asked.rule_name,
        image_sets=asked.resampler.set_count,
        accuracy=accuracy,
        lp_score=lp_score,
        per_type={
            name: {
                "accuracy": Paired.of(of_a[name], of_b[name], by_type[name]),
                "lp_score": lp.get(name),
            }
            for name, _ in Counter(asked.types).most_common()
        },
        priors_beside_mistakes=priors_beside_mistakes(
            asked, {"A, wrong": first.answers, "B, wrong": second.answers}
        ),
    )


def _sentence(measure: str, paired: Paired) -> str:
    figures = f"{paired.b:.2f} against A's {paired.a:.2f}, a difference of {paired.difference:+.2f}"
    if paired.difference.low is None:
        return f"B's {measure} is {figures}. One image set cannot show whether that is noise."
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
