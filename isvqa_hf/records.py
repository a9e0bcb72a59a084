"""The records that every other part passes around."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from isvqa_hf import text
from isvqa_hf.choices import chosen_option
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import Kind
from isvqa_hf.limits import MAX_IMAGES_PER_SET, MAX_OPTIONS, MAX_QUESTION_CHARACTERS


@dataclass(frozen=True, slots=True)
class Example:
    """One question about one set of images."""

    question_id: str
    question: str
    images: tuple[str | None, ...]  # One path per camera slot; None where a camera is missing.
    answers: tuple[str, ...] = ()  # One per person asked.
    question_type: str | None = None
    consensus: str | None = None  # Set where the file names the agreed answer.
    accuracy_rule: str | None = None  # Set where the file's format fixes the rule.
    source: str = "data"  # File and row, for messages.
    answer_type: str | None = None  # VQA's "yes/no", "number" or "other".
    options: tuple[str, ...] = ()  # For multiple choice. The answers are then some of these.
    kind: Kind | None = None  # As it was written or saved. `kinds_of` infers the others.
    group: str | None = None  # What it belongs to, such as a patient. No split parts a group.

    @property
    def image_count(self) -> int:
        return sum(map(bool, self.images))

    @property
    def agreed_answer(self) -> str | None:
        """The named consensus, or else the majority answer (the first on a tie)."""
        if self.consensus is not None:
            return self.consensus
        answers = [answer for answer in self.answers if text.is_real_answer(answer)]
        keys = [self.key_of(answer) for answer in answers]
        votes = Counter(keys)
        return answers[keys.index(max(votes, key=votes.__getitem__))] if answers else None

    def key_of(self, answer: str) -> str:
        """Equal for the spellings of one answer to this question."""
        answer = chosen_option(answer, self.options)
        if answer in self.options and self._has_twin(answer):
            return f"={answer}"
        if self.accuracy_rule == "official":
            return text.official_key(answer)
        return text.answer_key(answer, self.question)

    def _has_twin(self, option: str) -> bool:
        """Options such as "mW" and "MW" are different answers, though they are spelt alike."""
        key = text.answer_key(option, self.question)
        return any(o != option and text.answer_key(o, self.question) == key for o in self.options)


def check_question(question: str, source: str) -> None:
    if not question.strip():
        raise IsvqaError(f"{source}: the question is blank. Write one.")
    if not question.isascii() and any("\ud800" <= character <= "\udfff" for character in question):
        raise IsvqaError(f"{source}: the question is not UTF-8 text. Type or save it as UTF-8.")
    if len(question) > MAX_QUESTION_CHARACTERS:
        raise IsvqaError(
            f"{source}: the question has {len(question):,} characters and the limit is "
            f"{MAX_QUESTION_CHARACTERS:,}. Shorten it."
        )


def check_options(options: Sequence[str], source: str) -> None:
    if len(options) == 1 or len(options) > MAX_OPTIONS:
        raise IsvqaError(
            f"{source}: multiple choice takes 2 to {MAX_OPTIONS} options, not {len(options):,}. "
            "Give a list, or join them with '|'."
        )
    for number, option in enumerate(options, start=1):
        if not option.strip():
            raise IsvqaError(f"{source}: option {number} is blank. Fill it in.")
        check_question(option, f"{source}, option {number}")


def check_image_set(images: Sequence[object], source: str) -> None:
    if all(image is None for image in images):
        raise IsvqaError(f"{source}: no image is named. Give at least one.")
    if len(images) > MAX_IMAGES_PER_SET:
        raise IsvqaError(
            f"{source}: the set has {len(images):,} images and the limit is "
            f"{MAX_IMAGES_PER_SET}. Use fewer."
        )


class Detection(NamedTuple):
    """What a detector says of one region."""

    label: str
    color: str | None
    confidence: float
    attribute: str | None = None  # Such as "wooden", where imported features have one.


class AttendedRegion(NamedTuple):
    view: int
    box: tuple[float, ...]  # x1, y1, x2, y2 in 0..1 of that view
    weight: float


@dataclass(frozen=True, slots=True)
class RegionSet:
    """The regions of one photo, or of several after `stitch`."""

    features: NDArray[np.floating]  # [regions, size]
    boxes: NDArray[np.float32]  # [regions, 4]: x1, y1, x2, y2 in 0..1 of the region's own image
    views: NDArray[np.int64]  # [regions]: the number of that image
    view_count: int = 1
    detections: tuple[Detection | None, ...] = ()  # One per region, or none at all.
    notes: Mapping[str, Any] | None = None  # As JSON, what else an extractor keeps of one photo.

    @classmethod
    def of_photo(
        cls,
        features: NDArray[np.floating],
        boxes: NDArray[np.floating],
        detections: Sequence[Detection | None] = (),
        notes: Mapping[str, Any] | None = None,
    ) -> Self:
        views = np.zeros(len(boxes), dtype=np.int64)
        return cls(features, boxes.astype(np.float32), views, 1, tuple(detections), notes)

    @classmethod
    def stitch(cls, photos: Sequence[Self | None]) -> Self:
        """Join photos into one sequence. A missing camera (None) keeps its view number."""
        present = {view: photo for view, photo in enumerate(photos) if photo is not None}
        return cls(
            features=np.concatenate([photo.features for photo in present.values()]),
            boxes=np.concatenate([photo.boxes for photo in present.values()]),
            views=np.concatenate([photo.views + view for view, photo in present.items()]),
            view_count=len(photos),
            detections=tuple(found for photo in present.values() for found in photo.detections),
        )
