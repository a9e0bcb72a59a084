"""Accuracy with a 95% interval, for the benchmarks' tables."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from isvqa_hf.metrics import credits
from isvqa_hf.records import Example


def accuracy_with_interval(answers: Sequence[str], examples: Sequence[Example]) -> str:
    """Whole image sets are resampled, because questions about one set rise and fall together."""
    by_set = defaultdict(list)
    for example, credit in zip(examples, credits(answers, examples), strict=True):
        by_set[example.images].append(credit)
    return share_with_interval([(sum(values), len(values)) for values in by_set.values()])


def share_with_interval(groups: Sequence[tuple[float, int]]) -> str:
    """Each group is what it earned and how many chances it had."""
    earned, asked = np.array(groups).T
    draws = np.random.default_rng(0).integers(len(asked), size=(2000, len(asked)))
    low, high = 100 * np.quantile(earned[draws].sum(1) / asked[draws].sum(1), [0.025, 0.975])
    return f"{100 * earned.sum() / asked.sum():.1f} ({low:.1f} to {high:.1f})"
