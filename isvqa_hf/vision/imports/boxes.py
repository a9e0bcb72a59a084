"""Any detector's boxes as regions, whose features are the class and the confidence."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.data.photos import open_photo
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_BOX_CLASSES
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.vision.colors import color_name, middle_of
from isvqa_hf.vision.imports.base import ImportedPhoto

SOURCE_PREFIX = "boxes-"
_SIDE_FOR_COLORS = 480
_SLACK = 0.1  # Detectors let a box reach a little past the edge.


class Box(NamedTuple):
    label: str
    corners: tuple[float, ...]  # x1, y1, x2, y2 in 0..1
    confidence: float


class BoxedPhoto(NamedTuple):
    name: str
    place: str  # For messages.
    boxes: list[Box]
    path: Path | None = None  # Of the photo, if the user gave photos.


def checked_box(place: str, label: str, corners: Sequence[float], confidence: float) -> Box:
    x1, y1, x2, y2 = corners
    if not (-_SLACK <= x1 <= x2 <= 1 + _SLACK and -_SLACK <= y1 <= y2 <= 1 + _SLACK):
        raise IsvqaError(
            f"{place}: the box does not lie within its photo. COCO's boxes are left, top, width "
            "and height in pixels; YOLO's are centre, width and height from 0 to 1."
        )
    if not 0 <= confidence <= 1:
        raise IsvqaError(f"{place}: the confidence is {confidence:g}. Give one from 0 to 1.")
    return Box(label, tuple(corners), confidence)


@dataclass(frozen=True)
class BoxSet:
    classes: list[str]
    photos: list[BoxedPhoto]

    def __post_init__(self) -> None:
        if len(self.classes) > MAX_BOX_CLASSES:
            raise IsvqaError(
                f"The boxes have {len(self.classes):,} classes and the limit is "
                f"{MAX_BOX_CLASSES:,}. Check the list of classes."
            )

    @property
    def source(self) -> str:
        """Equal for imports whose features mean the same, in whatever order they list classes."""
        meaning = sorted(set(self.classes)), any(photo.path for photo in self.photos)
        return SOURCE_PREFIX + hashlib.sha256(json.dumps(meaning).encode()).hexdigest()[:10]

    def regions(self) -> Iterator[ImportedPhoto]:
        columns = {name: column for column, name in enumerate(sorted(set(self.classes)))}
        for photo in tqdm(self.photos, desc="Importing boxes", unit="photo", delay=1):
            yield ImportedPhoto(photo.name, photo.place, _regions(photo, columns))


def _regions(photo: BoxedPhoto, columns: dict[str, int]) -> RegionSet:
    """The surest come first. A photo without boxes gets one blank region, to keep its place."""
    boxes = sorted(photo.boxes, key=lambda box: (-box.confidence, box.corners, box.label))
    features = np.zeros((len(boxes) or 1, len(columns) + 1 + 3 * bool(photo.path)), np.float16)
    if not boxes:
        return RegionSet.of_photo(features, np.array([[0, 0, 1, 1]]), [None])
    pixels = photo.path and open_photo(photo.path, photo.place, needed_side=_SIDE_FOR_COLORS)
    corners, detections = np.array([box.corners for box in boxes]).clip(0, 1), []
    for row, box, inside in zip(features, boxes, corners.tolist(), strict=True):
        row[[columns[box.label], len(columns)]] = 1, box.confidence
        color = None
        if isinstance(pixels, Image.Image):
            patch = middle_of(pixels, inside)
            row[-3:], color = np.asarray(patch).mean((0, 1)) / 255 - 0.5, color_name(patch)
        detections.append(Detection(box.label, color, box.confidence))
    return RegionSet.of_photo(features, corners, detections)
