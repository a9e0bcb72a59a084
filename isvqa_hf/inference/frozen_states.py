"""Running a frozen backbone once on each photo's questions, whichever sets the photo is in."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from tqdm.auto import tqdm

from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.processing.collator import SetCollator
from isvqa_hf.processing.sampler import Columns, batches_in_set_order
from isvqa_hf.utils import hardware

STATES_FILE = "frozen_states.sqlite"
_PAIRS_AT_ONCE = 64


@contextmanager
def frozen_states(
    model: IsvqaForQuestionAnswering,
    collator: SetCollator,
    tables: Sequence[Columns],
    precision: str,
) -> Iterator[None]:
    """Within it, the model looks up the states of these questions beside the photos' regions."""
    folder = collator.store.folder
    # Count-aware features and a budget make a photo's regions depend on the rest of its set.
    by_photo = not (model.config.count_aware or collator.region_budget)
    if not (model.backbone.keeps_states and by_photo and os.access(folder, os.W_OK)):
        yield
        return
    with model.backbone.keeping_states(folder / STATES_FILE, precision):
        with torch.no_grad(), hardware.autocast(precision, model.device):
            _read_each_photo(model.eval(), collator, tables)
        yield


def _read_each_photo(
    model: IsvqaForQuestionAnswering, collator: SetCollator, tables: Sequence[Columns]
) -> None:
    pairs = dict.fromkeys(
        (key, tuple(ids))
        for table in tables
        for keys, ids in zip(table["photo_keys"][:], table["input_ids"][:], strict=True)
        for key in keys
        if key
    )
    rows = [{"photo_keys": [key], "input_ids": ids} for key, ids in pairs]
    batches = batches_in_set_order({"photo_keys": [[key] for key, _ in pairs]}, _PAIRS_AT_ONCE)
    for numbers in tqdm(list(batches), desc="Reading photos", unit="batch", delay=1):
        batch = collator([rows[number] for number in numbers])
        model(**{name: tensor.to(model.device) for name, tensor in batch.items()})
