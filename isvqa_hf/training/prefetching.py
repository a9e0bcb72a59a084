"""Making the next batch in threads, while a step runs.

Worker processes would each come to hold a copy of much of the trainer's memory.
"""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class PendingBatch:
    """accelerate fetches one batch ahead, and calls `to` only when that batch's turn has come."""

    job: Future[dict[str, Tensor]]

    def to(self, device: torch.device, non_blocking: bool = False) -> dict[str, Tensor]:
        tensors = self.job.result().items()
        return {name: tensor.to(device, non_blocking=non_blocking) for name, tensor in tensors}


class BackgroundCollator:
    def __init__(self, collate: Callable[[Any], dict[str, Tensor]], pin_memory: bool) -> None:
        self.collate, self.pin_memory = collate, pin_memory
        self._thread = ThreadPoolExecutor(1)

    def __call__(self, rows: Any) -> PendingBatch:
        return PendingBatch(self._thread.submit(self._make, rows))

    def _make(self, rows: Any) -> dict[str, Tensor]:
        batch = self.collate(rows)
        return {name: t.pin_memory() for name, t in batch.items()} if self.pin_memory else batch
