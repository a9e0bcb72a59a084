"""The base class of every system that answers: our models, chat models, servers and functions."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NamedTuple,
    NotRequired,
    Self,
    TypeAlias,
    TypedDict,
    overload,
)

from isvqa_hf.checklist.questions import read_known_questions
from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.image_sets import SeenPhotos
from isvqa_hf.data.photos import Photo, photo_set
from isvqa_hf.data.predictions import PlacedBox, Prediction, exported_id
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.calibration import Calibration, threshold_for
from isvqa_hf.records import AttendedRegion, Example, check_options, check_question
from isvqa_hf.replies import Unusable
from isvqa_hf.utils.files import PathLike, read_json
from isvqa_hf.utils.model_folder import RESULTS_FILE

if TYPE_CHECKING:
    import torch

Photos: TypeAlias = Photo | Sequence[Photo | None]


class Answer(TypedDict):
    answer: str
    score: Any  # From 0 to 1, or None from a system that gives no confidence.
    interval: NotRequired[list[float]]  # Of an amount.


class Explanation(NamedTuple):
    answers: list[Answer]  # The best first. Empty where there is none to give.
    regions: Sequence[AttendedRegion] = ()  # The most attended first.
    unfamiliar: str | None = None  # How the question or the set is unlike training.
    photo_shares: Sequence[float] = ()  # Each camera's share in the answer, for several photos.
    photo: int | None = None  # The camera, from 0, where the best answer is a photo's number.
    cut_to: str | None = None  # What the model read of a question that was too long.
    objects: Sequence[list[PlacedBox]] = ()  # For a count across views, each object's boxes.
    unusable: Unusable | None = None  # Why a reply holds no answer.
    declined: str | None = None  # Why the model does not take the question.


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


class Predictor(ABC):
    """A subclass gives `answer_set` and `answer_all`, and all that users call is built on them.

    Args:
        max_error: Abstain below the confidence at which validation supports this share of errors.
    """

    has_regions: ClassVar[bool] = False
    """Whether `zero_features` zeroes features. Otherwise it puts a blank in each photo's place."""

    folder: Path | None = None
    """Where `from_pretrained` found what training saved."""

    def __init__(self, max_error: float | None = None) -> None:
        self.max_error = max_error
        self.threshold = threshold_for(self.calibration, max_error)

    @abstractmethod
    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        """About photos that need not be files, and of which nothing is kept on disk.

        The questions' own `images` are empty. Regions and shares are needed only if it `explains`.
        """

    @abstractmethod
    def answer_all(
        self,
        examples: Sequence[Example],
        top_k: int,
        region_store: PathLike | None,
        batch_size: int | None,
        zero_features: bool,
    ) -> list[Explanation]:
        """About photos in files, in the examples' order. Regions are not needed."""

    @cached_property
    def device(self) -> "torch.device":
        import torch  # A server or a function need not wait for it.

        return torch.device("cpu")

    @property
    def reads_photos(self) -> bool:
        """False if it never opens a photo, so that none need exist."""
        return True

    @property
    def calibration(self) -> Calibration | None:
        return None

    @property
    def record(self) -> TrainingRecord:
        """What the system was trained on, and how that went."""
        return TrainingRecord()

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, questions: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> list[Answer]: ...

    @overload
    def __call__(
        self, questions: Sequence[str], images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> list[list[Answer]]: ...

    def __call__(
        self,
        questions: str | Sequence[str],
        images: Photos,
        top_k: int = 5,
        options: Sequence[str] = (),
    ) -> list[Answer] | list[list[Answer]]:
        """The best answers to one question, or one such list per question, about one image set.

        The list is empty where the predictor abstains.
        """
        texts = [questions] if isinstance(questions, str) else questions
        answers = [found.answers for found in self._asked(texts, images, top_k, options, False)]
        return answers[0] if isinstance(questions, str) else answers

    def explain(
        self, question: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> Explanation:
        """The best answers to one question, the most attended regions and each photo's share."""
        return self._asked([question], images, top_k, options, True)[0]

    def attend_to(self, question: str, images: Photos) -> list[AttendedRegion]:
        """The regions of `explain`."""
        return list(self.explain(question, images, top_k=1).regions)

    def predict(
        self,
        dataset: Data,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[Prediction]:
        """The best answer to each question, in order. It is "" where the predictor abstains.

        With `zero_features` the system sees nothing of what is in the photos.
        """
        examples = examples_of(dataset)
        found = self.answer_all(examples, 1, region_store, batch_size, zero_features)
        return [
            _prediction(example, own, self._is_sure(own))
            for example, own in zip(examples, found, strict=True)
        ]

    def rank(
        self,
        dataset: Data,
        top_k: int,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[list[Answer]]:
        """Like `predict`, but with each question's `top_k` answers, and without abstaining."""
        how = top_k, region_store, batch_size, zero_features
        return [found.answers for found in self.answer_all(examples_of(dataset), *how)]

    def attend(
        self, dataset: Data, region_store: PathLike | None = None
    ) -> list[list[AttendedRegion]]:
        """For each question, the few regions that got the most attention, in falling order."""
        return [[] for _ in range(len(dataset))]

    def _asked(
        self,
        texts: Sequence[str],
        images: Photos,
        top_k: int,
        options: Sequence[str],
        explains: bool,
    ) -> list[Explanation]:
        if top_k < 1:
            raise IsvqaError(f"top_k is {top_k}. Ask for at least one answer.")
        check_options(options, "The question")
        questions = []
        for number, text in enumerate(texts):
            check_question(text, place := "The question")
            questions.append(Example(str(number), text, (), source=place, options=tuple(options)))
        found = self.answer_set(questions, photo_set(images), top_k, explains)
        return [
            own if self._is_sure(own) else own._replace(answers=[], photo=None) for own in found
        ]

    def _is_sure(self, found: Explanation) -> bool:
        return not (self.threshold and found.answers and found.answers[0]["score"] < self.threshold)


def _prediction(example: Example, found: Explanation, is_given: bool) -> Prediction:
    best = found.answers[0] if found.answers else Answer(answer="", score=None)
    notes: dict[str, Any] = {
        "unusable": found.unusable,
        "declined": found.declined,
        "unfamiliar": found.unfamiliar,
    }
    if is_given:
        photo = None if found.photo is None else example.images[found.photo]
        notes |= {
            "interval": best.get("interval"),
            "photo_shares": found.photo_shares,
            "answer_photo": os.path.basename(photo or ""),
            "objects": found.objects,
        }
    prediction: Any = {
        "question_id": exported_id(example.question_id),
        "answer": best["answer"] if is_given else "",
        "score": best["score"],
    }
    return prediction | {name: note for name, note in notes.items() if note}
