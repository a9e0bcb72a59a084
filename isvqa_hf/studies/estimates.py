"""95% intervals over both the choice of test sets and the training seed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from isvqa_hf.metrics.intervals import Estimate, SetResampler
from isvqa_hf.studies.measures import Sums


def over_seeds(
    resampler: SetResampler, runs: Sequence[Sums], baseline: Sequence[Sums] = ()
) -> tuple[Estimate | None, list[float]]:
    """The mean over seeds, and each seed's figure. With a `baseline`, of the paired differences."""
    every = [*runs, *baseline]

    def figures(*sums: NDArray[Any]) -> NDArray[Any]:
        each = np.hstack([run.statistic(*sums[2 * n : 2 * n + 2]) for n, run in enumerate(every)])
        if baseline:
            each = each[:, : len(runs)] - each[:, len(runs) :]
        return np.column_stack([each, each.mean(1)])

    values, deviations = resampler.spread(figures, *(t for run in every for t in run.tables))
    *by_seed, mean = values.tolist()
    if math.isnan(mean):  # No question is of its kind.
        return None, []
    if resampler.set_count < 2:
        return Estimate(mean, None, None, len(runs)), by_seed
    reach = margin(float(deviations[-1]), resampler.set_count, by_seed)
    return Estimate(mean, mean - reach, mean + reach, len(runs)), by_seed


def margin(deviation: float, sets: int, by_seed: Sequence[float]) -> float:
    """The two variances add, with the degrees of freedom of Welch and Satterthwaite."""
    parts = [(deviation**2 * sets / (sets - 1), sets - 1)]
    if (seeds := len(by_seed)) > 1:
        parts.append((float(np.var(by_seed, ddof=1)) / seeds, seeds - 1))
    if (variance := sum(own for own, _ in parts)) < 1e-18:
        return 0.0
    freedom = variance**2 / sum(own**2 / degrees for own, degrees in parts)
    return float(special.stdtrit(freedom, 0.975)) * math.sqrt(variance)
