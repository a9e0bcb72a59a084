"""Reading and writing files so that a mistake gives a message and never half a file."""

import gzip
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_FILE_BYTES, MAX_JSON_DEPTH

PathLike: TypeAlias = str | os.PathLike[str]

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def read_text(path: Path) -> str:
    """The content of a UTF-8 file, unpacked if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise IsvqaError(f"{path}: cannot be read ({cause}). Check the path and file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise IsvqaError(f"{path}: holds over {MAX_FILE_BYTES:,} bytes of text. Split it.")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise IsvqaError(f"{path}, line {line}: not UTF-8 text. Save it as UTF-8.") from error
    if not text.strip():
        raise IsvqaError(f"{path}: the file is empty. Check that it is the one you meant.")
    return text


def read_json(path: Path) -> Any:
    text = read_text(path)
    if _nesting_depth(text) > MAX_JSON_DEPTH:
        raise IsvqaError(f"{path}: nested deeper than {MAX_JSON_DEPTH} levels. Flatten it.")
    try:
        return json.loads(text)
    except ValueError as error:
        raise IsvqaError(f"{path}: not valid JSON ({error}). Mend it there.") from error


def _nesting_depth(json_text: str) -> int:
    """Counted before parsing, because the parser recurses."""
    unescaped = re.sub(rb"\\.", b"", json_text.encode())
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), dtype=np.uint8)
    is_quote = marks == ord('"')
    brackets = marks[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
    return int(steps.cumsum(dtype=np.int32).max(initial=0))


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def require_writable(folder: Path) -> None:
    """Find out before long work, not after it, that its result has nowhere to go."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise IsvqaError(f"{nearest} is not a folder that can be written to. Choose another place.")
