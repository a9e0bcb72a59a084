"""A model's extractors by name, and their place in its folder."""

import copy
import hashlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image

from isvqa_hf.data.photos import Photo, open_photo, photo_set
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import RegionSet
from isvqa_hf.utils.checksums import WEIGHTS_SUFFIX, add_checksums, checksum
from isvqa_hf.utils.plugins import plugin_of
from isvqa_hf.vision.extractors import extractor_class
from isvqa_hf.vision.extractors.base import BlankExtractor, RegionExtractor, largest_side
from isvqa_hf.vision.extractors.network import NetworkExtractor

MAIN = "region"
"""The name of the extractor whose regions every backbone and method gets."""
DETECTOR = "detector"
"""The name of the one whose objects label those regions."""


@dataclass(frozen=True)
class _Files:
    """One extractor's files in a model folder, with their checksums."""

    folder: Path
    checksums: dict[str, str]

    @classmethod
    def of(cls, folder: Path, others: Sequence[str]) -> Self:
        return cls(folder.absolute(), {n: checksum(folder / n) for n in _names_in(folder, others)})

    @property
    def are_unchanged(self) -> bool:
        try:
            return all(checksum(self.folder / name) == own for name, own in self.checksums.items())
        except (OSError, ValueError):
            return False

    def seal(self, settings: Mapping[str, Any]) -> str:
        content = json.dumps([settings, self.checksums], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()[:32]

    def share(self, folder: Path) -> None:
        """Weights become hard links. Small files are copied, since people edit them in place."""
        for name in self.checksums:
            source, target = (self.folder / name).resolve(), folder / name
            if target.exists() and target.samefile(source):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            try:
                (os.link if source.suffix == WEIGHTS_SUFFIX else shutil.copyfile)(source, target)
            except OSError:  # Another disk, or one without hard links, such as exFAT.
                shutil.copyfile(source, target)


class _Unloaded(RegionExtractor):
    """A saved network, which is read only when a photo is missing from its store."""

    def __init__(self, owner: "Extractors", part: str, entry: dict[str, Any]) -> None:
        self._owner, self._part, self.entry = owner, part, entry
        self.kind = extractor_class(entry["name"], entry.get("plugin"))
        vars(self).update(name=self.kind.name, best_first=self.kind.best_first)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.entry["settings"])

    @cached_property
    def identity(self) -> dict[str, Any]:
        return self.entry.get("identity") or self._owner[self._part].identity

    @property
    def needed_side(self) -> int | None:  # type: ignore[override]
        return self._owner[self._part].needed_side

    def __call__(self, photo: Image.Image) -> RegionSet:
        return self._owner[self._part](photo)

    def extract_all(self, photos: Sequence[Image.Image]) -> list[RegionSet]:
        return self._owner[self._part].extract_all(photos)

    def extract_files(self, photos: Sequence[tuple[str, str]]) -> Iterator[list[RegionSet]]:
        return self._owner[self._part].extract_files(photos)


