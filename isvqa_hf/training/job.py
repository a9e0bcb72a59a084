"""What a run needs of the kind of model that it trains."""

from typing import Any, Protocol

from torch import Tensor

from isvqa_hf.chat.predictor import ChatPredictor
from isvqa_hf.data.image_sets import SeenPhotos
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.set_trainer import SetTrainer

Tuned = IsvqaPredictor | ChatPredictor


class Job(Protocol):
    reads_photos: bool
    seen_coco: str | None  # A sentence on what its pretrained weights saw of COCO.
    seen_before: SeenPhotos | None  # By the model that it goes on from, and by its teacher.
    folds_by_default: bool  # Whether a small table is cross-validated unless the user declines.

    def new_trainer(
        self, training: list[Example], validation: list[Example], args: IsvqaTrainingArguments
    ) -> tuple[SetTrainer, str]:
        """A trainer with a new model, and a fingerprint of the features that it will be given."""

    def tuned(self, trainer: Any) -> Tuned:
        """The trainer's model, once it has been trained."""

    def untuned(self, tuned: Any) -> Tuned | None:
        """The published model that training started from, if that can answer."""

    def order_weights(self, tuned: Any) -> list[Tensor]:
        """The weights which, set to zero, leave a model that ignores the order of the photos."""

    def methods(self, tuned: Any) -> list[str]:
        """For the model card."""
