"""From the names in a data file to photos on disk."""

import os
import re
import unicodedata
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from PIL import Image, ImageSequence

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_IMAGES_PER_SET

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
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\w+://")
_LABEL_STUDIO = re.compile(r"(?:\w+://[^/]+)?/data/(?:upload/|local-files/\?d=)")
_ATTACHMENT_DEPTH = 4  # KoboToolbox's archive has user/attachments/form/submission.
_NO_PAGE = 0b101  # In a TIFF's tag 254, the bits of a thumbnail and of a mask.
_MOST_FRAMES = 1000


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

    def __init__(self, root: Path, is_named: bool = False) -> None:
        """`is_named` says that the user chose `root`, so that moved photos are sought in it."""
        self.root, self._is_named = root, is_named
        self.within = cache(self._within)
        self._moved_from: dict[str, str] = {}
        self.path = cache(self._path)
        self.photos = cache(self._photos)
        self.folders: dict[str, list[str]] = {}  # Those that were read as sets.
        self._names_in = cache(_names_by_loose_name)
        self._ids_in = cache(self._names_by_id)

    def first_existing(self, names: Sequence[str]) -> str:
        """Else the first name: scoring needs no photos, and training reports what it lacks."""
        paths = [self._absolute(name) for name in names]
        return next(filter(os.path.isfile, paths), paths[0])

    def _within(self, folder: str | None) -> "PhotoFinder":
        """A finder for the folder of that name, if there is one a few levels below the root."""
        found = folder and self._subfolders.get(folder)
        return PhotoFinder(found) if found else self

    @cached_property
    def _subfolders(self) -> dict[str, Path]:
        depths = range(_ATTACHMENT_DEPTH, 0, -1)
        return {path.name: path for depth in depths for path in self.root.glob("*/" * depth)}

    def _absolute(self, name: str) -> str:
        return os.path.abspath(os.path.join(self.root, name.replace("\\", "/")))

    def _photos(self, name: str) -> Sequence[str | None]:
        """A photo, a folder's photos, or several between commas, semicolons or line breaks."""
        path = self.path(name)
        parts = [part.strip() for part in re.split("[,;\n]", name.rstrip(",; "))]
        if parts != [name] and not os.path.exists(path) and all(map(self._is_photo, parts)):
            return with_pages(self.path(part) if part else None for part in parts)
        photos = photos_at(path)
        if photos != [path]:
            self.folders[path] = photos
        return with_pages(photos)

    def _is_photo(self, name: str) -> bool:
        return not name or name.lower().endswith(PHOTO_SUFFIXES) or os.path.isfile(self.path(name))

    def _path(self, name: str) -> str:
        file, page = file_and_page(name)
        if page:
            return f"{self.path(file)}#page={page}"
        if len(path := self._absolute(name)) > _LONGEST_PATH:
            return path
        path = self._with_suffix(self._as_on_disk(path))
        return path if os.path.exists(path) else self._moved(name.replace("\\", "/")) or path

    def _moved(self, name: str) -> str | None:
        """A path from another machine or a server means the longest ending that the root has."""
        is_served = _LABEL_STUDIO.match(name)
        if not (is_served or (self._is_named and _ABSOLUTE.match(name))):
            return None
        parts = re.split(r"/|\?d=", unquote(name) if is_served or "://" in name else name)
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)) if parts[start])
        paths = (self._as_on_disk(self._absolute(ending)) for ending in endings)
        path = next(filter(os.path.exists, paths), None)
        if path and (other := self._moved_from.setdefault(path, name)) != name:
            raise IsvqaError(
                f"{name} and {other} would both be {path}. Give --image_root a folder whose "
                "subfolders tell them apart."
            )
        return path

    def _with_suffix(self, path: str) -> str:
        """A photo may be named by its id: 42 for 42.png or COCO_val2014_000000000042.jpg."""
        if path.lower().endswith(PHOTO_SUFFIXES) or os.path.exists(path):
            return path
        folder, name = os.path.split(path)
        names = self._ids_in(folder).get(_bare_id(name), [])
        names = [found for found in names if photo_name(found) == _lower_case(name)] or names
        if len(names) > 1:
            raise IsvqaError(f"{path} may be {' or '.join(sorted(names))}. Give the whole name.")
        return os.path.join(folder, names[0]) if names else path

    def _names_by_id(self, folder: str) -> dict[str, list[str]]:
        names: dict[str, list[str]] = defaultdict(list)
        for name, spellings in self._names_in(folder).items():
            if name.endswith(PHOTO_SUFFIXES):
                for key in {_bare_id(without_suffix(spellings[0])), photo_name(name)}:
                    names[key] += spellings
        return names

    def _as_on_disk(self, path: str) -> str:
        """Windows and macOS find IMG_1.JPG as img_1.jpg, so tables typed there may say either.

        Tables also lose the spaces around a name, and servers put underscores for those inside.
        """
        folder, name = os.path.split(path)
        if os.path.exists(path) or not name:
            return path
        folder = self._as_on_disk(folder)
        spellings = self._names_in(folder).get(_loosely(name), [])
        return os.path.join(folder, spellings[0] if len(spellings) == 1 else name)


