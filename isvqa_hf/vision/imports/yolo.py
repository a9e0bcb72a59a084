"""YOLO's text files: one for each photo, with a line for each box."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml
from tqdm.auto import tqdm

from isvqa_hf.data.feature_keys import name_key
from isvqa_hf.data.photo_paths import PHOTO_SUFFIXES
from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import read_text
from isvqa_hf.vision.imports.boxes import Box, BoxedPhoto, BoxSet, checked_box

_CLASS_FILE = "classes.txt"


def read_yolo(paths: Sequence[Path], class_file: Path | None, image_root: Path | None) -> BoxSet:
    """A detector writes no file where it finds nothing, so such photos come from `image_root`."""
    roots = [path if path.is_dir() else path.parent for path in paths]
    class_file = class_file or roots[0] / _CLASS_FILE
    classes, photos = _class_names(class_file), []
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
            photos.append(BoxedPhoto(name, str(file), list(_boxes(file, classes)), photo))
    photos += [BoxedPhoto(name, str(path), [], path) for name, path in unmatched.items()]
    return BoxSet(classes, photos)


def _photos_by_name(root: Path) -> dict[str, Path]:
    found = (path for path in sorted(root.rglob("[!.]*")) if path.suffix.lower() in PHOTO_SUFFIXES)
    return {name_key(path.relative_to(root).as_posix()): path for path in found}


def _class_names(path: Path) -> list[str]:
    if not path.exists():
        raise IsvqaError(
            f"{path} does not exist, and YOLO's files hold only class numbers. Give "
            "--objects_vocab a file with one name on each line, or the detector's data.yaml."
        )
    if path.suffix.lower() not in (".yaml", ".yml"):
        return [line.strip() for line in read_text(path).strip().splitlines()]
    try:
        names = yaml.load(read_text(path), Loader=yaml.BaseLoader)["names"]
        if isinstance(names, dict):
            names = [names[str(number)] for number in range(len(names))]
        return [name.strip() for name in names.copy()]
    except (yaml.YAMLError, RecursionError, LookupError, TypeError, AttributeError) as error:
        raise IsvqaError(
            f"{path}: its `names` are not a list of the classes from 0 on. Mend that."
        ) from error


def _boxes(file: Path, classes: list[str]) -> Iterator[Box]:
    for number, line in enumerate(read_text(file, may_be_empty=True).splitlines(), start=1):
        place = f"{file}, line {number}"
        if not line.strip():
            continue
        try:
            kind, x, y, width, height, *rest = map(float, line.split())
            [confidence] = rest or [1.0]
        except ValueError as error:
            raise IsvqaError(
                f"{place}: it is not a YOLO box. Write the class number, the centre's x and y, "
                "the width, the height and perhaps the confidence, with spaces between them."
            ) from error
        if kind not in range(len(classes)):
            raise IsvqaError(
                f"{place}: its class is {kind:g}, and {len(classes)} classes are named, from 0 on. "
                "Give --objects_vocab the detector's own list."
            )
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        yield checked_box(place, classes[int(kind)], corners, confidence)
