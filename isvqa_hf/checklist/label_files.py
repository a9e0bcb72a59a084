"""A person's decisions on disk: a table in the wide layout, and one beside it for the test."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from filelock import FileLock

from isvqa_hf.data.photo_paths import PhotoFinder
from isvqa_hf.data.reading import Reading
from isvqa_hf.data.tables.base import column_name, items_of
from isvqa_hf.data.tables.delimited import read_delimited, unshield
from isvqa_hf.data.tables.writer import images_cell, write_sheet
from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import require_writable

CONFIRMED, CORRECTED, SKIPPED, UNDONE = "confirmed", "corrected", "skipped", "undone: "
_PHOTOS, _STATUS = "images", "status ({})"


class ChangedMeanwhile(IsvqaError):
    """The set's row is no longer the one that the person was shown."""


@dataclass(frozen=True)
class Row:
    """One set's cells, by column name."""

    cells: Mapping[str, str] = field(default_factory=dict)

    def answer(self, question: str) -> str:
        return self.cells.get(column_name(question), "")

    def status(self, question: str) -> str:
        return self.cells.get(column_name(_STATUS.format(question)), "")

    def is_decided(self, question: str) -> bool:
        return bool(self.answer(question)) or self.status(question) == SKIPPED

    def typed(self, question: str) -> str | None:
        """What a person last gave, even if they took it back. None if they never saw it."""
        if self.is_decided(question):
            return self.answer(question)
        status = self.status(question)
        return status[len(UNDONE) :] if status.startswith(UNDONE.strip()) else None

    @property
    def revision(self) -> str:
        filled = sorted((name, cell) for name, cell in self.cells.items() if cell)
        return hashlib.sha256(json.dumps(filled).encode()).hexdigest()[:16]


@dataclass
class _Sheet:
    """A file as it is, with any columns and rows that a person added."""

    path: Path
    headers: list[str]
    rows: list[Row]
    places: dict[str, int]  # By the real path of a set, its row.
    separator: str = ","

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.exists():
            return cls(path, [_PHOTOS], [], {})
        reading = Reading()
        table, finder = read_delimited(path, reading), PhotoFinder(path.parent)
        if _PHOTOS not in table.columns or not any(n.startswith("status_(") for n in table.columns):
            raise IsvqaError(
                f"{path} exists and is not from `isvqa label`. Choose another --output."
            )
        found = list(table.rows)
        reading.problems.stop_on_errors()
        places = {
            os.path.realpath(finder.path(str(items_of(row[_PHOTOS], place)[0]))): number
            for number, (place, row) in enumerate(found)
        }
        headers = [
            unshield(h) or name for h, name in zip(table.headers or (), table.columns, strict=True)
        ]
        rows = [
            Row(dict(zip(map(column_name, headers), map(unshield, row.values()), strict=True)))
            for _, row in found
        ]
        return cls(path, headers, rows, places, table.separator)

    def put(self, photos: str, cells: Mapping[str, str]) -> None:
        known = set(map(column_name, self.headers))
        self.headers += [header for header in cells if column_name(header) not in known]
        number = self.places.setdefault(os.path.realpath(photos), len(self.rows))
        if number == len(self.rows):
            self.rows.append(Row({_PHOTOS: images_cell([photos], self.path.parent)}))
        changes = {column_name(header): cell for header, cell in cells.items()}
        self.rows[number] = Row({**self.rows[number].cells, **changes})
        names = list(map(column_name, self.headers))
        lines = ([row.cells.get(name, "") for name in names] for row in self.rows)
        write_sheet(self.path, [self.headers, *lines], self.separator)


class LabelFiles:
    """Every change reads the files again under a lock, so that it overwrites nobody's work."""

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() != ".csv":
            raise IsvqaError(f"{path}: the labels are written as .csv. End its name so.")
        path = path.expanduser().absolute()
        require_writable(path.parent)
        self.paths = path, path.with_stem(f"{path.stem}_test")
        self._lock = FileLock(path.with_name(f".{path.name}.lock"))
        self.refresh()

    def refresh(self) -> None:
        self._sheets = [_Sheet.read(path) for path in self.paths]

    def find(self, real_path: str) -> tuple[Row, bool | None]:
        """A set's row, and whether it is in the test file; None if it is in neither."""
        for is_test, sheet in enumerate(self._sheets):
            if (number := sheet.places.get(real_path)) is not None:
                return sheet.rows[number], bool(is_test)
        return Row(), None

    def change(
        self, photos: str, is_test: bool, revision: str, decisions: Mapping[str, tuple[str, str]]
    ) -> None:
        """Write each question's answer and status, if the set's row still has that `revision`."""
        cells = {question: answer for question, (answer, _) in decisions.items()}
        cells |= {_STATUS.format(question): status for question, (_, status) in decisions.items()}
        with self._lock:
            self.refresh()
            row, was_test = self.find(os.path.realpath(photos))
            if row.revision != revision:
                raise ChangedMeanwhile(
                    "This set was changed in another tab or in the file. Nothing was overwritten."
                )
            try:
                self._sheets[is_test if was_test is None else was_test].put(photos, cells)
            finally:
                self.refresh()
