"""Batches that hold image sets and questions apart, and the orders that keep a set together."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Sampler

from isvqa_hf.modeling.inputs import PART_FIELDS, Questions, Visuals
from isvqa_hf.processing.readings import Pair, ReadingStore
from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.named import MAIN
from isvqa_hf.vision.features import FeatureStores
from isvqa_hf.vision.regions import within_budget

Columns = Any  # A prepared dataset, or a dict of its columns.
_EMPTY = RegionSet.of_photo(np.zeros((1, 0), np.float16), np.array([[0, 0, 1, 1]]))


def pad_questions(input_ids: Sequence[Sequence[int]], pad_id: int) -> dict[str, Tensor]:
    questions = Questions.of(input_ids, pad_id)
    return {"input_ids": questions.input_ids, "attention_mask": questions.mask.long()}


def pad_sets(sets: Sequence[RegionSet], name: str = MAIN) -> dict[str, Tensor]:
    """One extractor's part of a batch."""
    visuals = Visuals.of(sets)
    part = {f"{name}_{field}": getattr(visuals, field) for field in PART_FIELDS}
    return part | {"view_counts": visuals.view_counts}


@dataclass
class SetCollator:
    """Rows of `IsvqaProcessor.prepare` to the model's inputs.

    Args:
        readings: Those of a frozen backbone, which each batch then brings.
        unread: The name of an extractor whose features they make needless.
        zero_features: Whether every region keeps only its box.
    """

    stores: FeatureStores
    pad_id: int
    answer_count: int
    region_budget: int | None = None
    readings: ReadingStore | None = None
    unread: str | None = None
    zero_features: bool = False
    map_sets: Callable[..., Iterable[RegionSet]] = map  # Or a thread pool's.

    def read_set(
        self, keys: Sequence[str | None], detections: bool = False, name: str = MAIN
    ) -> RegionSet:
        if name == self.unread and not detections:
            return RegionSet.stitch([_EMPTY if key else None for key in keys])
        regions = self.stores.read_set(keys, detections, name)
        if name == MAIN:
            best_first = self.stores.extractors.described[MAIN].best_first
            regions = within_budget(regions, self.region_budget, best_first)
        if self.zero_features:
            return replace(regions, features=np.zeros_like(regions.features))
        return regions

    def read_ahead(self, *tables: Columns | None) -> None:
        """Compute the readings of these prepared tables now, which is quicker than by batch."""
        columns = [(own["photo_keys"][:], own["input_ids"][:]) for own in tables if own]
        if self.readings:
            asked = (pairs for own in columns for pairs in map(_pairs, *own))
            self.readings.provide(pair for pairs in asked for pair in pairs)

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        numbers: dict[tuple[str | None, ...], int] = {}
        set_index = [numbers.setdefault(tuple(row["photo_keys"]), len(numbers)) for row in rows]
        # Questions go first: the Trainer counts a batch's samples in its first tensor.
        batch = pad_questions([row["input_ids"] for row in rows], self.pad_id)
        for name in self.stores.extractors:
            sets = self.map_sets(partial(self.read_set, name=name), numbers)
            batch |= pad_sets(list(sets), name)
        batch["set_index"] = torch.tensor(set_index)
        if self.readings:
            asked = [_pairs(row["photo_keys"], row["input_ids"]) for row in rows]
            batch["readings"] = self.readings(asked)
        if "answer_ids" in rows[0]:
            batch["labels"] = torch.zeros(len(rows), self.answer_count)
            for labels, row in zip(batch["labels"], rows, strict=True):
                labels[row["answer_ids"]] = torch.tensor(row["answer_scores"])
        return batch


def _pairs(keys: Sequence[str | None], input_ids: Sequence[int]) -> list[Pair]:
    return [(key, tuple(input_ids)) for key in keys if key]


_BATCHES_SORTED_TOGETHER = 4
_PHOTOS_PER_QUESTION = 2


def rows_by_set(prepared: Columns) -> dict[tuple[str | None, ...], list[int]]:
    """Each set's photo keys, with the numbers of the rows that ask about it."""
    rows = defaultdict(list)
    for row, keys in enumerate(prepared["photo_keys"][:]):
        rows[tuple(keys)].append(row)
    return rows


def set_order(prepared: Columns) -> list[int]:
    """Row numbers with each set's questions together: the order for evaluation and prediction."""
    by_size = sorted(rows_by_set(prepared).items(), key=lambda item: _image_count(item[0]))
    return [row for _, rows in by_size for row in rows]


def batches_in_set_order(prepared: Columns, size: int) -> Iterator[list[int]]:
    """Up to `size` questions each. A batch of large sets ends sooner, to bound its memory."""
    keys = prepared["photo_keys"][:]
    batch: list[int] = []
    photos = 0
    for row in set_order(prepared):
        is_new_set = not batch or keys[row] != keys[batch[-1]]
        if len(batch) == size or (is_new_set and photos >= _PHOTOS_PER_QUESTION * size):
            yield batch
            batch, photos, is_new_set = [], 0, True
        batch.append(row)
        photos += is_new_set * _image_count(keys[row])
    if batch:
        yield batch


def _image_count(keys: Sequence[str | None]) -> int:
    return sum(key is not None for key in keys)


class SetGroupedSampler(Sampler[int]):
    """A new order each epoch, in runs of up to `group_size` questions about one set.

    A run shares its set's encoding, and short runs keep a batch varied. Within every few batches
    the runs are sorted by set size and length, which leaves less padding.
    """

    def __init__(self, prepared: Columns, group_size: int, batch_size: int, seed: int) -> None:
        self.sets = list(rows_by_set(prepared).values())
        self.group_size = group_size
        self.lengths = [len(ids) for ids in prepared["input_ids"][:]]
        self.sizes = list(map(_image_count, prepared["photo_keys"][:]))
        self.window = max(_BATCHES_SORTED_TOGETHER * batch_size // group_size, 1)
        self.seed = seed
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return sum(map(len, self.sets))

    def __iter__(self) -> Iterator[int]:
        rng = random.Random(f"{self.seed}/{self.epoch}")
        runs = []
        for rows in self.sets:
            shuffled = rng.sample(rows, len(rows))
            starts = range(0, len(rows), self.group_size)
            runs += [shuffled[start : start + self.group_size] for start in starts]
        rng.shuffle(runs)
        for start in range(0, len(runs), self.window):
            for run in sorted(runs[start : start + self.window], key=self._shape):
                yield from run

    def _shape(self, run: list[int]) -> tuple[int, int]:
        return self.sizes[run[0]], max(self.lengths[row] for row in run)
