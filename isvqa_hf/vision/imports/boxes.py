"""Any detector's boxes as regions, from COCO's JSON or YOLO's text files."""

import hashlib
import json
import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.data.image_sets import name_key
from isvqa_hf.data.photo_paths import PHOTO_SUFFIXES
from isvqa_hf.data.photos import open_photo
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_BOX_CLASSES
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.utils.files import read_json, read_text
from isvqa_hf.vision.imports.base import ImportedPhoto
from isvqa_hf.vision.naming import color_name, middle_of

logger = logging.getLogger(__name__)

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


def read_coco(paths: Sequence[Path], image_root: Path | None) -> BoxSet:
    """Where results are given, they stand in for the annotations."""
    documents = {path: read_json(path) for path in paths}
    results = {path: found for path, found in documents.items() if isinstance(found, list)}
    described = {path: found for path, found in documents.items() if path not in results}
    if results and len(described) != 1:
        raise IsvqaError(
            f"{next(iter(results))} is a list of results, which names no images or categories. "
            "Give it to --boxes together with the one COCO file that does."
        )
    parts = [_read(path, document, results, image_root) for path, document in described.items()]
    return BoxSet(
        [name for part in parts for name in part.classes],
        [photo for part in parts for photo in part.photos],
    )


def _read(path: Path, document: Any, results: dict[Path, Any], root: Path | None) -> BoxSet:
    photos, sizes = {}, {}
    with _reading(str(path)):
        names = {str(kind["id"]): str(kind["name"]).strip() for kind in document["categories"]}
        images = list(document["images"])
        lists = results or {path: list(document["annotations"])}
    for number, image in enumerate(images, start=1):
        with _reading(place := f"{path}, image {number}"):
            name, key = image["file_name"].replace("\\", "/"), str(image["id"])
            if key in photos:
                raise IsvqaError(f"{place}: its id is that of an earlier image. Give each its own.")
            photos[key] = BoxedPhoto(name, place, [], root and root / name)
            sizes[key] = float(image["width"]), float(image["height"])
    for file, rows in lists.items():
        with _reading(str(file)):
            crowds = _crowds(rows)
        if crowds:
            logger.warning(
                "%s: crowds were left out, since one box around many objects cannot be counted: "
                "%s of its %s boxes.",
                file,
                f"{len(crowds):,}",
                f"{len(rows):,}",
            )
        for number, row in enumerate(rows, start=1):
            with _reading(place := f"{file}, box {number}"):
                key, category = str(row["image_id"]), str(row["category_id"])
                if key not in photos or category not in names:
                    lacking = "category_id" if key in photos else "image_id"
                    raise IsvqaError(f"{place}: {path} does not list its {lacking}. Add it there.")
                (x, y, w, h), (width, height) = map(float, row["bbox"]), sizes[key]
                corners = x / width, y / height, (x + w) / width, (y + h) / height
                if number not in crowds:
                    box = checked_box(place, names[category], corners, float(row.get("score", 1)))
                    photos[key].boxes.append(box)
    return BoxSet(list(names.values()), list(photos.values()))


def _crowds(rows: list[Any]) -> set[int]:
    """Their numbers, from 1. COCO keeps pixel masks for crowds, so tools such as CVAT set `iscrowd`
    on every mask. A true crowd is what was left once some of its class had boxes of their own."""

    def place(row: Any) -> tuple[str, str]:
        return str(row.get("image_id")), str(row.get("category_id"))

    records = {number: row for number, row in enumerate(rows, start=1) if isinstance(row, dict)}
    marked = {number: row for number, row in records.items() if row.get("iscrowd")}
    masks = {n: row for n, row in marked.items() if isinstance(row.get("segmentation"), dict)}
    with_boxes = {place(row) for number, row in records.items() if number not in marked}
    like_crowds = sum(place(row) in with_boxes for row in masks.values())
    # CVAT writes this field, also where masks and polygons are mixed.
    from_cvat = all("attributes" in row for row in masks.values())
    are_objects = from_cvat or 2 * like_crowds < len(masks)
    return marked.keys() - masks.keys() if are_objects else set(marked)


@contextmanager
def _reading(place: str) -> Iterator[None]:
    try:
        yield
    except IsvqaError:
        raise
    except KeyError as error:
        raise IsvqaError(f"{place}: there is no {error} field, which COCO has. Add it.") from error
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise IsvqaError(f"{place}: it is not in COCO's format ({error}). Mend it.") from error


_CLASS_FILE = "classes.txt"
_FEWEST_POSES = 10  # Fewer polygons may have the shape of poses by chance.


class _Line(NamedTuple):
    place: str
    label: str
    values: list[float]  # All that follows the class.


def read_yolo(paths: Sequence[Path], class_file: Path | None, image_root: Path | None) -> BoxSet:
    """A detector writes no file where it finds nothing, so such photos come from `image_root`."""
    roots = [path if path.is_dir() else path.parent for path in paths]
    class_file = class_file or roots[0] / _CLASS_FILE
    classes, pose_values = _classes_and_pose(class_file)
    photos: list[tuple[BoxedPhoto, list[_Line]]] = []
    unmatched = _photos_by_name(image_root) if image_root else {}
    for path, root in zip(paths, roots, strict=True):
        found = sorted(path.rglob("[!.]*.[tT][xX][tT]")) if path.is_dir() else [path]
        files = [f for f in found if f.name.lower() != _CLASS_FILE and not f.samefile(class_file)]
        if not files:
            raise IsvqaError(f"{path}: there is no .txt file of boxes. Check the path.")
        for file in tqdm(files, desc="Reading boxes", unit="file", delay=1):
            name = file.relative_to(root).with_suffix("").as_posix()
            photo = unmatched.pop(name_key(name), None)
            if image_root and photo is None:
                raise IsvqaError(
                    f"{file}: {image_root} has no photo called {name}. Give --image_root the "
                    "folder that is laid out as the folder of boxes is."
                )
            photos.append((BoxedPhoto(name, str(file), [], photo), list(_lines(file, classes))))
    lines = [line.values for _, own in photos for line in own]
    _drop_track_ids(lines, pose_values)
    pose_values = pose_values or _pose_values(lines)
    boxed = [
        photo._replace(boxes=[_box(line, pose_values) for line in own]) for photo, own in photos
    ]
    boxed += [BoxedPhoto(name, str(path), [], path) for name, path in unmatched.items()]
    return BoxSet(classes, boxed)


