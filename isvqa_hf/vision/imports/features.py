"""Other tools' region features: bottom-up attention's TSV files, and MMF's and Pythia's arrays."""

import base64
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isvqa_hf.data.photo_paths import PHOTO_SUFFIXES
from isvqa_hf.data.photos import stored_size
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_FEATURE_BYTES
from isvqa_hf.records import Detection
from isvqa_hf.vision.imports.base import ImportedPhoto, Vocabularies, region_set
from isvqa_hf.vision.imports.safe_npy import read_npy


class PhotoSizes:
    def __init__(self, root: Path | None) -> None:
        self.root = root

    def before_resizing(
        self, place: str, name: str, width: float, height: float
    ) -> tuple[int, int]:
        """The size of the photo called `name`, which a detector saw at `width` by `height`."""
        if self.root is None:
            raise IsvqaError(
                f"{place}: extract_features_frcnn.py saves boxes in the photo's own pixels, but "
                "not the photo's size. Name the photos' folder with --image_root."
            )
        sizes = set(map(stored_size, self._by_name.get(name.rpartition("/")[2], [])))
        # Each side was rounded to a whole pixel when the photo was resized.
        fitting = [(w, h) for w, h in sizes if abs(w * height - h * width) <= w + h]
        if len(fitting) != 1:
            found = "photos of several sizes" if fitting else "no photo"
            raise IsvqaError(
                f"{place}: {self.root} has {found} of this name and shape. Give --image_root "
                "the folder that the features were extracted from."
            )
        return fitting[0]

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        """MMF names a photo's features by what comes before the first dot."""
        photos = defaultdict(list)
        for path in self.root.rglob("*") if self.root else ():
            if path.suffix.lower() in PHOTO_SUFFIXES:
                photos[path.name.partition(".")[0]].append(path)
        return photos


# By the number of columns. Width and height swap places between the two.
_LAYOUTS = {
    6: "id width height count boxes features".split(),
    10: "id height width objects confidences attributes _ count boxes features".split(),
}
_CUT_SHORT = "If the file was cut short, copy or download it again."


def read_bottom_up(
    path: Path, vocabularies: Vocabularies, advance: Callable[[int], object]
) -> Iterator[ImportedPhoto]:
    """A line at a time. `advance` hears how many bytes each took."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_FEATURE_BYTES), b""), start=1):
            advance(len(line))
            if len(line) == MAX_FEATURE_BYTES:
                raise IsvqaError(
                    f"{path}, line {number}: over {MAX_FEATURE_BYTES:,} bytes. Check the file."
                )
            cells = line.strip().split(b"\t")
            name = cells[0][:300].decode("utf-8-sig", errors="replace")
            if line.strip() and name not in ("image_id", "img_id"):
                yield _photo(name, f"{path}, line {number}, image {name[:60]}", cells, vocabularies)


def _photo(name: str, place: str, cells: list[bytes], vocabularies: Vocabularies) -> ImportedPhoto:
    if len(cells) not in _LAYOUTS:
        raise IsvqaError(f"{place}: there are {len(cells)} columns, not 6 or 10. {_CUT_SHORT}")
    row = dict(zip(_LAYOUTS[len(cells)], cells, strict=True))
    try:
        width, height, count = (int(row[column]) for column in ("width", "height", "count"))
    except ValueError as error:
        raise IsvqaError(
            f"{place}: its size or box count is no whole number. Check the file."
        ) from error

    def array(column: str, dtype: str, *shape: int) -> NDArray[Any]:
        try:
            values = np.frombuffer(base64.b64decode(row[column], validate=True), dtype)
            if count > 0 and values.size:
                return values.reshape(count, *shape)
        except ValueError:
            pass
        raise IsvqaError(f"{place}: its {column} do not fit its {count} boxes. {_CUT_SHORT}")

    detections = []
    if "objects" in row:
        detections = vocabularies.detections(
            place, array("objects", "<i8"), array("confidences", "<f4"), array("attributes", "<i8")
        )
    features, boxes = array("features", "<f4", -1), array("boxes", "<f4", 4)
    regions = region_set(place, features, boxes, (width, height), detections)
    return ImportedPhoto(
        name, place, regions, has_unnamed_labels="objects" in row and not detections
    )


INFO_ENDING = "_info.npy"


def is_companion(path: Path) -> bool:
    """Whether it accompanies a photo's features. `--visualize` writes `<photo>_full.npy`."""
    if path.name.endswith("_full.npy"):
        photo = path.name.removesuffix("_full.npy")
        has_own_info = path.with_name(path.stem + INFO_ENDING).exists()
        return not has_own_info and path.with_name(photo + INFO_ENDING).exists()
    return path.name.endswith(INFO_ENDING)


def read_mmf(path: Path, name: str, vocabularies: Vocabularies, sizes: PhotoSizes) -> ImportedPhoto:
    place, content = str(path), read_npy(path)
    info_file = path.with_name(path.stem + INFO_ENDING)
    info = content if isinstance(content, dict) else {}
    if info_file.exists() and isinstance(beside := read_npy(info_file), dict):
        info = info | beside
    try:
        features = np.asarray(content["features"] if isinstance(content, dict) else content, "f4")
        count = int(info.get("num_boxes", len(features)))  # Rows past it are padding.
        if is_frcnn := _is_frcnn(info):  # Its num_boxes is how many were asked for, not found.
            count = len(info["bbox"])
        if features.ndim != 2 or not features.size or not 0 < count <= len(features):
            raise ValueError(f"{count} boxes, and features of shape {list(features.shape)}")
        boxes, size = np.tile([0, 0, 1, 1], (count, 1)), (1.0, 1.0)
        if "bbox" in info:
            boxes = np.asarray(info["bbox"], "f4")[:count].reshape(count, 4)
            size = float(info["image_width"]), float(info["image_height"])
        if is_frcnn:
            size = sizes.before_resizing(place, name, *size)
        detections = _detections(place, info, count, vocabularies)
    except IsvqaError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise IsvqaError(
            f"{place}: not one photo's MMF features ({cause}). Check the file."
        ) from error
    regions = region_set(place, features[:count], boxes, size, detections)
    return ImportedPhoto(name, place, regions, "bbox" in info, "objects" in info and not detections)


def _is_frcnn(info: dict[str, Any]) -> bool:
    """`extract_features_frcnn.py` keeps one probability a box, and MMF's others one a class."""
    return np.ndim(info.get("cls_prob", 0)) == 1


def _detections(
    place: str, info: dict[str, Any], count: int, vocabularies: Vocabularies
) -> list[Detection]:
    """From `cls_prob`. Whether `objects` counts the background depends on MMF's version."""
    classes = len(vocabularies.objects)
    if "cls_prob" not in info or not classes:
        return []
    if _is_frcnn(info):  # Here `objects` numbers the vocabulary's lines from 0.
        objects = np.asarray(info["objects"], "i8").reshape(count)
        return vocabularies.detections(
            place, objects, np.asarray(info["cls_prob"], "f4").reshape(count)
        )
    scores = np.asarray(info["cls_prob"], "f4")[:count].reshape(count, -1)
    if scores.shape[1] not in (classes, classes + 1):
        raise IsvqaError(
            f"{place}: it scores {scores.shape[1]:,} classes, and --objects_vocab has {classes:,} "
            "lines. Give the detector's own list."
        )
    scores = scores[:, -classes:]  # The background, if it is there, comes first.
    return vocabularies.detections(place, scores.argmax(1), scores.max(1))
