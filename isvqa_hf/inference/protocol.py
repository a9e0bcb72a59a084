"""What `predict`, `ask`, `report`, `compare` and `serve` ask of a system that answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeAlias, TypedDict

import torch

from isvqa_hf.checklist.questions import read_known_questions
from isvqa_hf.data.dataset import Data
from isvqa_hf.data.image_sets import SeenPhotos
from isvqa_hf.data.photos import Photo
from isvqa_hf.data.predictions import Prediction
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.records import AttendedRegion
from isvqa_hf.utils.files import PathLike, read_json
from isvqa_hf.utils.model_folder import RESULTS_FILE

Photos: TypeAlias = Photo | Sequence[Photo | None]


class Answer(TypedDict):
    answer: str
    score: Any  # From 0 to 1, or None from a system that gives no confidence.


class Explanation(NamedTuple):
    answers: list[Answer]  # The best first. Empty where the predictor abstains.
    regions: list[AttendedRegion]  # The most attended first. Empty if the model shows no attention.
    unfamiliar: bool = False  # Whether the question is unlike all that the model can answer.
    photo_shares: Sequence[float] = ()  # Each camera's share in the answer, for several photos.
    photo: int | None = None  # The camera, from 0, where the best answer is a photo's number.
    cut_to: str | None = None  # What the model read of a question that was too long.


@dataclass(frozen=True)
class TrainingRecord:
    """What is known of a system's training."""

    priors: AnswerPriors | None = None
    calibration: Calibration | None = None
    seen: SeenPhotos | None = None
    seen_coco: str | None = None  # A sentence on what its pretrained weights saw of COCO.
    history: list[dict[str, Any]] = field(default_factory=list)
    validation: dict[str, Any] | None = None  # Its scores, as results.json has them.
    questions: list[str] = field(default_factory=list)  # A few that it was trained on.

    @classmethod
    def read(
        cls, folder: Path | None, priors: AnswerPriors | None, calibration: Calibration | None
    ) -> Self:
        """With what a model's folder holds, if it came from one."""
        path = folder and folder / RESULTS_FILE
        results = read_json(path) if path and path.is_file() else {}
        return cls(
            priors,
            calibration,
            SeenPhotos.read(folder) if folder else None,
            history=results.get("history", []),
            validation=results.get("validation"),
            questions=read_known_questions(folder) if folder else [],
        )


class Predictor(Protocol):
    device: torch.device
    threshold: float  # The confidence below which it abstains.

    has_regions: ClassVar[bool]
    """Whether `zero_features` zeroes features. Otherwise it puts a blank in each photo's place."""

    @property
    def reads_photos(self) -> bool:
        """False if it never opens a photo, so that none need exist."""

    @property
    def record(self) -> TrainingRecord: ...

    def explain(
        self, question: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> Explanation: ...

    def predict(
        self,
        dataset: Data,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[Prediction]: ...

    def attend(
        self, dataset: Data, region_store: PathLike | None = None
    ) -> list[list[AttendedRegion]]: ...
