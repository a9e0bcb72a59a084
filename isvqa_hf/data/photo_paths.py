"""From the names in a data file to photos on disk."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from isvqa_hf.errors import IsvqaError

_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
PHOTO_SUFFIXES = (*_COMMON_SUFFIXES, ".jfif", ".jpe", ".heic", ".heif", ".hif", ".avif")
# These keep their place in a folder, so that they are reported and no later camera moves up.
_UNREAD_SUFFIXES = tuple(
    ".arw .cr2 .cr3 .dng .nef .orf .raf .rw2 .dcm .exr .jp2 .jxl .pgm .ppm .psd .svg .tga".split()
)
_PHOTO_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|II\*\0|MM\0\*|BM.{4}\0{4}|.{8}(WEBP|hei[cx]|mif1|avif)", re.S
)
_LONGEST_PATH = 1024  # Past it, a cell is no path, and is not searched folder by folder.


class CocoName(NamedTuple):
    id: int
    split: str | None  # The names of 2014 and 2015 carry one, and those of 2017 are only digits.


def coco_name(path: str) -> CocoName | None:
    """What a name such as COCO_val2014_000000000042.jpg or 000000000042 says."""
    name = without_suffix(path.replace("\\", "/").rpartition("/")[2])
    found = re.fullmatch(r"(?:COCO_([a-z]+\d{4})_)?(\d{12})", name)
    return CocoName(int(found[2]), found[1]) if found else None


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(PHOTO_SUFFIXES) else name


class PhotoFinder:
    """Remembers what it found, because many questions name the same photos."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = cache(self._path)
        self.photos = cache(self._photos)
        self.folders: dict[str, list[str]] = {}  # Those that were read as sets.
        self._names_in = cache(_names_by_lower_case)
        self._ids_in = cache(self._names_by_id)

    def first_existing(self, names: Sequence[str]) -> str:
        """Else the first name: scoring needs no photos, and training reports what it lacks."""
        paths = [self._absolute(name) for name in names]
        return next(filter(os.path.isfile, paths), paths[0])

    def _absolute(self, name: str) -> str:
        return os.path.abspath(os.path.join(self.root, name.replace("\\", "/")))

    def _photos(self, name: str) -> Sequence[str | None]:
        """A photo, a folder's photos, or several between commas, semicolons or line breaks."""
        path = self.path(name)
        parts = [part.strip() for part in re.split("[,;\n]", name.rstrip(",; "))]
        if parts != [name] and not os.path.exists(path) and all(map(self._is_photo, parts)):
            return [self.path(part) if part else None for part in parts]
        photos = photos_at(path)
        if photos != [path]:
            self.folders[path] = photos
        return photos

    def _is_photo(self, name: str) -> bool:
        return not name or name.lower().endswith(PHOTO_SUFFIXES) or os.path.isfile(self.path(name))

    def _path(self, name: str) -> str:
        path = self._absolute(name)
        return path if len(path) > _LONGEST_PATH else self._with_suffix(self._as_on_disk(path))

    def _with_suffix(self, path: str) -> str:
        """A photo may be named by its id: 42 for 42.png or COCO_val2014_000000000042.jpg."""
        if path.lower().endswith(PHOTO_SUFFIXES) or os.path.exists(path):
            return path
        folder, name = os.path.split(path)
        names = self._ids_in(folder).get(_bare_id(name), [])
        names = [found for found in names if _stem(found) == _lower_case(name)] or names
        if len(names) > 1:
            raise IsvqaError(f"{path} may be {' or '.join(sorted(names))}. Give the whole name.")
        return os.path.join(folder, names[0]) if names else path

    def _names_by_id(self, folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, spellings in self._names_in(folder).items():
            if name.endswith(PHOTO_SUFFIXES):
                for key in {_bare_id(without_suffix(spellings[0])), _stem(name)}:
                    names[key] += spellings
        return names

    def _as_on_disk(self, path: str) -> str:
        """Windows and macOS find IMG_1.JPG as img_1.jpg, so tables typed there may say either."""
        folder, name = os.path.split(path)
        if os.path.exists(path) or not name:
            return path
        folder = self._as_on_disk(folder)
        spellings = self._names_in(folder).get(_lower_case(name), [])
        return os.path.join(folder, spellings[0] if len(spellings) == 1 else name)


def _lower_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _stem(path: str) -> str:
    return _lower_case(os.path.splitext(os.path.basename(path))[0])


def _bare_id(stem: str) -> str:
    coco = coco_name(stem)
    return str(coco.id) if coco else re.sub(r"^0*(?=\d+$)", "", _lower_case(stem))


def _names_by_lower_case(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
        names[_lower_case(name)].append(name)
    return names


def photos_at(path: str) -> list[str]:
    """One photo, or a folder's photos in the order a person would give: 2.jpg before 10.jpg."""
    if not os.path.isdir(path):
        return [path]
    files = [os.path.join(path, name) for name in sorted(os.listdir(path)) if name[0] != "."]
    photos = [file for file in files if file.lower().endswith(_COMMON_SUFFIXES)]
    # IMG_1.HEIC or IMG_1.DNG beside IMG_1.JPG is the same shot, not another camera.
    shots = set(map(_stem, photos))
    for file in sorted(files, key=lambda file: not file.lower().endswith(PHOTO_SUFFIXES)):
        if _stem(file) not in shots and _holds_photo(file):
            photos.append(file)
            shots.add(_stem(file))
    photos.sort(key=lambda file: padded_numbers(file.lower()))
    return photos or [path]  # Reported as missing.


def padded_numbers(name: str) -> str:
    """A key that sorts cam2 before cam10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name)


def _holds_photo(path: str) -> bool:
    if path.lower().endswith(PHOTO_SUFFIXES + _UNREAD_SUFFIXES):
        return True
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return starts_as_photo(file.read(12))


def starts_as_photo(content: bytes) -> bool:
    return bool(_PHOTO_START.match(content))


def folders_with_gaps(folders: Mapping[str, list[str]]) -> Iterator[tuple[str, str]]:
    """Where folders name their cameras alike, each that lacks one before its last, and which."""
    fullest: list[str] = max(folders.values(), key=len, default=[])
    cameras = list(map(_stem, fullest))
    for folder, photos in folders.items():
        own = list(map(_stem, photos))
        if set(own) < set(cameras) and own != cameras[: len(own)]:
            yield folder, next(camera for camera in cameras if camera not in own)
