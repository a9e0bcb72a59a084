"""Reading and writing files so that a mistake gives a message and never half a file."""

import gzip
import json
import os
import re
import shutil
import uuid
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.limits import MAX_FILE_BYTES, MAX_JSON_DEPTH

PathLike: TypeAlias = str | os.PathLike[str]

_PIECE_BYTES = 2**20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def read_text(path: Path, encoding: str | None = None, may_be_empty: bool = False) -> str:
    """The content, unpacked if the name ends in `.gz`. Without `encoding`, it must be UTF-8."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            # In pieces, because `read(size)` reserves that size at once.
            content = bytearray()
            while len(content) <= MAX_FILE_BYTES and (piece := file.read(_PIECE_BYTES)):
                content += piece
    except (OSError, EOFError, zlib.error) as error:
        cause = cause_of(error)
        raise IsvqaError(f"{path}: cannot be read ({cause}). Check the path and file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise IsvqaError(f"{path}: holds over {MAX_FILE_BYTES:,} bytes of text. Split it.")
    remedy = "Save it as UTF-8"
    remedy += ", or name its encoding, as in --encoding cp1252 or utf-16." if encoding else "."
    # The tables that we write have this mark, whatever the encoding of the user's other files.
    name = "UTF-8" if content.startswith(BOM_UTF8) else (encoding or "utf-8").upper()
    try:
        text = content.decode(name).removeprefix("\ufeff")
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise IsvqaError(f"{path}, line {line}: not {name} text. {remedy}") from error
    if "\0" in text:
        raise IsvqaError(f"{path}: not {name} text, for it holds zero bytes. {remedy}")
    if not (text.strip() or may_be_empty):
        raise IsvqaError(f"{path}: the file is empty. Check that it is the one you meant.")
    return text


def read_json(path: Path, encoding: str | None = None) -> Any:
    return parse_json(read_text(path, encoding), path)


def parse_json(text: str, place: object) -> Any:
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH and _nesting_depth(text) > MAX_JSON_DEPTH:
        raise IsvqaError(f"{place}: nested deeper than {MAX_JSON_DEPTH} levels. Flatten it.")
    try:
        return json.loads(text)
    except ValueError as error:
        raise IsvqaError(f"{place}: not valid JSON ({error}). Mend it there.") from error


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
    """Yield a draft path that takes the place of `path` only once it is whole.

    A file keeps its permissions. A link is replaced, for it may lead into the Hub's cache.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with writing(path):
            yield draft
            flush(draft)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path, kind: type[Exception] = OSError) -> Iterator[None]:
    """Turn a full disk into one message. `kind` is how the writer reports one."""
    try:
        yield
    except IsvqaError:
        raise
    except kind as error:
        cause = cause_of(error)
        raise IsvqaError(
            f"{path} cannot be written ({cause}). What was there is unharmed: "
            "make room or choose another place, and run the command again."
        ) from error


def flush(path: Path) -> None:
    """Wait until the file would outlast a power cut."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def write_json(path: Path, content: Any) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n", encoding="utf-8")


def require_writable(folder: Path) -> None:
    """Find out before long work, not after it, that its result has nowhere to go."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise IsvqaError(f"{nearest} is not a folder that can be written to. Choose another place.")


def require_new_file(path: Path, flag: str) -> None:
    if path.exists():
        raise IsvqaError(f"{path} exists already. Choose another {flag}.")
    require_writable(path.parent)
