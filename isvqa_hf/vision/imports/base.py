"""What the readers of other tools' features share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.utils.files import read_text
from isvqa_hf.vision.naming import COLOR_NAMES

_COLOR_ATTRIBUTES = {*COLOR_NAMES, "beige", "gold", "silver", "tan"}


class ImportedPhoto(NamedTuple):
    name: str
    place: str  # For messages.
    regions: RegionSet
    has_boxes: bool = True
    has_unnamed_labels: bool = False


@dataclass(frozen=True)
class Vocabularies:
    """The names of a detector's class numbers, which its feature files do not hold."""

    objects: list[str]
    attributes: list[str]

    @classmethod
    def read(cls, objects: Path | None, attributes: Path | None) -> Self:
        if attributes and not objects:
            raise IsvqaError("--attributes_vocab describes objects: add --objects_vocab.")
        # Visual Genome's lines hold synonyms, as in "stop sign,stopsign".
        lines = (
            read_text(path).rstrip().splitlines() if path else [] for path in (objects, attributes)
        )
        return cls(*([line.partition(",")[0].strip() for line in names] for names in lines))

    def detections(
        self, place: str, classes: NDArray[Any], confidences: NDArray[Any], attributes: Any = None
    ) -> list[Detection]:
        if not self.objects:
            return []
        if not np.isfinite(confidences).all():
            raise IsvqaError(f"{place}: a confidence is not a number. Extract the photo again.")
        described: Sequence[str | None] = [None] * len(classes)
        if attributes is not None and self.attributes:
            described = _names(place, attributes, self.attributes, "--attributes_vocab")
        labels = _names(place, classes, self.objects, "--objects_vocab")
        return [
            Detection(label, attribute if attribute in _COLOR_ATTRIBUTES else None, sure, attribute)
            for label, attribute, sure in zip(labels, described, confidences.tolist(), strict=True)
        ]


def _names(place: str, numbers: NDArray[Any], names: list[str], flag: str) -> list[str]:
    if not 0 <= numbers.min() <= numbers.max() < len(names):
        raise IsvqaError(
            f"{place}: its classes run from {numbers.min()} to {numbers.max()}, and {flag} has "
            f"{len(names):,} lines. Give the detector's own list."
        )
    return [names[number] for number in numbers]


def region_set(
    place: str,
    features: NDArray[Any],
    pixel_boxes: NDArray[Any],
    size: tuple[float, float],
    detections: Sequence[Detection] = (),
) -> RegionSet:
    """In the store's form: features in float16, and boxes in 0..1."""
    if not np.abs(features).max() <= np.finfo(np.float16).max:
        raise IsvqaError(f"{place}: a feature is not a number, or is over 65,504. Check the file.")
    if not (min(size) > 0 and np.isfinite(pixel_boxes).all()):
        raise IsvqaError(f"{place}: its size or a box is not a usable number. Check the file.")
    boxes = (pixel_boxes / (*size, *size)).clip(0, 1)
    return RegionSet.of_photo(features.astype(np.float16), boxes, detections)
