"""Answering many sets so that a job which was stopped goes on where it was."""

import json
import logging
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from isvqa_hf.data.photo_paths import file_and_page
from isvqa_hf.data.predictions import exported_id
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.utils.files import writing

logger = logging.getLogger(__name__)

_FIRST_PART = 16  # Questions, from which the system's pace is known.


def digest(content: object) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, default=str, sort_keys=True).encode())


def file_stamps(photos: Sequence[str | None]) -> list[tuple[int, int] | None]:
    """Each file's size and time, which show without reading it that it is the same as before."""
    files = (file_and_page(photo or "")[0] for photo in photos)
    found = (os.stat(file) if os.path.exists(file) else None for file in files)
    return [status and (status.st_size, status.st_mtime_ns) for status in found]


class Progress:
    """The answers so far, in a hidden folder beside the output, with a file for each process.

    Args:
        system: Differs for systems, or settings, that may answer differently.
    """

    def __init__(self, output: Path, system: str) -> None:
        self.output, self.system = output, system
        self.folder = output.with_name(f".{output.name}.progress")
        self._rank = os.environ.get("RANK", "0")

    @contextmanager
    def job(self) -> Iterator[None]:
        """Keeps a second job off the same output, and forgets the answers if it ends well."""
        is_first = self._rank == "0"
        lock = FileLock(self.output.with_name(f".{self.output.name}.lock"), blocking=False)
        try:
            held = lock.acquire() if is_first else nullcontext()
        except Timeout as error:
            raise IsvqaError(f"Another job is writing {self.output}. Wait for its end.") from error
        with held:
            yield
            if is_first:
                shutil.rmtree(self.folder, ignore_errors=True)

    def answers(
        self,
        examples: Sequence[Example],
        answer: Callable[[list[Example]], Sequence[Any]],
        seconds: float | None,
    ) -> list[Any]:
        """What `answer` gives for the examples, of which it is asked only those not yet answered.

        Args:
            seconds: The work between two saves, which is at least a set. None for all at once.
        """
        stamps = {images: file_stamps(images) for images in {e.images for e in examples}}
        keys = [
            digest([self.system, e.question, e.options, e.kind, e.images, stamps[e.images]])
            for e in examples
        ]
        done = self._read()
        waiting: dict[object, list[int]] = defaultdict(list)
        for row, (example, key) in enumerate(zip(examples, keys, strict=True)):
            if key not in done:
                waiting[example.images].append(row)
        sets = list(waiting.values())[::-1]
        if resumed := len(examples) - sum(map(len, sets)):
            logger.info("Going on from a stopped job, which left %s answers.", f"{resumed:,}")

        size: float = len(examples) if seconds is None else _FIRST_PART if seconds else 0
        with tqdm(
            desc="Answering", total=len(examples), initial=resumed, unit="question", delay=1
        ) as bar:
            while sets:
                rows = sets.pop()
                while sets and len(rows) < size:
                    rows += sets.pop()
                start = time.perf_counter()
                found = answer([examples[row] for row in rows])
                size = (seconds or 0) * len(rows) / max(time.perf_counter() - start, 1e-3)
                part = dict(zip((keys[row] for row in rows), found, strict=True))
                self._add(part)
                done |= part
                bar.update(len(rows))
        return [
            done[key] | {"question_id": exported_id(example.question_id)}
            for example, key in zip(examples, keys, strict=True)
        ]

    def _read(self) -> dict[str, Any]:
        done: dict[str, Any] = {}
        for path in self.folder.glob("*.jsonl"):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # A kill may have cut it short.
                    done |= json.loads(line)
        return done

    def _add(self, part: dict[str, Any]) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with (self.folder / f"{self._rank}.jsonl").open("a", encoding="ascii") as file:
                file.write("\n" + json.dumps(part))  # So that it never joins a line that was cut.
