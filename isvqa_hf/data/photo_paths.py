"""From the names in a data file to photos on disk."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")


def photo_path(image_root: Path, name: str) -> str:
    return os.path.abspath(os.path.join(image_root, name.replace("\\", "/")))


def first_existing(image_root: Path, names: Sequence[str]) -> str:
    """Falls back on the first name: scoring needs no photos, and training reports what it lacks."""
    paths = [photo_path(image_root, name) for name in names]
    return next(filter(os.path.isfile, paths), paths[0])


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
