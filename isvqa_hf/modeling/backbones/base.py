"""What the model asks of a backbone, and the backbones by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.module import CountedBoxes
from isvqa_hf.modeling.heads import AnswerHead, Written
from isvqa_hf.modeling.inputs import EncodedSets, QuestionFormat, Questions, Visuals
from isvqa_hf.modeling.layers import last_state
from isvqa_hf.modeling.loading.weights import WORDS, PretrainedWeights, Renames
from isvqa_hf.modeling.recurrent import RegionVectors, WordVectors, all_states
from isvqa_hf.modeling.settings import NoSettings, declare_settings
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.records import Example
from isvqa_hf.utils.plugins import Registry
from isvqa_hf.vision.extractors import RegionExtractor, create_extractor
from isvqa_hf.vision.extractors.named import MAIN

_SCRATCH_WIDTH, _SCRATCH_HEAD_WIDTH = 128, 32

# What the small transformers share.
SMALL_TRANSFORMER: dict[str, Any] = {
    "pooling": "mean",
    "answer_head": "norm",
    "answer_dropout_prob": 0.3,
    "attention_probs_dropout_prob": 0.0,
}


Writer = Callable[[list[int], int], list[list[Written]]]
"""For the questions in the given rows of a batch, up to so many answers, the likeliest first."""


Rater = Callable[[list[int], list[list[int]]], Tensor]
"""For each row of a batch with an answer's token ids, the log chance that it writes those."""


class Verdicts(NamedTuple):
    """From a backbone that knows each question of a checklist, and which answers it can have."""

    log_chances: Tensor  # [questions, answers], calibrated. Its logits may favour rare answers.
    amounts: Tensor  # [questions, 4]: the amount, its interval and its confidence; or NaN.
    is_foreign: Tensor  # [questions], true outside the checklist


class BackboneOutput(NamedTuple):
    joint: Tensor  # [questions, width], what the answer head reads
    question: Tensor  # [questions, hidden_size], computed without any image
    counts: tuple[Tensor, ...] = ()  # [questions], from each counting module
    attention: Callable[[], Tensor] | None = None  # Gives [questions, regions], only if asked.
    write: Writer | None = None
    counted: Callable[[], CountedBoxes] | None = None  # Where it matches boxes across views.
    shares: Tensor | None = None  # [questions, cameras]. Without them, attention is added up.
    total: Tensor | None = None  # [questions], from a backbone that `adds_counts`
    pointing: Tensor | None = None  # [questions], true where the answer is a photo's number
    rate: Rater | None = None  # From a backbone that `scores_text`.
    added_logits: Tensor | None = None  # [questions, answers], from parts with heads of their own
    misses: Callable[[Tensor], Tensor] | None = None  # From true amounts to errors of one scale.
    verdicts: Verdicts | None = None
    part_scores: Tensor | None = None  # [questions, parts, ...], what the verdicts were made of


class FrozenReader(NamedTuple):
    """Frozen layers that read a question with each photo alone, so that their output can be kept.

    A batch then brings it as `Questions.readings`, and only one empty region for each photo.
    """

    part: str  # The name of the extractor whose features they read.
    modules: Sequence[nn.Module]
    read: Callable[[Visuals, Tensor, Questions], list[Tensor]]
    """From sets of one photo, `set_index` and questions to a vector of any length for each."""

    @property
    def weights(self) -> list[nn.Parameter]:
        return [weight for module in self.modules for weight in module.parameters()]


