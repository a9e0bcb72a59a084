"""COCO's JSON: annotations, or a detector's results beside the file that names the images."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import read_json
from isvqa_hf.vision.imports.boxes import BoxedPhoto, BoxSet, checked_box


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
        for number, row in enumerate(rows, start=1):
            with _reading(place := f"{file}, box {number}"):
                key, category = str(row["image_id"]), str(row["category_id"])
                if key not in photos or category not in names:
                    lacking = "category_id" if key in photos else "image_id"
                    raise IsvqaError(f"{place}: {path} does not list its {lacking}. Add it there.")
                (x, y, w, h), (width, height) = map(float, row["bbox"]), sizes[key]
                corners = x / width, y / height, (x + w) / width, (y + h) / height
                if not row.get("iscrowd"):  # One box around many objects cannot be counted.
                    box = checked_box(place, names[category], corners, float(row.get("score", 1)))
                    photos[key].boxes.append(box)
    return BoxSet(list(names.values()), list(photos.values()))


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
