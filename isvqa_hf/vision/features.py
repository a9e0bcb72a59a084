"""The stores of all of a model's extractors, behind one call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from isvqa_hf.records import RegionSet
from isvqa_hf.utils.caches import cache_folder
from isvqa_hf.utils.files import PathLike
from isvqa_hf.vision.extractors import ObjectExtractor
from isvqa_hf.vision.extractors.detector import DetectorExtractor
from isvqa_hf.vision.extractors.named import DETECTOR, MAIN, Extractors
from isvqa_hf.vision.manifest import stored_identity
from isvqa_hf.vision.regions import labels_of
from isvqa_hf.vision.store import Jobs, RegionStore, digest_of, fill_stores, store_name

_LABELLED_BY = "labelled_by"


class FeatureStores:
    """One store for each extractor, so that adding an extractor extracts nothing else again.

    In a folder that the user named, the first extractor to come has the folder itself, and every
    other one a subfolder. Without one, each has its own folder in the Hugging Face cache.
    """

    def __init__(self, extractors: Extractors, folder: PathLike | None = None) -> None:
        self.extractors = extractors
        self.folder = None if folder is None else Path(folder).expanduser()
        self.stores = {name: self._open(name) for name in extractors}

    def __getitem__(self, name: str) -> RegionStore:
        return self.stores[name]

    def serve(self, extractors: Extractors) -> bool:
        """Whether these stores are still there, and are those of `extractors` as they are now."""
        found = {name: own.identity for name, own in self.stores.items() if own.folder.is_dir()}
        return extractors is self.extractors and extractors.identities == found

    def _open(self, name: str) -> RegionStore:
        extractor, folder = self.extractors.described[name], self.folder
        if folder is not None and extractor.reads_photos:
            stored, own = stored_identity(folder), folder / store_name(extractor.identity)
            is_taken = stored is not None and store_name(stored) != own.name
            is_shared = len(self.extractors) > 1 or _LABELLED_BY in (stored or {})
            if own.is_dir() or (is_taken and is_shared) or (stored is None and name != MAIN):
                folder = own
        return RegionStore.for_extractor(extractor, folder)

    def keys_of(self, places: Mapping[str, str]) -> dict[str, str]:
        """The key of each path in `places`, which maps it to the row that names it."""
        described = self.extractors.described
        name = next((name for name, own in described.items() if own.reads_photos), MAIN)
        return self[name].keys_of(described[name], places, self._jobs)

    def provide(self, places: Mapping[str, str]) -> dict[str, str]:
        """The same keys, after extracting what any store lacks."""
        keys = self.keys_of(places)
        self.fill(keys, places)
        return keys

    def fill(self, keys: Mapping[str, str], places: Mapping[str, str]) -> int:
        """As `RegionStore.fill`. A photo is decoded once for all the extractors that need it."""
        self._adopt(keys.values())
        return fill_stores(self._jobs, keys, places)

    @property
    def _jobs(self) -> Jobs:
        return [(self[name], own) for name, own in self.extractors.described.items()]

    def read_set(
        self, keys: Sequence[str | None], detections: bool = False, name: str = MAIN
    ) -> RegionSet:
        """One extractor's stitched regions of a set. A detector's objects label the main ones."""
        if not (detections and name == MAIN and DETECTOR in self.stores):
            return self[name].read_set(keys, detections)
        return RegionSet.stitch([self._labelled(key) if key else None for key in keys])

    def _labelled(self, key: str) -> RegionSet:
        regions = self[MAIN][key]
        return replace(regions, detections=labels_of(regions.boxes, self[DETECTOR][key]))

    def fingerprint(self, keys: Iterable[str | None]) -> str:
        """A digest of these keys' features, which a resumed run must find unchanged."""
        if len(self.stores) == 1:
            return self[MAIN].fingerprint(keys)
        return digest_of(sorted({key for key in keys if key}), self._joint_identity())

    def _joint_identity(self) -> dict[str, Any]:
        others = {name: store.identity for name, store in self.stores.items() if name != MAIN}
        if DETECTOR in others:
            others[_LABELLED_BY] = others.pop(DETECTOR) | {"name": DetectorExtractor.name}
        return self[MAIN].identity | others

    def _adopt(self, keys: Iterable[str]) -> None:
        """Copy from a store in which an earlier release kept BLIP's patches with their objects.

        There the objects follow the patches, and have their features in two further columns.
        """
        if self.folder is None and DETECTOR not in self.stores:
            return
        folder = self.folder or cache_folder("regions").with_name(
            store_name(self._joint_identity())
        )
        if _LABELLED_BY not in (stored := stored_identity(folder) or {}):
            return
        joint, width = RegionStore(folder, stored), ObjectExtractor.feature_size
        objects = stored.pop(_LABELLED_BY) | {"name": ObjectExtractor.name}

        def part(photo: RegionSet, of_objects: bool) -> RegionSet:
            [rows] = np.nonzero((photo.features[:, -width] > 0) == of_objects)
            columns = slice(-width, None) if of_objects else slice(-width)
            found = [photo.detections[row] for row in rows] if of_objects else ()
            return RegionSet.of_photo(photo.features[rows, columns], photo.boxes[rows], found)

        held = [key for key in dict.fromkeys(keys) if key in joint]
        for store in (own for own in self.stores.values() if own.identity in (stored, objects)):
            missing = [key for key in held if key not in store]
            for lot in store.lots(missing):
                store.add({key: part(joint[key], store.identity == objects) for key in lot})
