"""Streaming other tools' features into a region store: all of them, or none."""

import hashlib
import json
import logging
import re
import shlex
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from filelock import FileLock
from tqdm.auto import tqdm

from isvqa_hf.data.image_sets import name_key
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import RegionSet
from isvqa_hf.utils.files import read_json, require_writable, write_json
from isvqa_hf.vision import store as layout
from isvqa_hf.vision.extractors.imported import ImportedFeatures
from isvqa_hf.vision.imports.base import ImportedPhoto, Vocabularies
from isvqa_hf.vision.imports.boxes import read_coco, read_yolo
from isvqa_hf.vision.imports.features import (
    INFO_ENDING,
    PhotoSizes,
    is_companion,
    read_bottom_up,
    read_mmf,
)
from isvqa_hf.vision.manifest import stored_identity
from isvqa_hf.vision.store import RegionStore, checksum, write_shard

logger = logging.getLogger(__name__)

# The official bottom-up features come in parts, such as `name.tsv.0` and `name.tsv.1`.
_FORMATS = {"bottom-up": re.compile(r"\.tsv(\.\d+)?$", re.I), "mmf": re.compile(r"\.npy$", re.I)}
_LABELS_FILE = "labels.json"
_SHARD_BYTES = 32_000_000


def imported_features(folder: Path) -> ImportedFeatures | None:
    """The extractor that stands for the store in `folder`, if its features were imported."""
    identity = stored_identity(folder)
    if identity is None or identity.pop("name", None) != ImportedFeatures.name:
        return None
    lists = map(read_json, folder.glob(f"{layout.IMPORT_PREFIX}*/{_LABELS_FILE}"))
    return ImportedFeatures(**identity, labels=sorted(set(chain.from_iterable(lists))))


def import_features(
    paths: Sequence[Path],
    folder: Path,
    vocabularies: Vocabularies,
    source: str | None = None,
    image_root: Path | None = None,
) -> tuple[int, int]:
    """Returns how many photos were added, and how many the store held already.

    `source` names the network. `image_root` has the photos, for files that lack their sizes.
    """
    files = [found for path in paths for found in _feature_files(path)]
    if len(kinds := {_format_of(file) for file, _ in files}) > 1:
        raise IsvqaError("--features has both .tsv and .npy files. Give each kind its own store.")
    photos = _read(files, vocabularies, PhotoSizes(image_root))
    return _import(photos, files[0][0], folder, source, kinds.pop())


def import_boxes(
    paths: Sequence[Path], folder: Path, class_file: Path | None, image_root: Path | None
) -> tuple[int, int]:
    """The same for COCO's JSON or YOLO's text. With `image_root`, a box also has its colour."""
    is_coco = {path.name.lower().endswith((".json", ".json.gz")) for path in paths}
    if len(is_coco) > 1:
        raise IsvqaError("--boxes has both COCO and YOLO files. Import one kind at a time.")
    if missing := [path for path in paths if not path.exists()]:
        raise IsvqaError(f"{missing[0]} does not exist. Check the path.")
    if all(is_coco) and class_file:
        raise IsvqaError("COCO's files name their own categories. Leave out --objects_vocab.")
    found = (
        read_coco(paths, image_root) if all(is_coco) else read_yolo(paths, class_file, image_root)
    )
    if (held := stored_identity(folder)) and held.get("source") != found.source:
        raise IsvqaError(
            f"{folder} holds other features, or boxes with other classes, or with colours from "
            "--image_root where these have none or the reverse. Choose another --region_store."
        )
    return _import(found.regions(), paths[0], folder, found.source, "boxes")


def _import(
    photos: Iterator[ImportedPhoto], first_file: Path, folder: Path, source: str | None, kind: str
) -> tuple[int, int]:
    """Shards gather in a hidden folder, which one rename makes part of the store."""
    require_writable(folder)
    draft = folder / ".importing"
    with FileLock(folder / layout.LOCKS / "import"):
        shutil.rmtree(draft, ignore_errors=True)  # What a killed import left.
        try:
            first = next(photos, None)
            if first is None:
                raise IsvqaError(
                    f"{first_file}: the file is empty. Check that it is the right one."
                )
            width = first.regions.features.shape[1]
            held_source = (stored := stored_identity(folder)) and stored.get("source")
            extractor = ImportedFeatures(source or held_source or "", width, first.has_boxes)
            held = None if stored is None else RegionStore(folder, extractor.identity)
            checksums, known = _gather(chain([first], photos), extractor, held, draft)
            if not source:
                _name_by_content(extractor, kind, checksums, held)
            added = sum(held is None or key not in held for key in checksums)
            RegionStore(folder, extractor.identity)
            if draft.exists():
                write_json(draft / _LABELS_FILE, sorted(set(extractor.labels)))
                draft.rename(folder / f"{layout.IMPORT_PREFIX}{uuid.uuid4().hex}")
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    if first.has_unnamed_labels:
        logger.warning(
            "Object labels were left out. They need --objects_vocab, and MMF's cls_prob."
        )
    return added, known


