"""The language-prior (LP) score of Guo et al. (2019). Lower is better."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special

from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics.intervals import numbered
from isvqa_hf.metrics.priors import AnswerPriors
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key, is_real_answer, official_key

CATCH_ALL_TYPE = "none of the above"


@dataclass(frozen=True)
class LanguagePriorScore:
    """All figures run from 0 to 100."""

    score: float  # NaN when no prediction could be used.
    per_type: dict[str, float]
    ignored: float  # Share of the predictions that training never saw for their type.


def lp_score(
    predictions: Sequence[str],
    truths: Sequence[str | None],
    question_types: Sequence[str],
    priors: AnswerPriors,
    counts: Literal["training", "predicted"] = "training",
) -> LanguagePriorScore:
    """How often each predicted answer is wrong, weighted by how common it is for its type.

    Args:
        truths: Each question's one agreed answer.
        counts: Whether "common" is measured on the training answers or on the predictions.
    """
    if not len(predictions) == len(truths) == len(question_types):
        raise IsvqaError("Give as many predictions, true answers and question types.")

    wrong = [
        truth is None or answer_key(prediction) != answer_key(truth)
        for prediction, truth in zip(predictions, truths, strict=True)
    ]
    return LpTable(predictions, wrong, question_types, priors, answer_key, counts).score()


class LpTable:
    """Predictions sorted into cells, one for each type and answer.

    LP follows from each cell's sums, so a resample of the questions needs only other sums.
    """

    def __init__(
        self,
        predictions: Sequence[str],
        wrong: Sequence[bool],
        types: Sequence[str],
        priors: AnswerPriors,
        key: Callable[[str], str],
        counts: str = "training",
    ) -> None:
        if counts not in ("training", "predicted"):
            raise IsvqaError(f"counts is {counts!r}. Use 'training' or 'predicted'.")
        self.types, type_of = numbered(types)
        keys = [key(answer) if is_real_answer(answer) else "" for answer in predictions]
        cells, self.cell_of = numbered(list(zip(type_of.tolist(), keys, strict=True)))
        self.wrong, self.cell_count = np.array(wrong, dtype=float), len(cells)
        self._predicted = np.bincount(self.cell_of, minlength=len(cells))

        trained = [priors.counts_by_key(name, key) for name in self.types]
        kinds = np.array([kind for kind, _ in cells], dtype=int)
        seen = np.array([trained[kind].get(answer, 0) for kind, answer in cells])
        self._is_scored = np.array([self.types[kind] != CATCH_ALL_TYPE for kind in kinds], bool)
        self._is_used = self._is_scored & (seen > 0)
        totals = np.array([sum(answers.values()) for answers in trained], dtype=float)
        if counts == "predicted":
            seen = self._predicted * self._is_used
            totals = np.bincount(kinds, seen).astype(float)
        self._weights = special.expit(seen / np.maximum(totals[kinds], 1))
        self._type_of_cell = sparse.csr_array(
            (self._is_used, (np.arange(len(cells)), kinds)), (len(cells), len(trained)), dtype=float
        )

    @classmethod
    def of(
        cls,
        predictions: Sequence[str],
        examples: Sequence[Example],
        types: Sequence[str],
        priors: AnswerPriors,
        counts: str = "training",
    ) -> Self:
        wrong = [
            (truth := example.agreed_answer) is None
            or example.key_of(prediction) != example.key_of(truth)
            for prediction, example in zip(predictions, examples, strict=True)
        ]
        is_official = all(example.accuracy_rule == "official" for example in examples)
        key = official_key if is_official else answer_key
        return cls(predictions, wrong, types, priors, key, counts)

    def __call__(self, wrong: NDArray[Any], predicted: NDArray[Any]) -> NDArray[Any]:
        """From [draws, cells] sums to [draws, types + 1]: each type's LP, and then their mean."""
        with np.errstate(invalid="ignore"):
            terms = np.nan_to_num(wrong / predicted) * self._weights
            per_type = (terms @ self._type_of_cell) / ((predicted > 0) @ self._type_of_cell)
            overall = np.nansum(per_type, axis=1) / np.isfinite(per_type).sum(1)
        return np.column_stack([per_type, overall])

    def score(self) -> LanguagePriorScore:
        wrong = np.bincount(self.cell_of, self.wrong, self.cell_count)
        *per_type, overall = (100 * self(wrong[None], self._predicted[None])[0]).tolist()
        scored, used = (int(self._predicted[i].sum()) for i in (self._is_scored, self._is_used))
        return LanguagePriorScore(
            score=overall,
            per_type={n: lp for n, lp in zip(self.types, per_type, strict=True) if np.isfinite(lp)},
            ignored=100 * (scored - used) / max(scored, 1),
        )