def _lower_case(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _loosely(name: str) -> str:
    return _lower_case(name).strip().replace(" ", "_")


def _bare_id(stem: str) -> str:
    coco = coco_name(stem)
    return str(coco.id) if coco else re.sub(r"^0*(?=\d+$)", "", _lower_case(stem))


def _names_by_loose_name(folder: str) -> dict[str, list[str]]:
    names = defaultdict(list)
    for name in os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else ():
        names[_loosely(name)].append(name)
    return names


def photos_at(path: str) -> list[str]:
    """One photo, or a folder's photos in the order a person would give: 2.jpg before 10.jpg."""
    if not os.path.isdir(path):
        return [path]
    files = [os.path.join(path, name) for name in sorted(os.listdir(path)) if name[0] != "."]
    photos = [file for file in files if file.lower().endswith(_COMMON_SUFFIXES)]
    # IMG_1.HEIC or IMG_1.DNG beside IMG_1.JPG is the same shot, not another camera.
    shots = set(map(photo_name, photos))
    for file in sorted(files, key=lambda file: not file.lower().endswith(PHOTO_SUFFIXES)):
        if photo_name(file) not in shots and _holds_photo(file):
            photos.append(file)
            shots.add(photo_name(file))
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


def photo_name(path: str) -> str:
    """Without its folder and suffix, in lower case."""
    return _lower_case(os.path.splitext(os.path.basename(path))[0])


def in_camera_places(sets: Mapping[str, Mapping[str, str]]) -> dict[str, tuple[str | None, ...]]:
    """Each set's photos, given by their cameras' names. Where sets name their cameras alike, one
    that lacks a camera leaves its place empty, and a stray photo comes after the cameras."""
    named = {key: {_lower_case(n): photo for n, photo in own.items()} for key, own in sets.items()}
    uses = Counter(name for own in named.values() for name in own)
    usual = {name for name, count in uses.items() if count > max(len(sets) / 2, 1)}
    # Rarer names are cameras too if one set has them all, and if they recur or are numbered alike.
    forms = {re.sub(r"\d+", "", name) for name in usual}
    rarer = [
        {n for n in own if uses[n] >= min(2, len(sets) / 2) or re.sub(r"\d+", "", n) in forms}
        for own in named.values()
        if usual and usual <= own.keys()
    ]
    fullest = max([usual, *rarer], key=len)
    cameras = sorted(fullest, key=padded_numbers)
    placed = {}
    for key, own in named.items():
        photos = [*map(own.get, cameras), *(own[name] for name in own if name not in cameras)]
        is_alike = 2 * len(own.keys() & cameras) > len(own) == len(sets[key])
        while photos and not photos[-1]:
            photos.pop()
        fits = is_alike and len(photos) <= MAX_IMAGES_PER_SET
        placed[key] = tuple(photos if fits else sets[key].values())
    return placed


def with_pages(paths: Iterable[str | None]) -> tuple[str | None, ...]:
    """A TIFF of several pages gives a photo for each, named as in `scan.tif#page=2`."""
    return tuple(page for path in paths for page in (_pages_of(path) if path else [None]))


def _pages_of(path: str) -> list[str]:
    name = path.lower()
    may_be_tiff = name.endswith((".tif", ".tiff")) or not name.endswith(PHOTO_SUFFIXES)
    numbers = page_numbers(path) if may_be_tiff and os.path.isfile(path) else []
    return [f"{path}#page={number}" for number in numbers] if len(numbers) > 1 else [path]


def page_numbers(file: str | BinaryIO) -> list[int]:
    """From 1, and at most one more than a set may have. None of any file that is no whole TIFF."""
    numbers: list[int] = []
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=["TIFF"]) as image:
            frames = islice(ImageSequence.Iterator(image), _MOST_FRAMES)
            pages = (f.tell() + 1 for f in frames if not f.getexif().get(254, 0) & _NO_PAGE)
            numbers.extend(islice(pages, MAX_IMAGES_PER_SET + 1))
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, Image.DecompressionBombError):
        # Opening the page that failed gives the message.
        return [*numbers, numbers[-1] + 1] if numbers else []
    return numbers


def file_and_page(path: str) -> tuple[str, int | None]:
    """The file that holds a photo, and its page if the name gives one."""
    found = "#page=" in path and re.fullmatch(r"(.*)#page=([1-9]\d{0,3})", path, re.S)
    return (found[1], int(found[2])) if found else (path, None)
