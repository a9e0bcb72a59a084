"""The forms in which questions, batches and training data reach the parts of a model."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from isvqa_hf.kinds import question_key
from isvqa_hf.modeling.layers import per_question
from isvqa_hf.records import RegionSet
from isvqa_hf.text import question_text


@dataclass(frozen=True)
class QuestionFormat:
    opening_ids: list[int]
    closing_ids: list[int]
    capitalized: bool = False
    own_openings: dict[str, int] = field(default_factory=dict)
    """By `mark_of`, a token that one question has in place of `opening_ids`."""

    @classmethod
    def bert(cls, tokenizer: PreTrainedTokenizerBase, with_mask: bool = False) -> Self:
        mask = [tokenizer.mask_token_id] if with_mask else []
        return cls([tokenizer.cls_token_id], [*mask, tokenizer.sep_token_id])

    @classmethod
    def cued(cls, tokenizer: PreTrainedTokenizerBase, cue: str) -> Self:
        """For a language model: a sentence, and then the text after which the answer begins."""
        return cls([], tokenizer.encode(cue, add_special_tokens=False), capitalized=True)

    @staticmethod
    def mark_of(question: str) -> str:
        """A digest, so that a published model holds no wording."""
        return hashlib.sha256(question_key(question).encode()).hexdigest()[:16]

    def own_opening(self, question: str) -> int | None:
        return self.own_openings.get(self.mark_of(question)) if self.own_openings else None

    def spell(self, question: str) -> str:
        text = question_text(question)
        return text[0].upper() + text[1:] if self.capitalized else text


PART_FIELDS = ("features", "boxes", "mask", "views")
"""Each extractor's part of a batch has these tensors, behind its name and an underscore."""


class Visuals(NamedTuple):
    features: Tensor  # [sets, regions, feature size]
    boxes: Tensor  # [sets, regions, 4], each within its own image
    mask: Tensor  # [sets, regions], false on padding
    views: Tensor  # [sets, regions], the number of each region's image
    view_counts: Tensor  # [sets], camera slots
    parts: Mapping[str, "Visuals"] = {}  # Those of the model's other extractors, by name.

    @classmethod
    def of(cls, sets: Sequence[RegionSet]) -> Self:
        return cls(
            _pad(torch.from_numpy(regions.features) for regions in sets),
            _pad(torch.from_numpy(regions.boxes) for regions in sets),
            _pad(torch.ones(len(regions.views), dtype=torch.bool) for regions in sets),
            _pad(torch.from_numpy(regions.views) for regions in sets),
            torch.tensor([regions.view_count for regions in sets]),
        )

    def tensors(self) -> Iterator[Tensor]:
        yield from self[:5]
        for part in self.parts.values():
            yield from part.tensors()

    def to(self, device: torch.device, dtype: torch.dtype) -> "Visuals":
        moved = (own.to(device, dtype if own.is_floating_point() else None) for own in self[:5])
        return Visuals(*moved)  # type: ignore[arg-type]

    def strip_boxes(self) -> Tensor:
        """The boxes as they lie when a set's images stand side by side in one unit square."""
        corners = self.boxes.unflatten(-1, (2, 2)).clone()
        corners[..., 0] += self.views.unsqueeze(-1)
        corners[..., 0] /= self.view_counts[:, None, None]
        return corners.flatten(-2)

    def per_question(self, set_index: Tensor | None) -> "Visuals":
        parts = {name: part.per_question(set_index) for name, part in self.parts.items()}
        own = (per_question(values, set_index) for values in self[:5])
        return Visuals(*own)._replace(parts=parts)  # type: ignore[arg-type]


def _pad(rows: Iterable[Tensor], value: int = 0) -> Tensor:
    return pad_sequence(list(rows), batch_first=True, padding_value=value)


class Questions(NamedTuple):
    input_ids: Tensor  # [questions, tokens], padded on the right
    mask: Tensor  # [questions, tokens], false on padding
    readings: Tensor | None = None  # [questions, photos, numbers], from a `FrozenReader`

    @classmethod
    def of(cls, input_ids: Sequence[Sequence[int]], pad_id: int = 0) -> Self:
        rows = [torch.tensor(ids) for ids in input_ids]
        return cls(_pad(rows, pad_id), _pad(torch.ones_like(row, dtype=torch.bool) for row in rows))

    def take(self, rows: Tensor) -> "Questions":
        """The words alone: readings hold only for the set that a question came with."""
        return Questions(self.input_ids[rows], self.mask[rows])

    def to(self, device: torch.device) -> "Questions":
        return Questions(self.input_ids.to(device), self.mask.to(device))


class EncodedSets(NamedTuple):
    states: Tensor  # [sets, regions or images, width]
    mask: Tensor  # [sets, regions or images]
    visuals: Visuals  # What the states were made from.
    memory: tuple[Tensor, ...] = ()  # [sets, ...]: keys and values, for each layer that reads them
    parts: Mapping[str, "EncodedSets"] = {}  # Those of the backbones that a backbone holds.
