"""What `predict`, `ask`, `report`, `compare` and `serve` ask of a system that answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, TypedDict

import torch

from isvqa_hf.data.photos import Photo
from isvqa_hf.data.predictions import Prediction
from isvqa_hf.data.seen_photos import SeenPhotos
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.processing.examples import Data
from isvqa_hf.records import AttendedRegion
from isvqa_hf.utils.files import PathLike

Photos: TypeAlias = Photo | Sequence[Photo | None]


class Answer(TypedDict):
    answer: str
    score: float


class Explanation(NamedTuple):
    answers: list[Answer]  # The best first. Empty where the predictor abstains.
    regions: list[AttendedRegion]  # The most attended first. Empty if the model shows no attention.
    unfamiliar: bool = False  # Whether the question is unlike all that the model can answer.
    photo_shares: Sequence[float] = ()  # Each camera's share in the answer, for several photos.
    photo: int | None = None  # The camera, from 0, where the best answer is a photo's number.


@dataclass(frozen=True)
class TrainingRecord:
    """What is known of a system's training."""

    priors: AnswerPriors | None = None
    temperature: float | None = None
    seen: SeenPhotos | None = None
    seen_coco: str | None = None  # A sentence on what its pretrained weights saw of COCO.
    history: list[dict[str, Any]] = field(default_factory=list)


class Predictor(Protocol):
    device: torch.device

    @property
    def reads_photos(self) -> bool:
        """False if it never opens a photo, so that none need exist."""

    @property
    def record(self) -> TrainingRecord: ...

    def explain(self, question: str, images: Photos, top_k: int = 5) -> Explanation: ...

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
