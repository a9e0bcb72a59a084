"""Two systems on the same questions: how far apart they are, and whether that is noise."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from isvqa_hf.analysis import shares
from isvqa_hf.analysis.evidence import Evidence, Questionnaire
from isvqa_hf.metrics import AnswerPriors, score
from isvqa_hf.metrics.intervals import Estimate, around, numbered
from isvqa_hf.metrics.language_prior import CATCH_ALL_TYPE
from isvqa_hf.text import answer_key, is_real_answer


@dataclass(frozen=True)
class Paired:
    a: float
    b: float
    difference: Estimate  # B less A.
    within_noise: bool

    @classmethod
    def of(cls, a: float | None, b: float | None, difference: Estimate | None) -> "Paired | None":
        if a is None or b is None or difference is None:
            return None
        return cls(a, b, difference, difference.sign == 0)


@dataclass(frozen=True)
class Comparison:
    a: str
    b: str
    summary: list[str]
    accuracy_rule: str
    image_sets: int
    accuracy: Paired | None
    lp_score: Paired | None
    per_type: dict[str, dict[str, Paired | None]]  # Commonest first.
    priors_beside_mistakes: dict[str, dict[str, shares.Shares]]


def compare(asked: Questionnaire, first: Evidence, second: Evidence) -> Comparison:
    a, b = (score(e.answers, asked.examples, asked.priors, asked.rule) for e in (first, second))
    gains = asked.credits(second.answers) - asked.credits(first.answers)
    by_type = asked.resampler.differences(gains, asked.types)
    lp = _lp_differences(asked, asked.priors, first.answers, second.answers) if asked.priors else {}
    accuracy = Paired.of(a.accuracy, b.accuracy, asked.resampler.difference(gains))
    lp_score = Paired.of(a.lp_score, b.lp_score, lp.get(None))
    measures = {"accuracy": accuracy, "LP score (lower is better)": lp_score}
    return Comparison(
        a=first.name,
        b=second.name,
        summary=[_sentence(name, paired) for name, paired in measures.items() if paired],
        accuracy_rule=a.accuracy_rule,
        image_sets=asked.resampler.set_count,
        accuracy=accuracy,
        lp_score=lp_score,
        per_type={
            name: {
                "accuracy": Paired.of(row.accuracy, b.per_type[name].accuracy, by_type[name]),
                "lp_score": Paired.of(row.lp_score, b.per_type[name].lp_score, lp.get(name)),
            }
            for name, row in a.per_type.items()
        },
        priors_beside_mistakes=shares.priors_beside_mistakes(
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


class _LpTable:
    """One system's predictions as counts per set, from which any resample's LP follows."""

    def __init__(self, asked: Questionnaire, priors: AnswerPriors, answers: list[str]) -> None:
        types, type_of = numbered(asked.types)
        trained = [{} if name == CATCH_ALL_TYPE else priors.counts_by_key(name) for name in types]
        keys = [answer_key(answer) if is_real_answer(answer) else None for answer in answers]
        cells, cell_of = numbered(list(zip(type_of.tolist(), keys, strict=True)))
        totals = [sum(counts.values()) or 1 for counts in trained]
        frequency = np.array([trained[kind].get(key, 0) / totals[kind] for kind, key in cells])
        self.weights = special.expit(frequency)
        membership = frequency > 0, (np.arange(len(cells)), [kind for kind, _ in cells])
        self.type_of_cell = sparse.csr_array(membership, (len(cells), len(types)), dtype=float)
        wrong = [
            t is None or key != answer_key(t) for key, t in zip(keys, asked.truths, strict=True)
        ]
        self.tables = [
            asked.resampler.by_set(values, cell_of, len(cells))
            for values in (wrong, np.ones(len(wrong)))
        ]

    def __call__(self, wrong: NDArray[Any], predicted: NDArray[Any]) -> NDArray[Any]:
        """[draws, types + 1]: each type's LP, and then their mean."""
        terms = np.nan_to_num(wrong / predicted) * self.weights
        per_type = (terms @ self.type_of_cell) / ((predicted > 0) @ self.type_of_cell)
        overall = np.nansum(per_type, axis=1) / np.isfinite(per_type).sum(1)
        return np.column_stack([per_type, overall])


def _lp_differences(
    asked: Questionnaire, priors: AnswerPriors, first: list[str], second: list[str]
) -> dict[str | None, Estimate]:
    """By type, and under None over all."""
    a, b = _LpTable(asked, priors, first), _LpTable(asked, priors, second)
    values, deviations = asked.resampler.spread(
        lambda *sums: b(*sums[2:]) - a(*sums[:2]), *a.tables, *b.tables
    )
    counts: Counter[str | None] = Counter(asked.types)
    sets: Counter[str | None] = Counter(
        name for name, _ in set(zip(asked.types, asked.resampler.set_of, strict=True))
    )
    counts[None], sets[None] = len(asked.types), asked.resampler.set_count
    return {
        name: around(float(value), float(deviation), sets[name], counts[name])
        for name, value, deviation in zip(counts, values, deviations, strict=True)
        if np.isfinite(value)
    }