class Extractors(MutableMapping[str, RegionExtractor]):
    """Each gives the part of a batch that has its name. `MAIN` is always there, if only blank."""

    def __init__(self, extractors: RegionExtractor | Mapping[str, RegionExtractor]) -> None:
        given = extractors if isinstance(extractors, Mapping) else {MAIN: extractors}
        self.described: dict[str, RegionExtractor] = {MAIN: BlankExtractor(), **given}
        """The same without loading any, which is enough to find and fill their stores."""
        self.precision = "fp32"
        self._device: torch.device | None = None
        self._saved: dict[str, list[_Files]] = {}
        self._saved_identities: dict[str, dict[str, Any]] = {}

    @classmethod
    def of(cls, extractors: RegionExtractor | Mapping[str, RegionExtractor]) -> "Extractors":
        """A new mapping, so that one processor can drop an extractor that another still has."""
        return extractors.copy() if isinstance(extractors, Extractors) else cls(extractors)

    def __getitem__(self, name: str) -> RegionExtractor:
        if isinstance(saved := self.described[name], _Unloaded):
            with torch.inference_mode(False):  # Its weights outlive the call that needs them.
                loaded = saved.kind.load(self._required_files(name).folder, saved.settings)
            loaded.base_model = saved.entry.get("base_model")
            self.described[name] = self._placed(loaded)
        return self.described[name]

    def __setitem__(self, name: str, extractor: RegionExtractor) -> None:
        self.described[name] = self._placed(extractor)
        self._saved.pop(name, None)

    def __delitem__(self, name: str) -> None:
        self[name] = BlankExtractor() if name == MAIN else self.described[name]
        if name != MAIN:
            del self.described[name]

    def __contains__(self, name: object) -> bool:
        return name in self.described

    def __iter__(self) -> Iterator[str]:
        return iter(self.described)

    def __len__(self) -> int:
        return len(self.described)

    def copy(self) -> "Extractors":
        twin = Extractors({})
        vars(twin).update({name: copy.copy(value) for name, value in vars(self).items()})
        for name, own in self.described.items():
            if isinstance(own, _Unloaded):
                twin.described[name] = _Unloaded(twin, name, own.entry)
        return twin

    def to(self, device: torch.device, precision: str | None = None) -> Self:
        """Where and how they compute from now on, also those that are loaded later."""
        self._device, self.precision = device, precision or self.precision
        for extractor in self.described.values():
            self._placed(extractor)
        return self

    def _placed(self, extractor: RegionExtractor) -> RegionExtractor:
        if self._device is not None:
            extractor.to(self._device)
            extractor.set_precision(self.precision)
        return extractor

    @property
    def reads_photos(self) -> bool:
        return any(extractor.reads_photos for extractor in self.described.values())

    @property
    def identities(self) -> dict[str, dict[str, Any]]:
        return {name: _as_json(own.identity) for name, own in self.described.items()}

    @property
    def object_names(self) -> list[str]:
        """The labels that the main regions can have."""
        return self[DETECTOR if DETECTOR in self else MAIN].object_names

    def regions_of(self, photos: Photo | Sequence[Photo | None]) -> dict[str, RegionSet]:
        """Each one's stitched regions of an image set, whose photos are decoded once."""
        if len(self) == 1:
            return {MAIN: self[MAIN].regions_of(photos)}
        cameras, side = photo_set(photos), largest_side(self.values())
        opened = [open_photo(photo, needed_side=side) for photo in cameras if photo is not None]
        found = {name: iter(extractor.extract_all(opened)) for name, extractor in self.items()}
        return {
            name: RegionSet.stitch([None if photo is None else next(own) for photo in cameras])
            for name, own in found.items()
        }

    def save(self, folder: Path) -> dict[str, Any]:
        """Write their files, and give what `load` needs. No weights are written twice."""
        return {name: self._save(name, folder) for name in self}

    def _save(self, name: str, root: Path) -> dict[str, Any]:
        extractor, (folder, others) = self.described[name], _place(name, root, list(self))
        if isinstance(extractor, _Unloaded):
            kind, base_model = extractor.kind, extractor.entry.get("base_model")
            files: _Files | None = self._required_files(name)
        else:
            kind, base_model = type(extractor), extractor.base_model
            is_as_saved = self._saved_identities.get(name) == _as_json(extractor.identity)
            files = self._files(name) if is_as_saved else None
        identity = self._saved_identities[name] = _as_json(extractor.identity)
        # Other folders may share what is here, so it is not written over.
        for stale in _names_in(folder, others):
            if not (files and stale in files.checksums):
                (folder / stale).unlink()
        if files:
            files.share(folder)
        else:
            self._saved[name] = []
            extractor.save_weights(folder)
            add_checksums(folder.rglob(f"*{WEIGHTS_SUFFIX}"))
        files = _Files.of(folder, others)
        self._saved[name] = [files, *self._saved[name]]
        return {
            "name": extractor.name,
            "plugin": plugin_of(kind),
            "base_model": base_model,
            "settings": extractor.settings,
            "identity": identity if _loads_lazily(kind) else None,
            "seal": files.seal(extractor.settings),
        }

    @classmethod
    def load(cls, root: Path, entries: Mapping[str, dict[str, Any]]) -> Self:
        extractors = cls({})
        for name, entry in entries.items():
            files = _Files.of(*_place(name, root, list(entries)))
            if entry.get("seal") != files.seal(entry["settings"]):  # Older, or edited since.
                entry = entry | {"identity": None}
            saved = extractors.described[name] = _Unloaded(extractors, name, entry)
            extractors._saved[name] = [files]
            extractors._saved_identities[name] = entry.get("identity") or {}
            if not _loads_lazily(saved.kind):
                extractors[name]
        return extractors

    def _files(self, name: str) -> _Files | None:
        """The newest copy that is still as it was saved."""
        return next((files for files in self._saved.get(name, ()) if files.are_unchanged), None)

    def _required_files(self, name: str) -> _Files:
        if (files := self._files(name)) is None:
            raise IsvqaError(
                f"{self._saved[name][-1].folder} has changed since the model was opened. "
                "Open the model again."
            )
        return files


def _place(name: str, root: Path, names: list[str]) -> tuple[Path, list[str]]:
    """An extractor's folder, and the subfolders in it that are not its own."""
    return (
        (root, [other for other in names if other != MAIN]) if name == MAIN else (root / name, [])
    )


def _names_in(folder: Path, others: Sequence[str]) -> list[str]:
    paths = (path.relative_to(folder) for path in sorted(folder.rglob("[!.]*")) if path.is_file())
    return [path.as_posix() for path in paths if path.parts[0] not in others]


def _loads_lazily(kind: type[RegionExtractor]) -> bool:
    """Whether it is a network whose features are found in the usual way."""
    usual = ("reads_photos", "store_keys", "store_folder")
    is_usual = all(getattr(kind, name) is getattr(RegionExtractor, name) for name in usual)
    return issubclass(kind, NetworkExtractor) and is_usual


def _as_json(content: Any) -> Any:
    return json.loads(json.dumps(content))
