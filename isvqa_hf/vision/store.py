"""Regions on disk, by photo content, so that a photo is extracted once."""

import hashlib
import json
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from tqdm.auto import tqdm

from isvqa_hf.data.photos import open_in_batches
from isvqa_hf.data.reading import Problems
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.utils.caches import cache_folder, trim_caches
from isvqa_hf.utils.files import PathLike, atomic_write, require_writable
from isvqa_hf.vision.extractors.base import RegionExtractor, largest_side
from isvqa_hf.vision.manifest import stored_identity, write_manifest

SHARD_NAMES = "regions-*.safetensors"
_PARTS = ("features", "boxes", "detections", "notes")


def checksum(regions: RegionSet) -> str:
    return _checksum(_arrays(regions))


def write_shard(folder: Path, photos: Mapping[str, RegionSet]) -> Path:
    arrays = {key: _arrays(regions) for key, regions in photos.items()}
    tensors = {f"{key}/{part}": a for key, parts in arrays.items() for part, a in parts.items()}
    path = folder / SHARD_NAMES.replace("*", uuid.uuid4().hex)
    with atomic_write(path) as draft:
        draft.write_bytes(save(tensors, {key: _checksum(parts) for key, parts in arrays.items()}))
    return path


class Shard:
    """Memory-mapped tensors `<key>/features` and `<key>/boxes`.

    A detector's labels, colours and confidences are in `<key>/detections`, and an extractor's
    notes in `<key>/notes`, as bytes of JSON.
    The metadata has each key's CRC-32, which is checked when the photo is first read. A shard
    without metadata is read unchecked.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file: Any = safe_open(path, framework="numpy")
        except SafetensorError as error:
            raise self._damage(error) from error
        self._names = set(self._file.keys())
        self.keys = {name.rpartition("/")[0] for name in self._names}
        self._checksums: dict[str, str] = self._file.metadata() or {}
        self._unchecked = set(self._checksums)
        if self._checksums and self._unchecked != self.keys:
            raise self._damage("its photos are not those that it lists")

    def read(self, key: str, detections: bool) -> RegionSet:
        must_check = key in self._unchecked
        arrays = self._read(key, _PARTS if detections or must_check else _PARTS[:2])
        if must_check and _checksum(arrays) != self._checksums[key]:
            raise self._damage(f"the checksum of {key} is wrong")
        self._unchecked.discard(key)
        has_rows = detections and "detections" in arrays
        rows = json.loads(arrays["detections"].tobytes()) if has_rows else []
        found = [row and Detection(*row) for row in rows]
        notes = json.loads(arrays["notes"].tobytes()) if "notes" in arrays else None
        return RegionSet.of_photo(arrays["features"], arrays["boxes"], found, notes)

    def checksum(self, key: str) -> str:
        return self._checksums.get(key) or _checksum(self._read(key, _PARTS))

    def _read(self, key: str, parts: tuple[str, ...]) -> dict[str, NDArray[Any]]:
        held = (part for part in parts if f"{key}/{part}" in self._names)
        return {part: self._file.get_tensor(f"{key}/{part}") for part in held}

    def _damage(self, cause: object) -> IsvqaError:
        return IsvqaError(
            f"{self.path} is damaged ({cause}). Delete it, and extract its photos again."
        )


def _arrays(regions: RegionSet) -> dict[str, NDArray[Any]]:
    arrays: dict[str, NDArray[Any]] = {"features": regions.features, "boxes": regions.boxes}
    for part in _PARTS[2:]:
        if content := getattr(regions, part):
            arrays[part] = np.frombuffer(json.dumps(content).encode(), np.uint8)
    # safetensors writes an array's memory as it lies, whatever its strides.
    return {part: np.ascontiguousarray(array) for part, array in arrays.items()}


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> str:
    value = 0
    for array in arrays.values():
        value = zlib.crc32(array.data, zlib.crc32(array.dtype.str.encode(), value))
    return f"{value:08x}"


IMPORT_PREFIX = "import-"
LOCKS = ".locks"
_PHOTOS_PER_SHARD = 128
_pinned: set[Path] = set()  # The shards that this process will read again and again.


class RegionStore:
    """A folder of memory-mapped safetensors shards, each with the regions of some photos.

    A shard appears whole or not at all and is never changed, so a kill loses only the photos in
    hand, and several jobs can fill one store.
    """

    def __init__(self, folder: PathLike, identity: dict[str, Any]) -> None:
        """Open or begin the store in `folder` for the extractor that `identity` describes."""
        self.folder = Path(folder).expanduser()
        self.identity = json.loads(json.dumps(identity))  # As the manifest has it: no tuples.
        self._check_manifest()
        self._shard_of: dict[str, Shard] = {}
        self.is_default = False  # Whether it is in the Hugging Face cache, and so gets trimmed.
        self._is_cache = False  # Whether its features can be made again from the photos.
        self._opened: set[Path] = set()
        self._open_new_shards()

    @classmethod
    def for_extractor(cls, extractor: RegionExtractor, folder: PathLike | None = None) -> Self:
        """Without a folder, the extractor's own store in the Hugging Face cache."""
        folder = extractor.store_folder(None if folder is None else Path(folder).expanduser())
        identity = extractor.identity
        store = cls(folder or cache_folder("regions", store_name(identity)), identity)
        store.is_default = folder is None
        store._is_cache = extractor.reads_photos
        return store

    def __reduce__(self) -> tuple[Any, ...]:
        # Open shards cannot be pickled, so each process maps them for itself.
        return type(self), (self.folder, self.identity)

    def __len__(self) -> int:
        return len(self._shard_of)

    def __contains__(self, key: object) -> bool:
        return key in self._shard_of

    def __getitem__(self, key: str) -> RegionSet:
        return self._shard_of[key].read(key, detections=True)

    def read_set(self, keys: Sequence[str | None], detections: bool = False) -> RegionSet:
        """The stitched regions of a set's photos. A batch has no use for their detections."""
        if any(key not in self for key in keys if key):  # They were added since it was opened.
            self._open_new_shards()
        photos = [self._shard_of[key].read(key, detections) if key else None for key in keys]
        return RegionSet.stitch(photos)

    def fingerprint(self, keys: Iterable[str | None]) -> str:
        """A digest of the features of these keys, in any order, from the shards' checksums.

        Features of photos go by extractor and content instead: extracted again on another machine,
        they differ in their last bits and are still the same features.
        """
        distinct = sorted({key for key in keys if key})
        content = self.identity if self._is_cache else list(map(self.checksum, distinct))
        return digest_of(distinct, content)

    def checksum(self, key: str) -> str:
        return self._shard_of[key].checksum(key)

    def add(self, photos: Mapping[str, RegionSet]) -> None:
        """Write one shard."""
        if photos:
            self._open_shard(write_shard(self.folder, photos))

    def keys_of(
        self, extractor: RegionExtractor, places: Mapping[str, str], others: "Jobs" = ()
    ) -> dict[str, str]:
        """The key of each path in `places`, which maps it to the row that names it."""
        self._require_identity(extractor.identity)
        keys = extractor.store_keys(places, self, problems := Problems())
        problems.stop_on_errors()
        return keys_at_precision([(self, extractor), *others], keys)

    def provide(self, extractor: RegionExtractor, places: Mapping[str, str]) -> dict[str, str]:
        """The key of each path in `places`, with its regions extracted if they were missing."""
        keys = self.keys_of(extractor, places)
        self.fill(extractor, keys, places)
        return keys

    def fill(
        self, extractor: RegionExtractor, keys: Mapping[str, str], places: Mapping[str, str]
    ) -> int:
        """Extract what is missing, and say how many that was.

        Both mappings go by path: to its key, and to its row.
        """
        return fill_stores([(self, extractor)], keys, places)

    def pin(self, keys: Iterable[str | None]) -> None:
        """Keep these photos for as long as this process runs, however full the cache gets."""
        _pinned.update(self._shards_of(keys))

    def _shards_of(self, keys: Iterable[str | None]) -> set[Path]:
        return {self._shard_of[key].path for key in keys if key and key in self}

    def _close_trimmed(self, in_use: set[Path]) -> None:
        """A deleted file keeps its room on the disk while it is open."""
        if gone := {path for path in self._opened - in_use if not path.exists()}:
            self._shard_of = {k: own for k, own in self._shard_of.items() if own.path not in gone}
            self._opened -= gone

    @staticmethod
    def lots(keys: Sequence[str]) -> Iterator[Sequence[str]]:
        """As many at a time as go into one shard."""
        return (keys[n : n + _PHOTOS_PER_SHARD] for n in range(0, len(keys), _PHOTOS_PER_SHARD))

    def _check_manifest(self) -> None:
        if stored_identity(self.folder) is None:
            require_writable(self.folder)
            with FileLock(self.folder / LOCKS / "manifest"):
                if stored_identity(self.folder) is None:
                    write_manifest(self.folder, self.identity)
        self._require_identity(stored_identity(self.folder))

    def _open_new_shards(self) -> None:
        found = {
            *self.folder.glob(SHARD_NAMES),
            *self.folder.glob(f"{IMPORT_PREFIX}*/{SHARD_NAMES}"),
        }
        for path in sorted(found - self._opened):
            with suppress(FileNotFoundError):  # Another job has trimmed the cache.
                self._open_shard(path)

    def _require_identity(self, other: dict[str, Any] | None) -> None:
        if json.loads(json.dumps(other)) != self.identity:
            raise IsvqaError(
                f"{self.folder}: a store holds the features of one extractor, and {other} is not "
                f"{self.identity}. Choose another --region_store."
            )

    def _open_shard(self, path: Path) -> None:
        shard = Shard(path)
        self._opened.add(path)
        for key in shard.keys:
            self._shard_of.setdefault(key, shard)