class Backbone(nn.Module, ABC):
    """A model family: its layers, and everything else that is particular to it.

    It works in two steps, so that the work on an image set is shared by all of its questions.
    A subclass needs a `name` and `forward`; everything else has a default.
    """

    name: ClassVar[str]
    """What `--backbone` calls it."""

    Settings: ClassVar[Any] = NoSettings
    """A dataclass of its own settings, which are then in `self.settings`."""

    preset: ClassVar[dict[str, Any]] = {}
    """The settings that make it small enough for a laptop, where no pretrained weights decide."""

    unused_settings: ClassVar[tuple[str, ...]] = ()
    """The shared settings of `IsvqaConfig` that have no effect on it."""

    model_types: ClassVar[tuple[str, ...]] = ()
    """The types of transformers' models that `read_weights` opens."""

    opens_files: ClassVar[bool] = False
    """Whether `read_weights` opens a single file of tensors, which comes without a config."""

    default_weights: ClassVar[str | None] = None
    """The Hub name of the weights that it starts from, in place of a text encoder."""

    extractor: ClassVar[type[RegionExtractor] | None] = None
    """The only extractor that it works with, if its weights bring their own vision tower."""

    lora_targets: ClassVar[tuple[str, ...]] = ("query", "value", "output")
    """The endings of the names of the linear layers that get an adapter."""

    always_trained: ClassVar[tuple[str, ...]] = ()
    """Its submodules that are trained in full even where the pretrained ones are frozen."""

    seen_coco: ClassVar[str | None] = None
    """A sentence on what its published weights saw of COCO, if they saw any of it."""

    answers_untuned: ClassVar[bool] = False
    """Whether its published weights can write answers without any training."""

    writes_when_tuned: ClassVar[bool] = False
    """Whether it can still write an answer that was not among its training answers."""

    scores_text: ClassVar[bool] = False
    """Whether it can rate any answer, and so pick among a question's options."""

    former_names: ClassVar[Renames] = ()
    """From its tensors' names in folders of earlier format versions to those of today."""

    is_frozen: bool = False
    """Whether its pretrained weights stay as they are, though they have no adapters."""

    reads_images: ClassVar[bool] = True
    """False for a baseline that reads only the question."""

    takes_any_regions: ClassVar[bool] = True
    """False if it needs each image's tokens whole, so that none can be dropped or changed."""

    counts: ClassVar[bool] = False
    """Whether it has a counting module of its own."""

    adds_counts: ClassVar[bool] = False
    """Whether it adds up a total, and so can give numbers that training never had."""

    learns_checklist: ClassVar[bool] = False
    """Whether it gives `verdicts`, regresses amounts, and finds its evidence without a detector."""

    part_names: tuple[str, ...] = ()
    """The extractors that it reads beside the main one. Their regions are in `Visuals.parts`."""

    embeddings: nn.Module  # With the word table as its `words`.

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.settings: Any = config.settings_of(self.Settings)
        self.width = config.hidden_size
        # Of what `encode_sets` gives for a region; None where regions are no longer told apart.
        self.region_width: int | None = config.hidden_size

    @classmethod
    def read_weights(cls, name: str, config: PreTrainedConfig | None) -> PretrainedWeights:
        """Open weights of one of its `model_types`."""
        raise NotImplementedError

    @classmethod
    def from_text_encoder(cls, weights: PretrainedWeights) -> PretrainedWeights:
        """Choose what to keep of a BERT-shaped text encoder."""
        if cls.extractor:
            raise IsvqaError(
                f"{weights.name} is a text encoder. {cls.name} needs an image-text model."
            )
        weights.settings |= cls.preset
        return weights

    @classmethod
    def scratch_settings(cls, chosen: dict[str, Any]) -> dict[str, Any]:
        """Complete the chosen settings for a model that starts from random weights."""
        settings = {"hidden_size": _SCRATCH_WIDTH} | cls.preset | chosen
        if (width := settings["hidden_size"]) % _SCRATCH_HEAD_WIDTH:
            raise IsvqaError(f"--hidden_size is {width}. Give a multiple of {_SCRATCH_HEAD_WIDTH}.")
        heads = width // _SCRATCH_HEAD_WIDTH
        return settings | {"num_attention_heads": heads, "intermediate_size": 2 * width}

    @classmethod
    def settings_for(
        cls, chosen: dict[str, Any], examples: Sequence[Example], extractor: Any
    ) -> dict[str, Any]:
        """Add to the chosen settings those that follow the amount of data or the extractor."""
        return chosen

    @classmethod
    def part_settings(cls, extractors: Mapping[str, RegionExtractor]) -> dict[str, Any]:
        """The settings that follow its other extractors."""
        return {}

    @classmethod
    def head_tensors(cls, name: str, answers: list[str]) -> dict[str, Tensor]:
        """The tensors that new answers need, when going on from our model folder `name`."""
        return {}

    @classmethod
    def create_extractors(
        cls, weights: str | None, detector: str | None = None, **sizes: int | None
    ) -> dict[str, RegionExtractor]:
        """Its own extractors by name, for a backbone that has an `extractor`."""
        assert cls.extractor is not None
        return {MAIN: create_extractor(cls.extractor.name, weights, detector, **sizes)}

    def frozen_reader(self) -> FrozenReader | None:
        return None

    def order_weights(self, head: nn.Module) -> list[Tensor]:
        """The weights which, set to zero, leave a model that ignores the order of the photos."""
        return []

    def question_format(self, tokenizer: PreTrainedTokenizerBase) -> QuestionFormat:
        """The tokens that it expects around a question."""
        return QuestionFormat.bert(tokenizer)

    def new_head(self, config: IsvqaConfig) -> nn.Module:
        """The module that turns its joint vectors into logits."""
        return AnswerHead(config, self.width)

    def start(self, model: Any, data: TrainingData) -> None:
        """Set up a model from published weights with the training data, before the first step."""

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 1e-4 * (384 / config.hidden_size)

    @staticmethod
    def default_epochs(config: IsvqaConfig, questions: int) -> float | None:
        """None is 8, or for little data enough for 400 steps."""
        return None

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

    unused_settings = ("language_layers",)

    reader: nn.RNNBase

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.region_width = config.region_feature_size
        self.embeddings = WordVectors(config)
        self.region_embeddings = RegionVectors(config) if self.reads_images else None

    @classmethod
    def from_text_encoder(cls, weights: PretrainedWeights) -> PretrainedWeights:
        table = weights.tensors[WORDS]
        sizes = dict(zip(("vocab_size", "embedding_size"), table.shape, strict=True))
        return PretrainedWeights(weights.name, cls.preset | sizes, {WORDS: table}, fixed=[*sizes])

    @classmethod
    def scratch_settings(cls, chosen: dict[str, Any]) -> dict[str, Any]:
        return cls.preset | chosen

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


BackboneClass = TypeVar("BackboneClass", bound=type[Backbone])

BACKBONES: Registry[type[Backbone]] = Registry("backbone")


def register_backbone(backbone: BackboneClass) -> BackboneClass:
    """A class decorator that offers a `Backbone` as `--backbone NAME`, with its settings."""
    name = BACKBONES.free_name(backbone)
    declare_settings(f"backbone {name}", backbone.Settings, lambda config: config.backbone == name)
    BACKBONES.register(backbone)
    return backbone
