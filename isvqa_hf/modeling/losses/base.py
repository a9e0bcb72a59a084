"""What the model asks of a training method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import Backbone, BackboneOutput
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.modeling.inputs import Questions, Visuals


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


class AuxiliaryLoss(nn.Module, ABC):
    """Runs only in training, so nothing in it can change a prediction."""

    batch_fields: ClassVar[tuple[str, ...]] = ()
    """What it needs in a batch, beyond the model's own inputs."""

    needs_images: ClassVar[bool] = False
    needs_regions: ClassVar[bool] = False
    replaces_answer_loss: ClassVar[bool] = False

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config = config

    @abstractmethod
    def forward(self, context: LossContext) -> dict[str, Tensor]:
        """Named terms, already weighted. Where no row qualifies, zero, still in the graph."""
