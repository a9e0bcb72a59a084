"""Noticing damage that leaves a file its size.

A weights file holds its checksum in its own safetensors metadata. So the checksum follows every
copy and upload, and it goes away when another tool writes other weights there.
"""

import json
import shutil
from collections.abc import Iterable, Mapping
from functools import lru_cache
from hashlib import file_digest
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from xxhash import xxh3_128

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import PathLike, atomic_write

WEIGHTS_SUFFIX = ".safetensors"
_METADATA, _KEY = "__metadata__", "xxh3_128"
_MAX_HEADER_BYTES = 100_000_000  # The format's own limit.


class _Content(tuple[int, ...]):
    """Equal for a file and its hard links until it is written to, so that it is read only once."""

    path: Path


def checksum(path: Path) -> str:
    """Of a weights file, it covers the tensors and their table, but not the metadata."""
    status = path.stat()
    content = _Content((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns))
    content.path = path
    return _read_checksum(content)


@lru_cache(maxsize=256)
def _read_checksum(content: _Content) -> str:
    with content.path.open("rb") as file:
        return _digest(file, content.path.suffix == WEIGHTS_SUFFIX)


def _digest(file: BufferedIOBase, is_weights: bool) -> str:
    table = _read_header(file)[0] if is_weights else {}
    digest: Any = xxh3_128(json.dumps(table, sort_keys=True).encode())
    return file_digest(file, lambda: digest).hexdigest()


def is_intact(path: Path, expected: str | None = None) -> bool:
    """Whether it matches its own checksum, if it has one, and `expected`, if that is given."""
    try:
        if path.suffix == WEIGHTS_SUFFIX:
            with path.open("rb") as file:
                expected = _read_header(file)[1].get(_KEY, expected)
        return expected is None or checksum(path) == expected
    except ValueError:
        return False


def require_intact(paths: Iterable[PathLike]) -> None:
    """Files from before format version 3, and other people's, have no checksum and pass."""
    for path in map(Path, paths):
        if not is_intact(path):
            raise IsvqaError(
                f"{path} is damaged, and cannot be loaded: it no longer holds what was saved. "
                "Delete it, and copy or download it again."
            )


def save_weights(tensors: Mapping[str, Any], path: Path) -> None:
    """Write torch's tensors once, with room for the checksum, which is then filled in."""
    from safetensors.torch import save_file

    blank = "0" * 2 * xxh3_128().digest_size
    with atomic_write(path) as draft:
        packed = {name: tensor.contiguous() for name, tensor in tensors.items()}
        save_file(packed, draft, metadata={"format": "pt", _KEY: blank})
        with draft.open("r+b") as file:
            digest = _digest(file, is_weights=True)
            file.seek(0)
            header = file.read(int.from_bytes(file.read(8), "little"))
            file.seek(8 + header.index(f'"{blank}"'.encode()) + 1)
            file.write(digest.encode())


def add_checksums(paths: Iterable[Path]) -> None:
    """Give one to each of these weights files that has none yet."""
    for path in list(paths):
        with path.open("rb") as file:
            table, metadata = _read_header(file)
            start = file.tell()
        if _KEY in metadata:
            continue
        header = json.dumps({_METADATA: metadata | {_KEY: checksum(path)}} | table).encode()
        header += b" " * (-len(header) % 8)  # Tensors are mapped into memory, and must be aligned.
        with atomic_write(path) as draft, path.open("rb") as old, draft.open("wb") as new:
            new.write(len(header).to_bytes(8, "little") + header)
            old.seek(start)
            shutil.copyfileobj(old, new, 2**20)


def _read_header(file: BufferedIOBase) -> tuple[dict[str, Any], dict[str, str]]:
    """The table of tensors and the metadata. It leaves the file at the first tensor."""
    size = int.from_bytes(file.read(8), "little")
    table = json.loads(file.read(size)) if size <= _MAX_HEADER_BYTES else None
    if not isinstance(table, dict):
        raise ValueError("not a safetensors file")
    metadata = table.pop(_METADATA, None) or {}
    return table, metadata
