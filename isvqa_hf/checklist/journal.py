"""A file that is only ever added to, so that no later save can take a decision out of it."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import parse_json, writing

FORMAT_VERSION = 1


class Journal:
    """A line of JSON for each change. The caller keeps other writers out meanwhile."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._position = 0

    @property
    def was_cut(self) -> bool:
        """Whether it has lost lines that were read."""
        return self._position > (self.path.stat().st_size if self.path.exists() else 0)

    def unread(self) -> Iterator[dict[str, Any]]:
        """The entries since the last call. A line that a crash tore was never reported as saved."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._position)
            lines = file.read()
        self._position += len(lines)
        for line in filter(None, lines.decode(errors="replace").splitlines()):
            change = None
            with suppress(IsvqaError):
                change = parse_json(line, self.path)
            match change:
                case {"format_version": int(version)} if version > FORMAT_VERSION:
                    raise IsvqaError(f"{self.path} is from a later isvqa_hf. Upgrade this one.")
                case {"entries": list(entries)}:
                    yield from entries

    def append(self, entries: list[dict[str, Any]], mode: int = 0o666) -> None:
        """All of the entries outlast a power cut, or none. `mode` bounds the file's permissions."""
        time = datetime.now().astimezone().isoformat(timespec="seconds")
        line = json.dumps({"format_version": FORMAT_VERSION, "time": time, "entries": entries})
        with writing(self.path), self.path.open("ab") as file:
            if (own := self.path.stat().st_mode & 0o777) & ~mode:
                self.path.chmod(own & mode)
            # The break comes first, so that it also ends a torn line.
            file.write(f"\n{line}".encode())
            file.flush()
            os.fsync(file.fileno())
