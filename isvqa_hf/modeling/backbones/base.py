"""What the model asks of a backbone."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.layers import WordEmbeddings

# What the small transformers share.
SMALL_TRANSFORMER: dict[str, Any] = {
    "region_layers": 0,
    "pooling": "mean",
    "answer_head": "norm",
    "answer_dropout_prob": 0.3,
    "attention_probs_dropout_prob": 0.0,
}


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


class Questions(NamedTuple):
    input_ids: Tensor  # [questions, tokens], padded on the right
    mask: Tensor  # [questions, tokens], false on padding


class EncodedSets(NamedTuple):
    states: Tensor  # [sets, regions, width]
    mask: Tensor  # [sets, regions]


class BackboneOutput(NamedTuple):
    joint: Tensor  # [questions, width], what the answer head reads
    question: Tensor  # [questions, width], computed without any image


class Backbone(nn.Module, ABC):
    """Two steps, so that the work on a set is shared by all of its questions."""

    preset: ClassVar[dict[str, Any]]
    """`IsvqaConfig` settings that train on a laptop, for when there are no pretrained weights."""

    appends_mask_token: ClassVar[bool] = False
    """Whether questions must end in the tokenizer's mask token."""

    embeddings: WordEmbeddings

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.width = config.hidden_size

    @abstractmethod
    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        """Do all the work that needs no question."""

    @abstractmethod
    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        """Read each question against the set that `set_index` names."""
