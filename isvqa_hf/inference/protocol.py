"""The base class of every system that answers: our models, chat models, servers and functions."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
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

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.image_sets import SeenPhotos
from isvqa_hf.data.photos import Photo, photo_set
from isvqa_hf.data.predictions import PlacedBox, Prediction, exported_id
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import TEXT, question_key, split_kind
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.calibration import Calibration, Handover, handover_for
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.records import AttendedRegion, Example, check_options, check_question
from isvqa_hf.replies import Unusable
from isvqa_hf.utils.files import PathLike, read_json
from isvqa_hf.utils.model_folder import RESULTS_FILE

if TYPE_CHECKING:
    import torch

logger = logging.getLogger(__name__)

Photos: TypeAlias = Photo | Sequence[Photo | None]

_CHANCE_OF_UNFAMILIAR = 0.05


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


class ChecklistAnswer(Prediction):
    question: str
    kind: dict[str, Any]  # As `Kind.to_json` gives it.
    needs_person: bool
    reason: NotRequired[str]  # Why a person should look.
    regions: NotRequired[list[AttendedRegion]]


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
        checklist = Checklist.read(folder) if folder else None
        results = read_json(path) if path and path.is_file() else {}
        return cls(
            priors,
            calibration,
            SeenPhotos.read(folder) if folder else None,
            history=results.get("history", []),
            validation=results.get("validation"),
            questions=checklist.questions if checklist else [],
        )


class Predictor(ABC):
    """A subclass gives `answer_set` and `answer_all`, and all that users call is built on them.

    Args:
        max_error: Abstain where validation does not support this share of errors for a question.
    """

    has_regions: ClassVar[bool] = False
    """Whether `zero_features` zeroes features. Otherwise it puts a blank in each photo's place."""

    folder: Path | None = None
    """Where `from_pretrained` found what training saved."""

    doubtful_below = 0.7
    """Without a `max_error`, a checklist's answer of less confidence needs a person."""

    def __init__(self, max_error: float | None = None) -> None:
        self.max_error = max_error
        self._handovers = {max_error: handover_for(self.calibration, max_error)}

    @abstractmethod
    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        """About photos that need not be files, and of which nothing is kept on disk.

        The questions' own `images` only name them. Regions and shares are needed only if it
        `explains`. Here and in `answer_all`, answers that do not fit a question's `kind` are
        dropped afterwards, so a subclass puts first those that do.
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
    def familiar(self) -> FamiliarWording | None:
        return None

    @cached_property
    def checklist(self) -> Checklist | None:
        """The questions that it was trained on, with their kinds."""
        return Checklist.read(self.folder) if self.folder else None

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
        asked, found = self._about_set(texts, images, top_k, options, False)
        answers = [self._given(*pair).answers for pair in zip(asked, found, strict=True)]
        return answers[0] if isinstance(questions, str) else answers

    def explain(
        self, question: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> Explanation:
        """The best answers to one question, the most attended regions and each photo's share."""
        [asked], [found] = self._about_set([question], images, top_k, options, True)
        return self._given(asked, found)

    def answer_checklist(
        self,
        photos: Photos,
        questions: Checklist | Sequence[str] | None = None,
        max_error: float | None = None,
        with_regions: bool = False,
    ) -> list[ChecklistAnswer]:
        """Every question's answer about one set, and whether a person should look at it.

        Args:
            questions: By default, the model's own.
            max_error: By default, the predictor's own. No answer is left blank for it.
        """
        if questions is None and not (self.checklist and self.checklist.is_fixed):
            raise IsvqaError("This model was trained on no checklist. Give it the questions.")
        given: Any = self.checklist if questions is None else questions
        if isinstance(given, Checklist):
            given = list(map(given.with_kind, given.questions))
        texts = [given] if isinstance(given, str) else given
        self.handover(max_error)  # It may refuse, before any work is done.
        asked, found = self._about_set(texts, photos, 1, (), with_regions)
        answers = self._checked(asked, found, max_error)
        for answer, own in zip(answers, found, strict=True):
            if with_regions:
                answer["regions"] = list(own.regions)
        return answers

    def answer_checklists(
        self,
        dataset: Data,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
        max_error: float | None = None,
    ) -> list[ChecklistAnswer]:
        """`answer_checklist` for the questions of many sets, given as for `predict`."""
        self.handover(max_error)
        asked, found = self._about_files(dataset, 1, region_store, batch_size, zero_features)
        return self._checked(asked, found, max_error)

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
        asked, found = self._about_files(dataset, 1, region_store, batch_size, zero_features)
        return [
            _prediction(example, own, not self._abstains(example, own))
            for example, own in zip(asked, found, strict=True)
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
        _, found = self._about_files(dataset, top_k, region_store, batch_size, zero_features)
        return [own.answers for own in found]

    def attend(
        self, dataset: Data, region_store: PathLike | None = None
    ) -> list[list[AttendedRegion]]:
        """For each question, the few regions that got the most attention, in falling order."""
        return [[] for _ in range(len(dataset))]

    def handover(self, max_error: float | None = None) -> Handover:
        """Which answers go to a person at this share of errors, by default the predictor's own."""
        share = self.max_error if max_error is None else max_error
        if share not in self._handovers:
            self._handovers[share] = handover_for(self.calibration, share)
        return self._handovers[share]

    def with_kinds(self, examples: Sequence[Example]) -> Sequence[Example]:
        """A question without a kind of its own gets the one that it had in training."""
        return self.checklist.applied_to(examples) if self.checklist else examples

    def _about_set(
        self,
        texts: Sequence[str],
        images: Photos,
        top_k: int,
        options: Sequence[str],
        explains: bool,
    ) -> tuple[Sequence[Example], list[Explanation]]:
        if top_k < 1:
            raise IsvqaError(f"top_k is {top_k}. Ask for at least one answer.")
        check_options(options, place := "The question")
        photos, questions = photo_set(images), []
        names = tuple(_name_of(photo, number) for number, photo in enumerate(photos, start=1))
        for number, text in enumerate(texts, start=1):
            check_question(text, place)
            wording, kind = split_kind(text, place)
            question = Example(str(number), wording, names, source=place, options=tuple(options))
            questions.append(question if options else replace(question, kind=kind))
        asked = self.with_kinds(questions)
        found = self._reviewed(asked, self.answer_set(asked, photos, top_k, explains))
        if asked and (warning := self._unusual_size(asked[0])):
            logger.warning("%s Do not trust it here.", warning)
        return asked, found

    def _about_files(
        self,
        dataset: Data,
        top_k: int,
        region_store: PathLike | None,
        batch_size: int | None,
        zero_features: bool,
    ) -> tuple[Sequence[Example], list[Explanation]]:
        asked = self.with_kinds(examples_of(dataset))
        found = self.answer_all(asked, top_k, region_store, batch_size, zero_features)
        return asked, self._reviewed(asked, found)

    def _reviewed(self, asked: Sequence[Example], found: list[Explanation]) -> list[Explanation]:
        """Kept to each question's kind, and with a word on what is unlike training."""
        strange = self._unusual_questions([example.question for example in asked])
        # Some in every hundred are so by chance.
        if len(strange) > _CHANCE_OF_UNFAMILIAR * len(asked):
            more = f" and {len(strange) - 1:,} more are" if len(strange) > 1 else " is"
            logger.warning(
                "%r%s unlike the questions that this model was trained on. Do not trust it here.",
                strange[0][:80],
                more,
            )
        reasons = dict.fromkeys(strange, "The question is unlike those that it was trained on.")
        return [
            kept_to_kind(example, own)._replace(
                unfamiliar=reasons.get(example.question) or self._unusual_size(example)
            )
            for example, own in zip(asked, found, strict=True)
        ]

    def _unusual_questions(self, questions: Sequence[str]) -> list[str]:
        if self.checklist and self.checklist.is_fixed:
            known = set(map(question_key, self.checklist.questions))
            return [question for question in questions if question_key(question) not in known]
        return self.familiar.unfamiliar(questions) if self.familiar else []

    def _unusual_size(self, example: Example) -> str | None:
        sizes = self.checklist.set_sizes if self.checklist and self.reads_photos else ()
        if not sizes or min(sizes) <= (count := example.image_count) <= max(sizes):
            return None
        usual = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
        photos = "1 photo" if count == 1 else f"{count} photos"
        return f"The set has {photos}, and the model was trained on sets of {usual}."

    def _doubt(self, example: Example, found: Explanation, max_error: float | None) -> str | None:
        """Why a person should look at an answer."""
        if not found.answers:
            return found.declined or f"The reply was {found.unusable}."
        if found.unfamiliar:
            return found.unfamiliar
        score = found.answers[0]["score"]
        if max_error is not None:
            return self.handover(max_error).reason(example.question, score)
        return "It is not sure." if score is not None and score < self.doubtful_below else None

    def _abstains(self, example: Example, found: Explanation) -> bool:
        return self.max_error not in (None, 1) and bool(self._doubt(example, found, self.max_error))

    def _given(self, example: Example, found: Explanation) -> Explanation:
        return found._replace(answers=[], photo=None) if self._abstains(example, found) else found

    def _checked(
        self, asked: Sequence[Example], found: list[Explanation], max_error: float | None
    ) -> list[ChecklistAnswer]:
        answers: list[Any] = []
        for example, own in zip(asked, found, strict=True):
            doubt = self._doubt(example, own, self.max_error if max_error is None else max_error)
            more = {"question": example.question, "kind": (example.kind or TEXT).to_json()}
            verdict = {"needs_person": bool(doubt)} | ({"reason": doubt} if doubt else {})
            answers.append({**_prediction(example, own, True), **more, **verdict})
        return answers


def kept_to_kind(example: Example, found: Explanation) -> Explanation:
    """Only the answers that fit the question's kind, each once and in its spelling."""
    if example.options or not (example.kind and found.answers):
        return found
    kept: dict[str, Answer] = {}
    for answer in found.answers:
        if (text := example.kind.fit(answer["answer"])) is not None:
            kept.setdefault(text, {**answer, "answer": text})
    said = found.answers[0]["answer"]
    if kept:
        photo = None if example.kind.fit(said) is None else found.photo
        return found._replace(answers=list(kept.values()), photo=photo)
    return Explanation([], declined=f"The reply {said[:60]!r} does not fit {example.kind}.")


def _name_of(photo: Photo | None, number: int) -> str | None:
    if photo is None:
        return None
    return os.fspath(photo) if isinstance(photo, str | os.PathLike) else f"photo {number}"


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