def store_name(identity: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
    return f"{identity.get('name')}-{digest.hexdigest()[:16]}"


def digest_of(*content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


Jobs = Sequence[tuple[RegionStore, RegionExtractor]]


def keys_at_precision(jobs: Jobs, keys: Mapping[str, str]) -> dict[str, str]:
    """int8 uses whatever is stored, but what it extracts gets a key that only int8 asks for."""
    if not any(own.precision == "int8" and own.reads_photos for _, own in jobs):
        return dict(keys)
    return {
        path: key if all(key in store for store, _ in jobs) else f"{key}-int8"
        for path, key in keys.items()
    }


def fill_stores(jobs: Jobs, keys: Mapping[str, str], places: Mapping[str, str]) -> int:
    """Extract what any of these stores lacks, and say how many photos that was.

    Processes with the same photos cut them into the same lots, and each takes those that no other
    has locked.
    """
    for store, extractor in jobs:
        store._require_identity(extractor.identity)
    photos = {key: (path, places[path]) for path, key in keys.items()}

    def missing(lot: Sequence[str]) -> list[str]:
        return [key for key in lot if any(key not in store for store, _ in jobs)]

    def trim() -> None:
        if cached := [store for store, _ in jobs if store.is_default]:
            in_use = set(_pinned)
            for store in cached:
                in_use |= store._shards_of(photos) | set(store.folder.glob("*.sqlite"))
            trim_caches(in_use)
            for store in cached:
                store._close_trimmed(in_use)

    todo = {lot[0]: own for lot in RegionStore.lots(list(photos)) if (own := missing(lot))}
    added, total = 0, sum(map(len, todo.values()))
    quiet = not (total and any(extractor.reads_photos for _, extractor in jobs))
    trim()
    bar = tqdm(desc="Extracting regions", total=total, unit="photo", disable=quiet, leave=None)
    with bar as progress:
        for patience in (0, -1):  # The second round waits for the other processes' lots.
            for name, lot in list(todo.items()):
                with suppress(Timeout), FileLock(jobs[0][0].folder / LOCKS / name, patience):
                    for store, _ in jobs:
                        store._open_new_shards()
                    left = {key: photos[key] for key in missing(lot)}
                    _extract(jobs, left, progress)
                    progress.update(len(todo.pop(name)) - len(left))
                    added += len(left)
                    trim()
    return added


def _extract(jobs: Jobs, photos: Mapping[str, tuple[str, str]], progress: Any) -> None:
    jobs = [job for job in jobs if any(key not in job[0] for key in photos)]
    keys, files, start = list(photos), list(photos.values()), 0
    done: list[dict[str, RegionSet]] = [{} for _ in jobs]
    try:
        if len(jobs) == 1:  # It may have its own way to open a photo.
            for batch in jobs[0][1].extract_files(files):
                done[0] |= zip(keys[len(done[0]) :], batch, strict=False)
                progress.update(len(batch))
            return
        for opened in open_in_batches(files, largest_side(extractor for _, extractor in jobs)):
            for (store, extractor), own in zip(jobs, done, strict=True):
                named = zip(keys[start:], opened, strict=False)
                lacked = {key: photo for key, photo in named if key not in store}
                own |= zip(lacked, extractor.extract_all(list(lacked.values())), strict=True)
            start += len(opened)
            progress.update(len(opened))
    finally:  # A broken photo or Ctrl-C keeps the work done so far.
        for (store, _), own in zip(jobs, done, strict=True):
            store.add(own)
