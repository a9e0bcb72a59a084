"""What is kept only to save time. It has a size limit, and losing any of it changes no result."""

import logging
import math
import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from cachetools import LRUCache
from huggingface_hub import cached_assets_path
from xxhash import xxh3_64

from isvqa_hf.errors import IsvqaError

logger = logging.getLogger(__name__)

LIMIT_VARIABLE, DEFAULT_GIGABYTES = "ISVQA_CACHE_GB", 20
_ROOT = "isvqa_hf"
_DISPOSABLE = ("*.safetensors", "*.sqlite")
_DATABASE_SHARE = 0.25  # Of the limit, for any one database.
_PATIENCE_SECONDS = 30  # For another job that is writing.
_HOUR = 3600

_unwritten: LRUCache[tuple[Path, bytes], bytes] = LRUCache(2**29, getsizeof=len)
_unwritten_lock = threading.Lock()


def cache_folder(kind: str, name: str = "default") -> Path:
    return cached_assets_path(_ROOT, kind, name)


def cache_limit() -> float:
    """In bytes, for everything under `cache_folder` together."""
    given = os.environ.get(LIMIT_VARIABLE) or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if (gigabytes := float(given)) > 0:
            return gigabytes * 1e9
    raise IsvqaError(f"{LIMIT_VARIABLE} is {given!r}. Give a number of gigabytes above 0.")


def trim_caches(in_use: Collection[Path] = ()) -> None:
    """Note that these files were used now, and delete the longest unused down to the limit."""
    for path in in_use:
        with suppress(OSError):
            os.utime(path)
    root, files = cache_folder("regions").parent.parent, []
    for path in (path for pattern in _DISPOSABLE for path in root.rglob(pattern)):
        with suppress(OSError):  # Another job may be trimming too.
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    excess = sum(size for _, size, _ in files) - cache_limit()
    for _, size, path in sorted(files):
        if excess > 0 and path not in in_use:
            with suppress(OSError):
                path.unlink()
                excess -= size
    if excess > 0:
        _warn_once(
            f"This job needs more than the cache's {cache_limit() / 1e9:g} GB, so a later one will "
            f"delete part of {root}. To keep it, name a --region_store or raise {LIMIT_VARIABLE}."
        )


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)


class BlobCache:
    """Bytes by key in an SQLite file, for any number of threads and processes.

    A value that fails its checksum counts as missing. What cannot be written stays in memory.

    Args:
        is_bounded: False for a file in a folder that the user named, which is never trimmed.
    """

    def __init__(self, path: Path, is_bounded: bool = True) -> None:
        self.path = path
        self._most_bytes = _DATABASE_SHARE * cache_limit() if is_bounded else math.inf

    def read(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """The values of those keys that it has."""
        keys = list(keys)
        with _unwritten_lock:
            found = {key: own for key in keys if (own := _unwritten.get((self.path, key)))}
        query, stale = "SELECT value, checksum, hour FROM blobs WHERE key = ?", []
        with self._database() as database:
            if database is None:
                return found
            for key in keys:
                for value, checksum, hour in database.execute(query, [key]):
                    if isinstance(value, bytes) and checksum == _checksum(key, value):
                        found[key] = value
                        stale += [(_hour(), key)] * (hour != _hour())
                    else:
                        _warn_once(f"{self.path} has damaged entries. They are computed again.")
            if stale and self._most_bytes < math.inf:
                database.executemany("UPDATE blobs SET hour = ? WHERE key = ?", stale)
        return found

    def write(self, values: Mapping[bytes, bytes]) -> None:
        is_written = False
        with self._database() as database:
            if database:
                rows = [(key, _hour(), _checksum(key, own), own) for key, own in values.items()]
                database.executemany("REPLACE INTO blobs VALUES (?, ?, ?, ?)", rows)
                self._trim(database)
                database.commit()
                is_written = True
        if not is_written:
            with _unwritten_lock:
                _unwritten.update({(self.path, key): own for key, own in values.items()})

    def _trim(self, database: sqlite3.Connection) -> None:
        """A tenth at a time. SQLite uses the freed pages again, so the file stops growing."""
        pages, free, size = (
            database.execute(f"PRAGMA {name}").fetchone()[0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        if (used := (pages - free) * size) > self._most_bytes:
            oldest = "SELECT rowid FROM blobs ORDER BY hour, rowid LIMIT ?"
            [count] = database.execute("SELECT count(*) FROM blobs").fetchone()
            share = 1 - 0.9 * self._most_bytes / used
            database.execute(
                f"DELETE FROM blobs WHERE rowid IN ({oldest})", [math.ceil(share * count)]
            )

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection | None]:
        """None if it cannot be opened. A later failure ends the caller's block quietly."""
        is_open = False
        try:
            with closing(sqlite3.connect(self.path, _PATIENCE_SECONDS)) as database, database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute(
                    "CREATE TABLE IF NOT EXISTS blobs "
                    "(key BLOB PRIMARY KEY, hour INTEGER, checksum BLOB, value BLOB)"
                )
                is_open = True
                yield database
        except (sqlite3.Error, UnicodeError) as error:
            _warn_once(f"{self.path} cannot be used ({error}). It only saves time.")
            if getattr(error, "sqlite_errorname", "").startswith(
                ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            ):
                with suppress(OSError):
                    self.path.unlink()
            if not is_open:
                yield None


def _checksum(key: bytes, value: bytes) -> bytes:
    digest = xxh3_64(key)
    digest.update(value)
    return digest.digest()


def _hour() -> int:
    return int(time.time() // _HOUR)
