"""What the model asks of a backbone."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, cast

from torch import Tensor, nn

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import last_state
from isvqa_hf.modeling.recurrent import RegionVectors, WordVectors, all_states

# What the small transformers share.
SMALL_TRANSFORMER: dict[str, Any] = {
    "region_layers": 0,
    "pooling": "mean",
    "answer_head": "norm",
    "answer_dropout_prob": 0.3,
    "attention_probs_dropout_prob": 0.0,
}


class BackboneOutput(NamedTuple):
    joint: Tensor  # [questions, width], what the answer head reads
    question: Tensor  # [questions, hidden_size], computed without any image
    counts: tuple[Tensor, ...] = ()  # [questions], from each counting module
    attention: Callable[[], Tensor] | None = None  # Gives [questions, regions], only if asked.


class Backbone(nn.Module, ABC):
    """Two steps, so that the work on a set is shared by all of its questions."""

    preset: ClassVar[dict[str, Any]]
    """`IsvqaConfig` settings that train on a laptop, for when there are no pretrained weights."""

    depth_settings: ClassVar[tuple[str, ...]] = ()
    """The settings of its layers that it reads."""

    appends_mask_token: ClassVar[bool] = False
    """Whether questions must end in the tokenizer's mask token."""

    reads_images: ClassVar[bool] = True
    reads_regions: ClassVar[bool] = True
    """False where it takes an image whole, as tokens that cannot be counted, hidden or dropped."""

    counts: ClassVar[bool] = False
    """Whether it has a counting module of its own."""

    embeddings: nn.Module  # With the word table as its `words`.

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.width = config.hidden_size
        # Of what `encode_sets` gives for a region; None where regions are no longer told apart.
        self.region_width: int | None = config.hidden_size

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 1e-4 * (384 / config.hidden_size)

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        """How many to sample together. Where a set costs little, varied batches are worth more."""
        return 1

    @property
    def words(self) -> nn.Embedding:
        return cast(nn.Embedding, self.embeddings.words)

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        """Do all the work that needs no question."""
        return EncodedSets(visuals.features, visuals.mask, visuals)

    @abstractmethod
    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        """Read each question against the set that `set_index` names."""

    def read_tokens(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> tuple[Tensor, Tensor]:
        """The last state of every word and of every region, for pre-training's objectives."""
        raise NotImplementedError


class RecurrentBackbone(Backbone):
    """Takes only its word table from a text encoder, so `hidden_size` is free."""

    preset: ClassVar[dict[str, Any]] = {
        "hidden_size": 256,
        "answer_head": "linear",
        "hidden_dropout_prob": 0.2,
        "answer_dropout_prob": 0.3,
    }

    reader: nn.RNNBase

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.region_width = config.region_feature_size
        self.embeddings = WordVectors(config)
        self.region_embeddings = RegionVectors(config) if self.reads_images else None

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 1e-3

    def read_question(self, questions: Questions) -> tuple[Tensor, Tensor]:
        """The reader's state at every word, and at the last."""
        words = all_states(self.reader, self.embeddings(questions.input_ids))
        return words, last_state(words, questions.mask)

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        if self.region_embeddings is None:
            return super().encode_sets(visuals)
        return EncodedSets(self.region_embeddings(visuals), visuals.mask, visuals)
