"""Where a trainer's model comes from."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.image_sets import SeenPhotos
from isvqa_hf.hub.published_model import PublishedModel
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.model_arguments import ModelArguments

logger = logging.getLogger(__name__)


class ModelSource:
    """It is made before any data is read, so that a bad combination of flags is refused at once.

    Args:
        checkpoint: The one that a repeated command goes on from, which must be of the same run.
    """

    reads_photos = True
    seen_coco: str | None = None  # A sentence on what its pretrained weights saw of COCO.
    seen_before: SeenPhotos | None = None  # By the model that it goes on from.
    checklist_before: Checklist | None = None
    spreads_answers = False  # Whether each fold gets its share of every rare answer.
    folds_by_default = False  # Whether a small table is cross-validated unless the user declines.

    def __init__(
        self, args: ModelArguments, data: DataArguments, checkpoint: Path | None = None
    ) -> None:
        self.args, self.data, self.checkpoint = args, data, checkpoint

    def for_table(self, examples: list[Example]) -> tuple["ModelSource", list[Example]]:
        """The source that suits the training table, and the questions that it can learn."""
        return self, examples

    def build(
        self, examples: Sequence[Example], training_args: IsvqaTrainingArguments
    ) -> tuple[Any, Any]:
        """A model to learn from `examples` alone, and its processor."""
        raise NotImplementedError

    def untuned(self, tuned: Any) -> Any:
        """A predictor of the published model that training started from, if that can answer."""
        return None

    def continue_from(self, folder: Path) -> None:
        self.seen_before, self.checklist_before = SeenPhotos.read(folder), Checklist.read(folder)
        if self.seen_before is None:
            logger.warning(
                "%s does not list the photos that it was trained on. Validate on others.",
                self.args.model_name_or_path or folder,
            )


class GivenModel(ModelSource):
    """Its answers and priors may come from any training question, so none is held out unasked."""

    def __init__(
        self, model: Any, processor: Any, args: ModelArguments, data: DataArguments
    ) -> None:
        super().__init__(args, data)
        self.model, self.processor = model, processor
        data.validation_fraction = data.validation_fraction or 0.0
        if isinstance(model, PublishedModel) and (folder := model.own_folder()):
            self.continue_from(folder)

    def build(
        self, examples: Sequence[Example], training_args: IsvqaTrainingArguments
    ) -> tuple[Any, Any]:
        return self.model, self.processor
