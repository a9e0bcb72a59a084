"""The image sets in a folder of photos: by its subfolders, or by a pattern in the names."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from isvqa_hf.data.photo_paths import (
    in_camera_places,
    padded_numbers,
    photo_name,
    photos_at,
    with_pages,
    without_suffix,
)
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.limits import MAX_IMAGES_PER_SET
from isvqa_hf.records import Example

_FIELDS = ("set", "group", "camera")
_MAX_BLANKS = 6  # Matching a name takes time that grows with their number.
# Thumbnails, snapshots and deleted files, of macOS, Windows, Synology, QNAP and NetApp.
_SYSTEM_FOLDER = re.compile(
    r"\..*|__MACOSX|\$RECYCLE\.BIN|System Volume Information|lost\+found"
    r"|@(eaDir|tmp|sharebin|Recycle|Recently-Snapshot|Transcode)|[#~](recycle|snapshot)",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class PhotoSet:
    name: str  # Its place below the folder, such as "monday/pump_7".
    photos: tuple[str | None, ...]  # None where it lacks a camera that the other sets have.
    paths: tuple[str | None, ...]  # How a table names it: by its subfolder, or by its photos.
    group: str | None = None
    problem: str | None = None  # Why it cannot be asked about. Its photos were not opened.


@dataclass(frozen=True)
class PhotoFolder:
    path: Path
    sets: dict[str, PhotoSet]  # By name, in the order that a person would give.

    @classmethod
    def read(cls, folder: Path, name_pattern: str | None = None) -> Self:
        folder = Path(os.path.abspath(folder.expanduser()))
        if not folder.is_dir():
            raise IsvqaError(f"{folder}: there is no such folder. Check --photos.")
        pattern = _NamePattern(name_pattern) if name_pattern else None
        closed: list[OSError] = []
        if not (photos := dict(_photos_by_folder(folder, closed.append))) and not closed:
            raise IsvqaError(
                f"{folder} holds no photos, and nor does any folder in it. Check --photos."
            )
        if pattern and "set" in pattern.fields:
            sets = _sets_by_pattern(folder, [p for own in photos.values() for p in own], pattern)
        else:
            sets = _sets_by_folder(folder, photos, pattern)
        for error in closed:
            problem = f"the folder cannot be opened ({cause_of(error)}). Check its permissions."
            sets.append(
                PhotoSet(_name_in(folder, error.filename), (), (error.filename,), problem=problem)
            )
        sets.sort(key=lambda found: padded_numbers(found.name.lower()))
        if all(found.problem for found in sets):
            raise IsvqaError(f"{folder / sets[0].name}: {sets[0].problem}")
        return cls(folder, {found.name: found for found in sets})

    def about(self, name: str, questions: Sequence[str]) -> list[Example]:
        """Each of the questions, asked of one set."""
        found, source = self.sets[name], f"{self.path.name}/{name}"
        return [
            Example(f"{name}#{number}", question, found.photos, source=source, group=found.group)
            for number, question in enumerate(questions, start=1)
        ]

    def set_at(self, path: str) -> PhotoSet | None:
        """The set that a table means by a subfolder or by one of its photos."""
        return self._by_real_path.get(os.path.realpath(path))

    @cached_property
    def _by_real_path(self) -> dict[str, PhotoSet]:
        return {
            os.path.realpath(path): found
            for found in self.sets.values()
            for path in filter(None, found.paths)
        }


class _NamePattern:
    """Such as `{group}_{set}_{camera}`. It is matched with the end of a path, less the suffix."""

    def __init__(self, text: str) -> None:
        self.text = text
        pieces = re.split(r"(\{[^{}]*\}|\*)", without_suffix(text.replace("\\", "/")))
        literals, blanks = pieces[::2], pieces[1::2]
        self.fields = [blank[1:-1].lower() for blank in blanks if blank != "*"]
        if not (
            set(self.fields) <= set(_FIELDS)
            and len(set(self.fields)) == len(self.fields)
            and ("set" in self.fields or self.fields == ["group"])
            and all(literals[1:-1])
            and len(blanks) <= _MAX_BLANKS
        ):
            raise IsvqaError(
                f"--name_pattern {text!r} cannot be used. Write a name with {{set}} for the part "
                "that a set's photos share, and if you like {group}, {camera} and * for anything "
                "else, with something between them, as in '{group}_{set}_{camera}'."
            )
        pieces[::2] = map(re.escape, literals)
        pieces[1::2] = ("[^/]*" if b == "*" else f"(?P<{b[1:-1].lower()}>[^/]+)" for b in blanks)
        self._regex = re.compile("".join(pieces), re.IGNORECASE)
        self._depth = text.replace("\\", "/").count("/") + 1
        self.mismatch = f"its name does not fit --name_pattern {text!r}. Change one of them."

    def parts_of(self, name: str) -> dict[str, str] | None:
        """The fields, and under "above" the folders that the pattern does not reach."""
        parts = without_suffix(name).split("/")
        found = self._regex.fullmatch("/".join(parts[-self._depth :]))
        return found.groupdict() | {"above": "/".join(parts[: -self._depth])} if found else None


def _photos_by_folder(
    folder: Path, on_error: Callable[[OSError], None]
) -> Iterator[tuple[str, list[str]]]:
    walked = set()
    for place, below, _ in os.walk(folder, onerror=on_error, followlinks=True):
        is_new = (real := os.path.realpath(place)) not in walked
        walked.add(real)
        below[:] = sorted(name for name in below if is_new and not _SYSTEM_FOLDER.fullmatch(name))
        if is_new and (photos := photos_at(place)) != [place]:
            yield place, photos


def _name_in(folder: Path, path: str) -> str:
    return path[len(os.path.join(folder, "")) :].replace(os.sep, "/")


def _sets_by_folder(
    folder: Path, photos: Mapping[str, list[str]], pattern: _NamePattern | None
) -> list[PhotoSet]:
    """Each photo that lies in the folder itself, and each folder below it that holds photos."""
    below = {place: own for place, own in photos.items() if place != str(folder)}
    cameras = {place: {photo_name(photo): photo for photo in own} for place, own in below.items()}
    found = {photo: (photo,) for photo in photos.get(str(folder), ())} | in_camera_places(cameras)
    sets = []
    for path, files in found.items():
        own = with_pages(files)
        name, problem = _name_in(folder, path), _too_large(own)
        parts = pattern.parts_of(name) if pattern else {}
        if pattern and parts is None:
            problem = pattern.mismatch
        sets.append(PhotoSet(name, own, (path,), parts.get("group") if parts else None, problem))
    return sets


def _sets_by_pattern(folder: Path, photos: Sequence[str], pattern: _NamePattern) -> list[PhotoSet]:
    sets: list[PhotoSet] = []
    groups: dict[str, str | None] = {}
    cameras: dict[str, dict[str, str]] = defaultdict(dict)
    for photo in photos:
        if (parts := pattern.parts_of(path := _name_in(folder, photo))) is None:
            sets.append(PhotoSet(path, (photo,), (photo,), problem=pattern.mismatch))
            continue
        # Leaf 1 of one plant is not leaf 1 of the next.
        name = "/".join(filter(None, map(parts.get, ("above", "group", "set"))))
        groups[name] = parts.get("group")
        camera = parts.get("camera", path)
        cameras[name][path if camera in cameras[name] else camera] = photo
    for name, files in in_camera_places(cameras).items():
        own = with_pages(files)
        sets.append(PhotoSet(name, own, files, groups[name], _too_large(own)))
    return sets


def _too_large(photos: Sequence[str | None]) -> str | None:
    if len(photos) <= MAX_IMAGES_PER_SET:
        return None
    return (
        f"the set has {len(photos):,} photos and the limit is {MAX_IMAGES_PER_SET}. Each subfolder "
        "is one set, unless --name_pattern says which photos belong together."
    )
