"""The forms in which questions, batches and training data reach the parts of a model."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from torch import Tensor
from transformers import PreTrainedTokenizerBase

from isvqa_hf.modeling.layers import per_question
from isvqa_hf.text import question_text


@dataclass(frozen=True)
class QuestionFormat:
    opening_ids: list[int]
    closing_ids: list[int]
    capitalized: bool = False

    @classmethod
    def bert(cls, tokenizer: PreTrainedTokenizerBase, with_mask: bool = False) -> Self:
        mask = [tokenizer.mask_token_id] if with_mask else []
        return cls([tokenizer.cls_token_id], [*mask, tokenizer.sep_token_id])

    @classmethod
    def cued(cls, tokenizer: PreTrainedTokenizerBase, cue: str) -> Self:
        """For a language model: a sentence, and then the text after which the answer begins."""
        return cls([], tokenizer.encode(cue, add_special_tokens=False), capitalized=True)

    def spell(self, question: str) -> str:
        text = question_text(question)
        return text[0].upper() + text[1:] if self.capitalized else text


class Visuals(NamedTuple):
    features: Tensor  # [sets, regions, feature size]
    boxes: Tensor  # [sets, regions, 4], each within its own image
    mask: Tensor  # [sets, regions], false on padding
    views: Tensor  # [sets, regions], the number of each region's image
    view_counts: Tensor  # [sets], camera slots

    def strip_boxes(self) -> Tensor:
        """The boxes as they lie when a set's images stand side by side in one unit square."""
        corners = self.boxes.unflatten(-1, (2, 2)).clone()
        corners[..., 0] += self.views.unsqueeze(-1)
        corners[..., 0] /= self.view_counts[:, None, None]
        return corners.flatten(-2)

    def per_question(self, set_index: Tensor | None) -> "Visuals":
        return Visuals(*(per_question(values, set_index) for values in self))


class Questions(NamedTuple):
    input_ids: Tensor  # [questions, tokens], padded on the right
    mask: Tensor  # [questions, tokens], false on padding


class EncodedSets(NamedTuple):
    states: Tensor  # [sets, regions or images, width]
    mask: Tensor  # [sets, regions or images]
    visuals: Visuals  # What the states were made from.
    memory: tuple[Tensor, ...] = ()  # [sets, ...]: keys and values, for each layer that reads them
