"""Running a frozen backbone once on each photo's questions, whichever sets the photo is in."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.processing.batching import Columns, SetCollator, batches_in_set_order
from isvqa_hf.utils import hardware

STATES_FILE = "frozen_states.sqlite"
_PAIRS_AT_ONCE = 64

Pair = tuple[str, tuple[int, ...]]  # A photo's key and a question's tokens.
Collator = Callable[[Sequence[Mapping[str, Any]]], dict[str, Tensor]]


@contextmanager
def frozen_states(
    model: IsvqaForQuestionAnswering,
    collator: SetCollator,
    tables: Sequence[Columns],
    precision: str,
) -> Iterator[Collator]:
    """Within it, the model looks up the states of these questions beside the photos' regions.

    It gives a quicker collator, whose batches are good for nothing but those questions' logits.
    """
    folder = collator.store.folder
    # Count-aware features and a budget make a photo's regions depend on the rest of its set.
    by_photo = not (model.config.count_aware or collator.region_budget)
    if not (model.backbone.keeps_states and by_photo and os.access(folder, os.W_OK)):
        yield collator
        return
    pairs = dict.fromkeys(
        pair
        for table in tables
        for keys, ids in zip(table["photo_keys"][:], table["input_ids"][:], strict=True)
        for pair in _pairs(keys, ids)
    )

    @cache
    def light() -> SetCollator:
        keys = {key for key, _ in pairs}
        found = {key: model.backbone.stand_in(collator.read_set([key])) for key in keys}
        return replace(collator, stand_ins=found)

    def collate(rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        asked = (pair for row in rows for pair in _pairs(row["photo_keys"], row["input_ids"]))
        return (light() if all(pair in pairs for pair in asked) else collator)(rows)

    with model.backbone.keeping_states(folder / STATES_FILE, precision):
        with torch.no_grad(), hardware.autocast(precision, model.device):
            _read_each_photo(model.eval(), collator, list(pairs))
        yield collate


def _pairs(keys: Sequence[str | None], input_ids: Sequence[int]) -> list[Pair]:
    return [(key, tuple(input_ids)) for key in keys if key]


def _read_each_photo(
    model: IsvqaForQuestionAnswering, collator: SetCollator, pairs: list[Pair]
) -> None:
    rows = [{"photo_keys": [key], "input_ids": ids} for key, ids in pairs]
    batches = batches_in_set_order({"photo_keys": [[key] for key, _ in pairs]}, _PAIRS_AT_ONCE)
    for numbers in tqdm(list(batches), desc="Reading photos", unit="batch", delay=1):
        batch = collator([rows[number] for number in numbers])
        model(**{name: tensor.to(model.device) for name, tensor in batch.items()})
