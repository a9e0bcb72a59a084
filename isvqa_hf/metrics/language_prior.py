"""The language-prior (LP) score of Guo et al. (2019). Lower is better."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics.priors import AnswerPriors
from isvqa_hf.text import answer_key, is_real_answer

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
    if counts not in ("training", "predicted"):
        raise IsvqaError(f"counts is {counts!r}. Use 'training' or 'predicted'.")

    trained = {name: priors.counts_by_key(name) for name in set(question_types)}
    outcomes: defaultdict[str, defaultdict[str, list[bool]]] = defaultdict(
        lambda: defaultdict(list)
    )
    ignored = []
    for prediction, truth, name in zip(predictions, truths, question_types, strict=True):
        if name == CATCH_ALL_TYPE:
            continue
        key = answer_key(prediction)
        ignored.append(not is_real_answer(prediction) or key not in trained[name])
        if not ignored[-1]:
            outcomes[name][key].append(truth is not None and key == answer_key(truth))

    per_type = {}
    for name, answers in outcomes.items():
        predicted = {key: len(right) for key, right in answers.items()}
        frequency = trained[name] if counts == "training" else predicted
        total = sum(frequency.values())
        per_type[name] = 100 * fmean(
            (1 - fmean(right)) * _sigmoid(frequency[key] / total) for key, right in answers.items()
        )
    return LanguagePriorScore(
        score=fmean(per_type.values()) if per_type else math.nan,
        per_type=per_type,
        ignored=100 * fmean(ignored) if ignored else 0.0,
    )


def _sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))
