"""Training batches: the fields that losses ask for, and making the next one while a step runs."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor

from isvqa_hf.modeling.losses.base import LossInputs
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.processing.batching import SetCollator
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import Example

_ROW = "training_row"


def training_data(
    model: IsvqaForQuestionAnswering,
    processor: IsvqaProcessor,
    examples: Sequence[Example],
    prepared: Dataset,
    collator: SetCollator,
) -> TrainingData:
    def batch(rows: Sequence[int]) -> dict[str, Tensor]:
        tensors = collator([prepared[row] for row in rows])
        return {name: t.to(model.device) for name, t in tensors.items() if name != "labels"}

    return TrainingData(
        examples=examples,
        set_keys=list(map(tuple, prepared["photo_keys"][:])),
        answer_ids=prepared["answer_ids"][:],
        config=model.config,
        tokenizer=processor.tokenizer,
        object_names=processor.extractors.object_names,
        regions=partial(collator.read_set, detections=True),
        batch=batch,
    )


class LossCollator:
    """Adds `fields` to the batches of `self.dataset`, and leaves other batches as they are."""

    def __init__(
        self, collator: SetCollator, prepared: Dataset, data: TrainingData, fields: LossInputs
    ) -> None:
        self.collator = collator
        self.inputs = {name: make(data) for name, make in fields.items()}
        self.dataset = prepared.add_column(_ROW, list(range(len(prepared))))

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        batch = self.collator(rows)
        if _ROW not in rows[0]:
            return batch
        numbers = [row[_ROW] for row in rows]
        return batch | {name: make(numbers, batch) for name, make in self.inputs.items()}


@dataclass(frozen=True)
class PendingBatch:
    """accelerate fetches one batch ahead, and calls `to` only when that batch's turn has come."""

    job: Future[dict[str, Tensor]]

    def to(self, device: torch.device, non_blocking: bool = False) -> dict[str, Tensor]:
        tensors = self.job.result().items()
        return {name: tensor.to(device, non_blocking=non_blocking) for name, tensor in tensors}


class BackgroundCollator:
    """Worker processes would each come to hold a copy of much of the trainer's memory."""

    def __init__(self, collate: Callable[[Any], dict[str, Tensor]], pin_memory: bool) -> None:
        self.collate, self.pin_memory = collate, pin_memory
        self._thread = ThreadPoolExecutor(1)

    def __call__(self, rows: Any) -> PendingBatch:
        return PendingBatch(self._thread.submit(self._make, rows))

    def _make(self, rows: Any) -> dict[str, Tensor]:
        batch = self.collate(rows)
        return {name: t.pin_memory() for name, t in batch.items()} if self.pin_memory else batch
