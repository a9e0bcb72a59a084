"""From the names in a data file to photos on disk."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_LONGEST_PATH = 1024  # Past it, a cell is no path, and is not searched folder by folder.


class PhotoFinder:
    """Remembers what it found, because many questions name the same photos."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = cache(self._path)
        self.photos = cache(lambda name: photos_at(self.path(name)))
        self._names_in = cache(_names_by_lower_case)

    def first_existing(self, names: Sequence[str]) -> str:
        """Else the first name: scoring needs no photos, and training reports what it lacks."""
        paths = [self._absolute(name) for name in names]
        return next(filter(os.path.isfile, paths), paths[0])

    def _absolute(self, name: str) -> str:
        return os.path.abspath(os.path.join(self.root, name.replace("\\", "/")))

    def _path(self, name: str) -> str:
        path = self._absolute(name)
        return path if len(path) > _LONGEST_PATH else self._as_on_disk(path)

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


def _names_by_lower_case(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
        names[_lower_case(name)].append(name)
    return names


def photos_at(path: str) -> list[str]:
    """One photo, or a folder's photos in the order a person would give: 2.jpg before 10.jpg."""
    if not os.path.isdir(path):
        return [path]
    names = [
        name
        for name in sorted(os.listdir(path))
        if name.lower().endswith(PHOTO_SUFFIXES) and not name.startswith(".")
    ]
    names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(24), name.lower()))
    return [os.path.join(path, name) for name in names] or [path]  # Reported as missing.
