"""95% intervals that resample whole image sets or groups, whose questions move together."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse, special

DRAWS = 1000
_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Estimate:
    """In points of 100. One image set alone gives no interval."""

    value: float
    low: float | None
    high: float | None
    count: int

    @property
    def sign(self) -> int:
        """1 or -1 where a difference is clear of zero, and 0 where it is within noise."""
        if self.low is None or self.high is None:
            return 0
        return (self.low > 0) - (self.high < 0)

    def __format__(self, spec: str) -> str:
        spec = spec or ".1f"
        ends = [format(end, spec).strip() for end in (self.low, self.high) if end is not None]
        return format(self.value, spec) + (f" ({' to '.join(ends)})" if ends else "")


def numbered(names: Sequence[Hashable]) -> tuple[list[Any], NDArray[np.int64]]:
    """The distinct names in order of appearance, and each item's number among them."""
    numbers: dict[Hashable, int] = {}
    found = np.array([numbers.setdefault(name, len(numbers)) for name in names], dtype=np.int64)
    return list(numbers), found


class SetResampler:
    """Every statistic sees the same draws, so differences between systems are paired.

    Args:
        sets: Each question's image set, or the group that it belongs to.
    """

    def __init__(self, sets: Sequence[Hashable], seed: int = 0) -> None:
        names, self.set_of = numbered(sets)
        self.set_count, self.seed = len(names), seed

    def means(self, credits: ArrayLike, groups: Sequence[Hashable]) -> dict[Any, float]:
        """The mean credit of each group in points, without an interval."""
        names, group_of = numbered(groups)
        means = 100 * np.bincount(group_of, np.asarray(credits)) / np.bincount(group_of)
        return dict(zip(names, means.tolist(), strict=True))

    def accuracies(self, credits: ArrayLike, groups: Sequence[Hashable]) -> dict[Any, Estimate]:
        """The mean credit of each group of questions."""
        return {name: _wilson(*spread) for name, spread in self._means(credits, groups).items()}

    def accuracy(self, credits: ArrayLike) -> Estimate:
        return self.accuracies(credits, [None] * len(self.set_of))[None]

    def differences(self, gains: ArrayLike, groups: Sequence[Hashable]) -> dict[Any, Estimate]:
        """The mean, in each group, of one system's credit less another's."""
        return {name: around(*spread) for name, spread in self._means(gains, groups).items()}

    def difference(self, gains: ArrayLike) -> Estimate:
        return self.differences(gains, [None] * len(self.set_of))[None]

    def by_set(self, values: ArrayLike, columns: NDArray[np.int64], width: int) -> Any:
        """[sets, width]: each question's value, added into its column of its set's row."""
        entries = np.asarray(values, dtype=float), (self.set_of, columns)
        return sparse.csr_array(entries, shape=(self.set_count, width))

    def spread(
        self, statistic: Callable[..., NDArray[Any]], *tables: Any
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """A statistic of the tables' column sums, and its standard deviation over the draws.

        `statistic` takes one [draws, width] array per table, and gives NaN where it has no value.
        """
        rng = np.random.default_rng(self.seed)
        at_once = max(_NUMBERS_AT_ONCE // max(self.set_count, *(t.shape[1] for t in tables)), 1)
        with np.errstate(invalid="ignore", divide="ignore"):
            [value] = statistic(*(table.sum(0)[None] for table in tables))
            squares, valid = np.zeros_like(value), np.zeros_like(value)
            for start in range(0, DRAWS, at_once):
                picks = rng.integers(
                    self.set_count, size=(min(at_once, DRAWS - start), self.set_count)
                )
                weights = np.stack([np.bincount(row, minlength=self.set_count) for row in picks])
                errors = statistic(*(weights @ table for table in tables)) - value
                squares += np.nansum(errors**2, axis=0)
                valid += np.isfinite(errors).sum(0)
            return value, np.sqrt(squares / valid)

    def _means(
        self, values: ArrayLike, groups: Sequence[Hashable]
    ) -> dict[Any, tuple[float, float, int, int]]:
        names, group_of = numbered(groups)
        earned = self.by_set(values, group_of, len(names))
        asked = self.by_set(np.ones(len(group_of)), group_of, len(names))
        columns = (*self.spread(np.divide, earned, asked), (asked > 0).sum(0), asked.sum(0))
        return {
            name: (float(mean), float(deviation), int(sets), int(count))
            for name, mean, deviation, sets, count in zip(names, *columns, strict=True)
        }


def _reach(sets: int) -> float:
    """Standard deviations to each side. Resampling few sets understates the spread."""
    return float(special.stdtrit(sets - 1, 0.975)) * math.sqrt(sets / (sets - 1))


def around(mean: float, deviation: float, sets: int, count: int) -> Estimate:
    if sets < 2:
        return Estimate(100 * mean, None, None, count)
    # Sets that all moved alike have no spread. As with coins, it takes seven to mean something.
    margin = _reach(sets) * max(deviation, 2.2 * abs(mean) / sets)
    return Estimate(100 * mean, 100 * max(mean - margin, -1), 100 * min(mean + margin, 1), count)


def _wilson(mean: float, deviation: float, sets: int, count: int) -> Estimate:
    """On as many independent questions as would spread as much. It has a width at 0 and 100 too."""
    if sets < 2:
        return Estimate(100 * mean, None, None, count)
    effective = mean * (1 - mean) / deviation**2 if deviation > 1e-9 else sets
    low, high = _wilson_bounds(mean, effective, _reach(sets))
    return Estimate(100 * mean, 100 * min(float(low), mean), 100 * max(float(high), mean), count)


def _wilson_bounds(share: Any, count: Any, reach: float) -> tuple[Any, Any]:
    pull = reach**2 / count
    margin = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return tuple(((share + pull / 2 + side * margin) / (1 + pull)).clip(0, 1) for side in (-1, 1))
