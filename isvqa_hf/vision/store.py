"""Regions on disk, by photo content, so that a photo is extracted once."""

import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from huggingface_hub import cached_assets_path
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from tqdm.auto import tqdm

from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import PathLike, atomic_write, read_json, require_writable, write_json
from isvqa_hf.folder import require_known_version
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.vision.extractors.base import RegionExtractor
from isvqa_hf.vision.photos import open_photo

STORE_VERSION = 1
_MANIFEST = "store.json"
_PHOTOS_PER_SHARD = 256


class RegionStore:
    """A folder of memory-mapped safetensors shards with `<key>/features` and `<key>/boxes`.

    A detector's labels, colours and confidences are in `<key>/detections`, as bytes of JSON.

    A shard appears whole or not at all and is never changed, so a kill loses only the photos in
    hand, and several jobs can fill one store.
    """

    def __init__(self, folder: PathLike, identity: dict[str, Any]) -> None:
        """Open or begin the store in `folder` for the extractor that `identity` describes."""
        self.folder = Path(folder).expanduser()
        self.identity = identity
        self._check_manifest()
        self._shard_of: dict[str, Any] = {}
        self._with_detections: set[str] = set()
        for path in sorted(self.folder.glob("regions-*.safetensors")):
            self._open_shard(path)

    @classmethod
    def for_extractor(cls, extractor: RegionExtractor, folder: PathLike | None = None) -> Self:
        """Without a folder, the extractor's own store in the Hugging Face cache."""
        if folder is None or not extractor.reads_photos:
            digest = hashlib.sha256(json.dumps(extractor.identity, sort_keys=True).encode())
            name = f"{extractor.name}-{digest.hexdigest()[:16]}"
            folder = cached_assets_path("isvqa_hf", "regions", name)
        return cls(folder, extractor.identity)

    def __reduce__(self) -> tuple[Any, ...]:
        # Open shards cannot be pickled, so each loader worker maps them for itself.
        return type(self), (self.folder, self.identity)

    def __len__(self) -> int:
        return len(self._shard_of)

    def __contains__(self, key: str) -> bool:
        return key in self._shard_of

    def __getitem__(self, key: str) -> RegionSet:
        regions = self._read_arrays(key)
        if key not in self._with_detections:
            return regions
        rows = json.loads(self._shard_of[key].get_tensor(f"{key}/detections").tobytes())
        return replace(regions, detections=tuple(row and Detection(*row) for row in rows))

    def read_set(self, keys: Sequence[str | None], detections: bool = False) -> RegionSet:
        """The stitched regions of a set's photos. A batch has no use for their detections."""
        read = self.__getitem__ if detections else self._read_arrays
        return RegionSet.stitch([read(key) if key else None for key in keys])

    def _read_arrays(self, key: str) -> RegionSet:
        shard = self._shard_of[key]
        return RegionSet.of_photo(
            shard.get_tensor(f"{key}/features"), shard.get_tensor(f"{key}/boxes")
        )

    def add(self, photos: Mapping[str, RegionSet]) -> None:
        """Write one shard."""
        if not photos:
            return
        tensors: dict[str, Any] = {f"{key}/features": r.features for key, r in photos.items()}
        tensors |= {f"{key}/boxes": regions.boxes for key, regions in photos.items()}
        tensors |= {
            f"{key}/detections": np.frombuffer(json.dumps(regions.detections).encode(), np.uint8)
            for key, regions in photos.items()
            if regions.detections
        }
        path = self.folder / f"regions-{uuid.uuid4().hex}.safetensors"
        with atomic_write(path) as draft:
            # safetensors writes an array's memory as it lies, whatever its strides.
            draft.write_bytes(save({name: array.copy("C") for name, array in tensors.items()}))
        self._open_shard(path)

    def fill(
        self, extractor: RegionExtractor, keys: Mapping[str, str], places: Mapping[str, str]
    ) -> None:
        """Extract what is missing. Both mappings go by path: to its key, and to its row."""
        self._require_identity(extractor.identity)
        missing = {key: path for path, key in keys.items() if key not in self}
        if not missing:
            return
        pending: dict[str, RegionSet] = {}
        try:
            for key, path in tqdm(missing.items(), desc="Extracting regions", unit="photo"):
                pending[key] = extractor(open_photo(path, places[path]))
                if len(pending) == _PHOTOS_PER_SHARD:
                    full, pending = pending, {}
                    self.add(full)
        finally:  # A broken photo or Ctrl-C keeps the work done so far.
            self.add(pending)

    def _check_manifest(self) -> None:
        path = self.folder / _MANIFEST
        if not path.exists():
            require_writable(self.folder)
            write_json(path, {"format_version": STORE_VERSION, "extractor": self.identity})
        manifest = read_json(path)
        if not isinstance(manifest, dict) or "extractor" not in manifest:
            raise IsvqaError(f"{path} is not a region store's. Choose another --region_store.")
        require_known_version(manifest.get("format_version"), STORE_VERSION, str(self.folder))
        self._require_identity(manifest["extractor"])

    def _require_identity(self, other: dict[str, Any]) -> None:
        if other != self.identity:
            raise IsvqaError(
                f"{self.folder}: a store holds the features of one extractor, and {other} is not "
                f"{self.identity}. Choose another --region_store."
            )

    def _open_shard(self, path: Path) -> None:
        try:
            shard = safe_open(path, framework="numpy")
        except SafetensorError as error:
            raise IsvqaError(
                f"{path} is damaged ({error}). Delete it, and its photos will be extracted again."
            ) from error
        for name in shard.keys():  # noqa: SIM118 (not a mapping)
            key, _, part = name.rpartition("/")
            if self._shard_of.setdefault(key, shard) is shard and part == "detections":
                self._with_detections.add(key)
