"""Batches that hold image sets and questions apart, so that each set is encoded once."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from isvqa_hf.records import RegionSet
from isvqa_hf.vision.budget import within_budget
from isvqa_hf.vision.store import RegionStore


def pad_questions(input_ids: Sequence[Sequence[int]], pad_id: int) -> dict[str, Tensor]:
    rows = [torch.tensor(ids) for ids in input_ids]
    return {
        "input_ids": pad_sequence(rows, batch_first=True, padding_value=pad_id),
        "attention_mask": _pad(torch.ones_like(row) for row in rows),
    }


def pad_sets(sets: Sequence[RegionSet]) -> dict[str, Tensor]:
    return {
        "region_features": _pad(torch.from_numpy(regions.features) for regions in sets),
        "region_boxes": _pad(torch.from_numpy(regions.boxes) for regions in sets),
        "region_mask": _pad(torch.ones(len(regions.views), dtype=torch.bool) for regions in sets),
        "region_views": _pad(torch.from_numpy(regions.views) for regions in sets),
        "view_counts": torch.tensor([regions.view_count for regions in sets]),
    }


def _pad(rows: Iterable[Tensor]) -> Tensor:
    return pad_sequence(list(rows), batch_first=True)


@dataclass
class SetCollator:
    """Rows of `IsvqaProcessor.prepare` to the model's inputs."""

    store: RegionStore
    pad_id: int
    answer_count: int
    region_budget: int | None = None
    best_first: bool = False
    map_sets: Callable[..., Iterable[RegionSet]] = map  # Or a thread pool's.
    stand_ins: Mapping[str, RegionSet] | None = None  # By key, to be read in place of the store.

    def read_set(self, keys: Sequence[str | None], detections: bool = False) -> RegionSet:
        if self.stand_ins is not None:
            return RegionSet.stitch([self.stand_ins[key] if key else None for key in keys])
        regions = self.store.read_set(keys, detections)
        return within_budget(regions, self.region_budget, self.best_first)

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        numbers: dict[tuple[str | None, ...], int] = {}
        set_index = [numbers.setdefault(tuple(row["photo_keys"]), len(numbers)) for row in rows]
        sets = list(self.map_sets(self.read_set, numbers))
        # Questions go first: the Trainer counts a batch's samples in its first tensor.
        batch = pad_questions([row["input_ids"] for row in rows], self.pad_id) | pad_sets(sets)
        batch["set_index"] = torch.tensor(set_index)
        if "answer_ids" in rows[0]:
            batch["labels"] = torch.zeros(len(rows), self.answer_count)
            for labels, row in zip(batch["labels"], rows, strict=True):
                labels[row["answer_ids"]] = torch.tensor(row["answer_scores"])
        return batch
