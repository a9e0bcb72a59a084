"""The journal beside label files. It is only added to, so no later save can lose a decision."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from isvqa_hf.data.photos import keys_by_content
from isvqa_hf.data.reading import Problems, ReadOptions
from isvqa_hf.data.tables.base import items_of, photos_in
from isvqa_hf.data.tables.delimited import read_delimited
from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import parse_json, writing

FORMAT_VERSION = 1
SUFFIX, TEST_ENDING = ".journal", "_test"
_REMEDY = "Run your `isvqa label` command once, which mends the file, and try again."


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


def content_of(keys: Sequence[str]) -> str:
    """The fingerprint of a set, from its photos' keys. The part before "-" ignores their order."""
    orders = (" ".join(own).encode() for own in (sorted(keys), keys))
    return "-".join(hashlib.sha256(order).hexdigest()[:16] for order in orders)


def require_up_to_date(path: Path, reading: ReadOptions) -> None:
    """Refuse label files that lack saved decisions, or whose photos are no longer those labelled.

    `isvqa label` mends both, but either can happen while it is not running.
    """
    is_test = not path.with_suffix(SUFFIX).exists()
    stem = path.stem.removesuffix(TEST_ENDING) if is_test else path.stem
    versions = {own["revision"]: own for own in Journal(path.with_name(stem + SUFFIX)).unread()}
    if not versions:
        return
    table = read_delimited(path, ReadOptions(encoding=reading.encoding))
    if "revision" not in table.columns:
        return
    rows = [(place, row, versions.get(row["revision"])) for place, row in table.rows]
    opened = [own for *_, own in rows if own and own["is_test"] == is_test]
    seen, held = max((own["version"] for own in opened), default=0), {o["number"] for o in opened}
    behind = sum(
        own["is_test"] == is_test
        and own["version"] > seen
        and (number in held or not own["absence"])
        for number, own in {own["number"]: own for own in versions.values()}.items()
    )
    if behind:
        raise IsvqaError(
            f"{path} is out of date for {behind:,} of the saved sets, as happens when a "
            f"spreadsheet saves an older copy. {_REMEDY}"
        )
    if not reading.needs_photos:
        return

    finder = reading.finder(path.parent)
    sets = {
        place: [p for name in items_of(cell, place) for p in photos_in(name, place, finder) if p]
        for place, row, own in rows
        if own and own["content"] and (cell := row.get("images")) == own["cells"].get("images")
    }
    keys = keys_by_content({p: place for place, photos in sets.items() for p in photos}, Problems())
    for place, _, own in rows:
        # A photo that is missing or broken has a message of its own.
        if own and place in sets and all(photo in keys for photo in sets[place]):
            now = content_of([keys[photo] for photo in sets[place]])
            if now.partition("-")[0] != own["content"].partition("-")[0]:
                raise IsvqaError(
                    f"{place}: its photos have changed since it was labelled. {_REMEDY}"
                )
