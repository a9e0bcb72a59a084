"""What a study can measure, as statistics of sums over image sets, so that each has an interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics.scoring import kinds_of
from isvqa_hf.text import parse_count

_BY_TYPE = "type="


class Sums(NamedTuple):
    """One run's two [sets, columns] tables, and how their column sums give the figure."""

    tables: tuple[Any, Any]
    statistic: Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]  # Gives [draws, 1].


@dataclass(frozen=True)
class Measure:
    title: str
    sums: Callable[[Questionnaire, Sequence[str]], Sums]
    probe: str = "plain"  # Which answers it reads: "plain", "swapped", "zeroed" or "guessed".
    most: float = 100
    decimals: int = 1


def _mean(asked: Questionnaire, values: ArrayLike, counted: ArrayLike) -> Sums:
    column = np.zeros(len(asked.examples), dtype=np.int64)
    weights = np.broadcast_to(counted, column.shape)
    by_set = partial(asked.resampler.by_set, columns=column, width=1)
    return Sums((by_set(np.multiply(values, weights)), by_set(weights)), np.divide)


def _accuracy(asked: Questionnaire, answers: Sequence[str]) -> Sums:
    return _mean(asked, 100 * asked.credits(answers), True)


def _of_kind(kind: str, asked: Questionnaire, answers: Sequence[str]) -> Sums:
    return _mean(asked, 100 * asked.credits(answers), [kind in kinds_of(e) for e in asked.examples])


def _of_type(name: str, asked: Questionnaire, answers: Sequence[str]) -> Sums:
    counted = [own.casefold() == name.casefold() for own in asked.types]
    if not any(counted):
        known = ", ".join(list(dict.fromkeys(asked.types))[:12])
        raise IsvqaError(f"No test question has the type {name!r}. Use one of: {known}.")
    return _mean(asked, 100 * asked.credits(answers), counted)


def _count_error(asked: Questionnaire, answers: Sequence[str]) -> Sums:
    """Over the questions whose true answer is a number. Any other reply counts as zero."""
    truths = [parse_count(truth or "") for truth in asked.truths]
    errors = [abs((parse_count(a) or 0) - (n or 0)) for a, n in zip(answers, truths, strict=True)]
    return _mean(asked, errors, [truth is not None for truth in truths])


def _lp_score(asked: Questionnaire, answers: Sequence[str]) -> Sums:
    table = asked.lp_table(answers)
    assert table is not None
    return Sums(
        asked.lp_sums(table), lambda wrong, predicted: 100 * table(wrong, predicted)[:, -1:]
    )


MEASURES = {
    "accuracy": Measure("accuracy", _accuracy),
    "swapped": Measure("swapped", _accuracy, "swapped"),
    "zeroed": Measure("zeroed", _accuracy, "zeroed"),
    "guessing": Measure("guessing", _accuracy, "guessed"),
    "lp_score": Measure("LP", _lp_score),
    "count": Measure("count", partial(_of_kind, "count questions")),
    "color": Measure("colour", partial(_of_kind, "color questions")),
    "count_error": Measure("count error", _count_error, most=np.inf, decimals=3),
}


def measure_named(name: str) -> Measure | None:
    if not name.lower().startswith(_BY_TYPE):
        return MEASURES.get(name.lower())
    kind = name[len(_BY_TYPE) :].strip()
    return Measure(kind, partial(_of_type, kind))
