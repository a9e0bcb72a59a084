"""The training questions, as a backbone's or a loss's start-up step sees them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.records import Example, RegionSet

SetKeys = tuple[str | None, ...]


@dataclass(frozen=True)
class TrainingData:
    """Every sequence has one item for each question."""

    examples: Sequence[Example]
    set_keys: Sequence[SetKeys]
    answer_ids: Sequence[list[int]]  # The answers that earn credit.
    config: IsvqaConfig
    tokenizer: PreTrainedTokenizerBase
    object_names: list[str]  # The labels that the extractor can give a region.
    regions: Callable[
        ..., RegionSet
    ]  # Of a set's keys, with detections. `name=` picks an extractor.
    batch: Callable[[Sequence[int]], dict[str, Tensor]]  # The model's inputs for these rows.

    @cached_property
    def rows_by_set(self) -> dict[SetKeys, list[int]]:
        rows = defaultdict(list)
        for row, keys in enumerate(self.set_keys):
            rows[keys].append(row)
        return rows
