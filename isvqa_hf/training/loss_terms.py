"""Keeping track of the loss's terms without making a GPU wait."""

from collections.abc import Mapping
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor


class LossTerms:
    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator: Any = accelerator
        self.names: list[str] = []
        self.batches = 0
        self._sums = self._first_broken = torch.zeros((), device=accelerator.device)

    def add(self, terms: Mapping[str, Tensor]) -> None:
        values = torch.stack([term.detach().float() for term in terms.values()])
        self.names, self.batches, self._sums = list(terms), self.batches + 1, self._sums + values
        # Once one term has spoilt the weights, the others follow.
        earlier = self._first_broken
        self._first_broken = earlier.where(earlier.any(), (~values.isfinite()).float())

    def take_means(self) -> dict[str, float]:
        """Since the last call, over all processes. A single term is the loss itself."""
        means = self.accelerator.reduce(self._sums / max(self.batches, 1), "mean").view(-1).tolist()
        self.batches, self._sums = 0, torch.zeros_like(self._sums)
        named = {f"{name}_loss": mean for name, mean in zip(self.names, means, strict=False)}
        return named if len(named) > 1 else {}

    def broken(self) -> list[str]:
        """The terms that were the first not to be finite, in any process."""
        marks = self.accelerator.reduce(self._first_broken, "sum").view(-1).tolist()
        return [name for name, mark in zip(self.names, marks, strict=False) if mark]
