"""What a study can measure, as statistics of sums over image sets, so that each has an interval."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import question_key
from isvqa_hf.metrics.scoring import categories_of
from isvqa_hf.text import parse_count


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
    return _mean(
        asked, 100 * asked.credits(answers), [kind in categories_of(e) for e in asked.examples]
    )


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


def _balanced_accuracy(asked: Questionnaire, answers: Sequence[str]) -> Sums:
    """Each column is one true answer of one of a checklist's questions that is no amount."""
    parts = asked.breakdown
    names = [n for n in parts.members if n in parts.questions and parts.kinds[n].name != "amount"]
    if not names:
        raise IsvqaError(
            "balanced_accuracy is for questions that are asked about many sets, and the test data "
            "has none. Leave that measure out."
        )
    columns, counted = np.zeros(len(answers), dtype=np.int64), np.zeros(len(answers))
    starts = np.cumsum([0, *(parts.classes[name].max() + 1 for name in names)])
    for name, start in zip(names, starts, strict=False):
        columns[parts.members[name]], counted[parts.members[name]] = start + parts.classes[name], 1

    def statistic(caught: NDArray[Any], cases: NDArray[Any]) -> NDArray[Any]:
        shares = np.add.reduceat(np.nan_to_num(caught / cases), starts[:-1], axis=1)
        present = np.add.reduceat((cases > 0).astype(float), starts[:-1], axis=1)
        return 100 * (shares / present).mean(1, keepdims=True)

    by_set = partial(asked.resampler.by_set, columns=columns, width=starts[-1])
    return Sums((by_set(asked.credits(answers) * counted), by_set(counted)), statistic)


def _amount_error(beginning: str, asked: Questionnaire, answers: Sequence[str]) -> Sums:
    """In the question's unit. A reply that is no number counts as the median true amount."""
    parts = asked.breakdown
    amounts = [name for name, kind in parts.kinds.items() if kind.name == "amount"]
    found = [name for name in amounts if question_key(name).startswith(question_key(beginning))]
    if len(found) != 1:
        raise IsvqaError(
            "An error is measured for one question that asks for an amount. Write how it begins "
            f"after `error=`. The test data has: {', '.join(map(repr, amounts[:12])) or 'none'}."
        )
    counted, true = np.zeros(len(answers), dtype=bool), parts.true_amounts
    counted[parts.members[found[0]]] = True
    counted &= np.isfinite(true)
    given = np.nan_to_num(parts.amounts(answers), nan=median_low(true[counted]))
    return _mean(asked, np.nan_to_num(np.abs(given - true)), counted)


def _error_measure(beginning: str) -> Measure:
    title = f"error: {beginning}" if beginning else "error"
    return Measure(title, partial(_amount_error, beginning), most=np.inf, decimals=2)


def _lp_score(asked: Questionnaire, answers: Sequence[str]) -> Sums:
    table = asked.lp_table(answers)
    assert table is not None
    return Sums(
        asked.lp_sums(table), lambda wrong, predicted: 100 * table(wrong, predicted)[:, -1:]
    )


MEASURES = {
    "accuracy": Measure("accuracy", _accuracy),
    "balanced_accuracy": Measure("balanced", _balanced_accuracy),
    "error": _error_measure(""),
    "swapped": Measure("swapped", _accuracy, "swapped"),
    "zeroed": Measure("zeroed", _accuracy, "zeroed"),
    "guessing": Measure("guessing", _accuracy, "guessed"),
    "lp_score": Measure("LP", _lp_score),
    "count": Measure("count", partial(_of_kind, "count questions")),
    "color": Measure("colour", partial(_of_kind, "color questions")),
    "count_error": Measure("count error", _count_error, most=np.inf, decimals=3),
}


def measure_named(name: str) -> Measure | None:
    match [part.strip() for part in name.split("=", 1)]:
        case [word, kind] if word.lower() == "type":
            return Measure(kind, partial(_of_type, kind))
        case [word, beginning] if word.lower() == "error":
            return _error_measure(beginning)
    return MEASURES.get(name.lower())
