"""What the model asks of a training method, and the methods by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from isvqa_hf.modeling.backbones.base import Backbone, BackboneOutput
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.modeling.inputs import Questions, Visuals
from isvqa_hf.modeling.settings import NoSettings, declare_settings
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.utils.plugins import Registry


@dataclass(frozen=True)
class LossContext:
    """One training batch, and what the model made of it."""

    visuals: Visuals
    questions: Questions
    set_index: Tensor
    labels: Tensor
    inputs: Mapping[str, Tensor]  # The `batch_fields` of every loss.
    output: BackboneOutput
    logits: Tensor
    smoothing: float
    head: Callable[[Tensor], Tensor]
    rerun: Callable[[Visuals | None, Tensor | None, Questions], Tensor]
    """The joint vectors for other inputs. Without new visuals, the sets are not encoded again."""

    def answer_loss(self, logits: Tensor) -> Tensor:
        return answer_loss(logits, self.labels, self.smoothing)

    @property
    def answerable(self) -> Tensor:
        return self.labels.sum(-1) > 0


class LossInput(ABC):
    """Makes one field of a training batch that a loss needs beyond the model's own inputs."""

    share: float | None = None
    """The percentage of the questions that it applies to, where that is not all of them."""

    def __init__(self, data: TrainingData) -> None:  # noqa: B027 (subclasses keep what they need)
        pass

    @abstractmethod
    def __call__(self, rows: list[int], batch: Mapping[str, Tensor]) -> Tensor:
        """The field for these rows of the training data."""


LossInputs = Mapping[str, Callable[[TrainingData], LossInput]]


class AuxiliaryLoss(nn.Module, ABC):
    """A training method. It runs only in training, so a model loads and answers without it."""

    name: ClassVar[str]
    """What `--losses` calls it."""

    Settings: ClassVar[Any] = NoSettings
    """A dataclass of its own settings, which are then in `self.settings`."""

    batch_fields: ClassVar[LossInputs] = {}
    """The further fields that it needs in a batch, each with the `LossInput` that makes it."""

    needs_images: ClassVar[bool] = False
    """Whether it is pointless on a backbone that reads only the question."""

    needs_labelled_regions: ClassVar[bool] = False
    """Whether it works on single regions, which a detector must have named."""

    replaces_answer_loss: ClassVar[bool] = False
    """Whether its terms stand in for the usual cross-entropy."""

    compares_sets: bool = False
    """Whether every batch must hold at least two image sets."""

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config = config
        self.settings: Any = config.settings_of(self.Settings)

    def start(self, backbone: Backbone, tokenizer: PreTrainedTokenizerBase) -> None:
        """Give its new weights their first values, once the backbone has its pretrained ones."""

    @abstractmethod
    def forward(self, context: LossContext) -> dict[str, Tensor]:
        """Named terms, already weighted. Where no row qualifies, zero, still in the graph."""


def other_sets(set_index: Tensor, set_count: int) -> Tensor:
    """For each question a random set that is not its own, unless the batch has no other."""
    return (set_index + torch.randint_like(set_index, 1, max(set_count, 2))) % set_count


LossClass = TypeVar("LossClass", bound=type[AuxiliaryLoss])

LOSSES: Registry[type[AuxiliaryLoss]] = Registry("loss")


def register_loss(loss: LossClass) -> LossClass:
    """A class decorator that offers an `AuxiliaryLoss` as `--losses NAME`, with its settings."""
    name = LOSSES.free_name(loss)
    declare_settings(f"loss {name}", loss.Settings, lambda config: name in config.losses)
    LOSSES.register(loss)
    return loss