def _name_by_content(
    extractor: ImportedFeatures, kind: str, checksums: dict[str, str], held: RegionStore | None
) -> None:
    """Files do not say which network made them, so only equal features show that it is the same."""
    digest = hashlib.sha256(json.dumps(checksums, sort_keys=True).encode())
    name = f"{kind}-{digest.hexdigest()[:10]}"
    if held is None:
        extractor.source = name
    elif name != extractor.source and not any(key in held for key in checksums):
        raise IsvqaError(
            f"{held.folder} holds the features of one extractor, and nothing in these files shows "
            f"that it made them too. If it did, add --features_name {shlex.quote(extractor.source)}"
            ". If not, choose another --region_store."
        )


def _format_of(file: Path) -> str:
    """Empty for a file that holds no features."""
    return next((name for name, ending in _FORMATS.items() if ending.search(file.name)), "")


def _feature_files(path: Path) -> list[tuple[Path, str]]:
    """Each with the name of its photo, should it hold just one: its path within the folder."""
    root = path if path.is_dir() else path.parent
    files = [
        (file, file.relative_to(root).with_suffix("").as_posix())
        for file in (sorted(path.rglob("[!.]*")) if path.is_dir() else [path])
        if _format_of(file) and not is_companion(file) and file.is_file()
    ]
    if not files:
        raise IsvqaError(f"{path}: there is no .tsv or .npy file of features. Check the path.")
    return files


def _read(
    files: list[tuple[Path, str]], vocabularies: Vocabularies, sizes: PhotoSizes
) -> Iterator[ImportedPhoto]:
    total = sum(file.stat().st_size for file, _ in files)
    with tqdm(desc="Importing features", total=total, unit="B", unit_scale=True) as progress:
        for file, name in files:
            if _format_of(file) == "bottom-up":
                yield from read_bottom_up(file, vocabularies, progress.update)
            else:
                yield read_mmf(file, name, vocabularies, sizes)
                progress.update(file.stat().st_size)


def _gather(
    photos: Iterable[ImportedPhoto],
    extractor: ImportedFeatures,
    held: RegionStore | None,
    draft: Path,
) -> tuple[dict[str, str], int]:
    """Write the new photos into `draft`, and note their labels in `extractor`.

    Returns every photo's checksum, and how many photos had come before.
    """
    checksums: dict[str, str] = {}
    pending: dict[str, RegionSet] = {}
    labels: set[str] = set()
    pending_bytes = known = 0
    for photo in photos:
        _require_fit(photo, extractor)
        key = name_key(photo.name)
        earlier = held.checksum(key) if held and key in held else checksums.get(key)
        checksums[key] = checksum(photo.regions)
        if earlier is not None:
            if earlier != checksums[key]:
                raise IsvqaError(
                    f"{photo.place}: this image came before with other features or labels. "
                    "A store holds one extractor's: choose another --region_store."
                )
            known += 1
            continue
        pending[key] = photo.regions
        labels.update(found.label for found in photo.regions.detections if found)
        pending_bytes += photo.regions.features.nbytes
        if pending_bytes >= _SHARD_BYTES:
            write_shard(draft, pending)
            pending, pending_bytes = {}, 0
    if pending:
        write_shard(draft, pending)
    extractor.labels += labels
    return checksums, known


def _require_fit(photo: ImportedPhoto, extractor: ImportedFeatures) -> None:
    if (width := photo.regions.features.shape[1]) != extractor.feature_size:
        raise IsvqaError(
            f"{photo.place}: its features are {width} wide, and those before it "
            f"{extractor.feature_size}. If the file was cut short, copy or download it again."
        )
    if photo.has_boxes != extractor.has_boxes:
        raise IsvqaError(
            f"{photo.place}: only some photos have boxes. Give all an {INFO_ENDING}, or none."
        )