def _photos_by_name(root: Path) -> dict[str, Path]:
    found = (path for path in sorted(root.rglob("[!.]*")) if path.suffix.lower() in PHOTO_SUFFIXES)
    return {name_key(path.relative_to(root).as_posix()): path for path in found}


def _classes_and_pose(path: Path) -> tuple[list[str], int]:
    """The class names, and how many values a line has for keypoints, if the file says so."""
    if not path.exists():
        raise IsvqaError(
            f"{path} does not exist, and YOLO's files hold only class numbers. Give "
            "--objects_vocab a file with one name on each line, or the detector's data.yaml."
        )
    if path.suffix.lower() not in (".yaml", ".yml"):
        return [line.strip() for line in read_text(path).strip().splitlines()], 0
    try:
        content = yaml.load(read_text(path), Loader=yaml.BaseLoader)
        names, (points, size) = content["names"], content.get("kpt_shape") or (0, 0)
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        return [name.strip() for name in names.copy()], int(points) * int(size)
    except IsvqaError:
        raise
    except (
        yaml.YAMLError,
        RecursionError,
        LookupError,
        TypeError,
        AttributeError,
        ValueError,
    ) as error:
        raise IsvqaError(
            f"{path}: its `names` are not a list of the classes from 0 on, or its "
            "`kpt_shape` is not two numbers. Mend that."
        ) from error


def _lines(file: Path, classes: list[str]) -> Iterator[_Line]:
    for number, line in enumerate(read_text(file, may_be_empty=True).splitlines(), start=1):
        place = f"{file}, line {number}"
        if not line.strip():
            continue
        try:
            kind, *values = map(float, line.split())
        except ValueError as error:
            raise _no_box(place) from error
        if len(values) < 4 or not all(map(math.isfinite, values)):
            raise _no_box(place)
        if kind not in range(len(classes)):
            raise IsvqaError(
                f"{place}: its class is {kind:g}, and {len(classes)} classes are named, from 0 on. "
                "Give --objects_vocab the detector's own list."
            )
        yield _Line(place, classes[int(kind)], values)


def _drop_track_ids(lines: list[list[float]], pose_values: int) -> None:
    """A tracker ends a line with a whole number from 1. Only the whole import shows that, since 1
    may be a confidence or a corner, and a tracker gives no id to what it is not yet sure of."""
    ended = [v for v in lines if len(v) > 4 + pose_values and v[-1] >= 1 and v[-1].is_integer()]
    has_flags = not pose_values and _pose_values(lines) + 4 == len(next(iter(lines), ()))
    is_one_track = len(ended) == len(lines) and all(len(v) <= 6 for v in lines)
    is_tracked = is_one_track or any(v[-1] > 1 for v in ended)
    if is_tracked and 2 * len(ended) > len(lines) and not has_flags:
        for values in ended:
            values.pop()


def _pose_values(lines: list[list[float]]) -> int:
    """How many values are keypoints. Unlike polygons, poses are of one length and lie in a box."""
    if len({len(values) for values in lines}) != 1 or len(lines[0]) < 7:
        return 0
    table = np.array(lines)
    for size, after in product((3, 2), (0, 1)):
        if (count := table.shape[1] - 4 - after) % size or count < size:
            continue
        points = table[:, 4 : 4 + count].reshape(len(table), -1, size)
        is_hidden = (points[..., :2] == 0).all(-1)
        is_inside = (abs(points[..., :2] - table[:, None, :2]) <= 0.6 * table[:, None, 2:4]).all(-1)
        has_flags = size == 3 and count > size and np.isin(points[..., 2], (0, 1, 2)).all()
        is_long = len(table) >= _FEWEST_POSES and table.shape[1] > 10  # Than a rotated box.
        if has_flags or (is_long and (is_hidden | is_inside).mean() >= 0.9):
            return count
    return 0


def _box(line: _Line, pose_values: int) -> Box:
    """A box, a pose or a polygon's corners, and then perhaps a confidence."""
    values = line.values
    if pose_values or len(values) < 6:
        (x, y, width, height), rest = values[:4], values[4 + pose_values :]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        end = len(values) // 2 * 2
        xs, ys, rest = values[0:end:2], values[1:end:2], values[end:]
        corners = min(xs), min(ys), max(xs), max(ys)
    if len(rest) > 1:
        raise _no_box(line.place)
    return checked_box(line.place, line.label, corners, rest[0] if rest else 1.0)


def _no_box(place: str) -> IsvqaError:
    return IsvqaError(
        f"{place}: it is not a YOLO box. Write the class number, then the centre's x and y, the "
        "width and the height, or a polygon's corners, and perhaps the confidence, with spaces "
        "between them."
    )
