"""A person's decisions on disk: a table for training, one for the test, and their journal.

The journal has every version of every row, and the tables show the newest. A table's `revision`
column says which version each row was when a spreadsheet opened it. So when the spreadsheet saves,
what a person edited can be told from what is merely out of date.
"""

import logging
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.photo_paths import PhotoFinder
from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.base import column_name, is_question, items_of
from isvqa_hf.data.tables.delimited import read_delimited, unshield
from isvqa_hf.data.tables.journal import SUFFIX, TEST_ENDING, Journal
from isvqa_hf.data.tables.writer import write_sheet
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import split_kind
from isvqa_hf.utils.files import require_writable

logger = logging.getLogger(__name__)

CONFIRMED, CORRECTED, ENTERED, SKIPPED = "confirmed", "corrected", "entered", "skipped"
PHOTOS, GROUP, _REVISION = "images", "group", "revision"
_UNDONE = "undone:"  # Before an answer that was taken back, in files that have no journal.


@lru_cache(maxsize=2**12)
def column_of(header: str) -> str:
    """A question keeps its column when its kind is written or changed."""
    return column_name(split_kind(header, "A header of the labels")[0])


def _status_of(question: str) -> str:
    return f"status ({question})"


@dataclass(frozen=True)
class Row:
    """One version of what was decided about one set."""

    cells: Mapping[str, str] = field(default_factory=dict)  # The filled ones, by `column_of`.
    is_test: bool = False
    suggested: Mapping[str, str] = field(default_factory=dict)  # What the person was offered.
    content: str = ""  # The fingerprint of the photos that they saw.
    absence: Literal["", "deleted", "other photos"] = ""  # Why the tables leave it out.
    number: int = 0  # The same in all of a row's versions, and higher for later rows.
    version: int = 0  # Higher for later changes, of any row.
    revision: str = ""  # Names this version, even among those of other journals.

    def answer(self, question: str) -> str:
        return self.cells.get(column_of(question), "")

    def status(self, question: str) -> str:
        return self.cells.get(column_of(_status_of(question)), "")

    def suggestion(self, question: str) -> str:
        return self.suggested.get(column_of(question), "")

    def given(self, question: str) -> str | None:
        """What a person last gave: "" if they could not tell, and None if they never saw it."""
        answer, status = self.answer(question), self.status(question)
        if answer or status == SKIPPED:
            return answer
        return status.removeprefix(_UNDONE).strip() if status.startswith(_UNDONE) else None

    def with_cells(self, cells: Mapping[str, str]) -> "Row":
        """`cells` goes by header, and a blank one is emptied."""
        changed = {**self.cells, **{column_of(header): cell for header, cell in cells.items()}}
        return replace(self, cells={column: cell for column, cell in changed.items() if cell})

    def with_answer(self, question: str, answer: str, status: str, suggestion: str) -> "Row":
        suggested = {**self.suggested, column_of(question): suggestion}
        row = self.with_cells({question: answer, _status_of(question): status})
        return replace(row, suggested={column: own for column, own in suggested.items() if own})


@dataclass
class _Table:
    path: Path
    is_test: bool
    columns: list[str] = field(default_factory=list)
    separator: str = ","
    content: bytes | None = b""  # As it was last read or written. None if there was no file.
    is_behind: bool = False  # Whether the journal has something that it lacks.
    trouble: str = ""  # Why it cannot be read or written just now.

    def on_disk(self) -> bytes | None:
        return self.path.read_bytes() if self.path.exists() else None


class LabelFiles:
    """Hold `lock` from `refresh` to `record`, and nobody's work is overwritten."""

    def __init__(self, path: Path, checklist: Checklist, encoding: str | None = None) -> None:
        if path.suffix.lower() != ".csv":
            raise IsvqaError(f"{path}: the labels are written as .csv. End its name so.")
        path = path.expanduser().absolute()
        require_writable(path.parent)
        self.paths = path, path.with_stem(path.stem + TEST_ENDING)
        self.checklist, self.encoding = checklist, encoding
        self.lock = FileLock(path.with_name(f".{path.name}.lock"))
        self.notices: list[str] = []
        self.changes = 0  # It grows whenever `rows` changes.
        self._start_over()
        with self.lock:
            self._read(strictly=True)
            self._write()

    @property
    def troubles(self) -> list[str]:
        return [table.trouble for table in self._tables if table.trouble]

    def refresh(self) -> None:
        """Take in what other programs and people did, and put back what the tables have lost."""
        if self._journal.was_cut:
            self._start_over()
        self._read(strictly=False)
        self._write()

    def record(self, rows: Sequence[Row]) -> list[Row]:
        """Save new versions of rows. One without a number is a new row."""
        saved = self._record([(row, None) for row in rows])
        self._write()
        return saved

    def unasked_questions(self) -> list[str]:
        """Those that have answers, and are no longer on the checklist."""
        answered = set().union(*(row.cells for row in self.rows.values() if not row.absence))
        headers = (self._headers[column] for column in sorted(answered - set(self._own_columns)))
        return [split_kind(header, "")[0] for header in headers if is_question(header)]

    def reword(self, old: str, new: str) -> None:
        """Move the answers to one question into the column of another."""
        rows = [
            row.with_answer(new, row.answer(old), row.status(old), row.suggestion(old))
            for row in self.rows.values()
            if row.given(old) is not None and row.given(new) is None
        ]
        gone = column_of(old), column_of(_status_of(old))
        for table in self._tables:
            table.columns = [column for column in table.columns if column not in gone]
        self.record([row.with_answer(old, "", "", "") for row in rows])

    def photo_paths(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        """For each row, the photos or the subfolder that it names."""
        finder = PhotoFinder(self.paths[0].parent)
        for row in rows:
            names = items_of(row.cells.get(PHOTOS, ""), str(self.paths[row.is_test]))
            yield [finder.path(str(name)) for name in names if name]

    def notify(self, notice: str) -> None:
        logger.warning("%s", notice)
        self.notices.append(f"{time.strftime('%H:%M:%S')}: {notice}")

    def _start_over(self) -> None:
        self.changes += 1
        self.rows: dict[int, Row] = {}  # The newest version of each, by number.
        self._versions: dict[str, Row] = {}  # By revision.
        # What a table last had for a row under a revision, if a person had edited it there.
        self._last_read: dict[tuple[int, str], Row] = {}
        self._journal = Journal(self.paths[0].with_suffix(SUFFIX))
        self._tables = [_Table(path, bool(side)) for side, path in enumerate(self.paths)]
        questions = self.checklist.questions
        own = [PHOTOS, *map(self.checklist.with_kind, questions), *map(_status_of, questions)]
        self._own_columns = list(map(column_of, own))
        self._headers = {column_of(header): header for header in (*own, GROUP)}

    def _by_column(self, cells: Mapping[str, str]) -> dict[str, str]:
        for header in cells:
            self._headers.setdefault(column_of(header), header)
        return {column_of(header): cell for header, cell in cells.items() if cell}

    def _by_header(self, cells: Mapping[str, str]) -> dict[str, str]:
        return {self._headers[column]: cell for column, cell in cells.items()}

    def _record(self, changes: Sequence[tuple[Row, Row | None]]) -> list[Row]:
        """Each new version comes with the row of a table that it was merged from, if any."""
        entries = []
        for version, (row, read) in enumerate(changes, start=len(self._versions) + 1):
            entry: dict[str, Any] = vars(row) | {
                "cells": self._by_header(row.cells),
                "suggested": self._by_header(row.suggested),
                "number": row.number or version,
                "version": version,
                "revision": f"r{version}-{secrets.token_hex(3)}",
            }
            if read:
                entry["read"] = [read.revision, read.is_test, self._by_header(read.cells)]
            entries.append(entry)
        if entries:
            modes = (path.stat().st_mode | 0o600 for path in self.paths if path.exists())
            self._journal.append(entries, next(modes, 0o666))
        return self._read_journal()

    def _read_journal(self) -> list[Row]:
        rows = []
        for entry in self._journal.unread():
            read = entry.pop("read", None)
            entry.update((key, self._by_column(entry[key])) for key in ("cells", "suggested"))
            row = Row(**entry)
            if read:
                self._last_read[row.number, read[0]] = Row(self._by_column(read[2]), read[1])
            for own in (row, self.rows.get(row.number, row)):
                self._tables[own.is_test].is_behind = True
            self.rows[row.number] = self._versions[row.revision] = row
            rows.append(row)
        self.changes += len(rows)
        return rows

    def _read(self, strictly: bool) -> None:
        self._read_journal()
        contents = [table.on_disk() for table in self._tables]
        if contents == [table.content for table in self._tables] and not strictly:
            return
        found = []
        for table, content in zip(self._tables, contents, strict=True):
            table.content, table.trouble = content, ""
            try:
                found += [] if content is None else self._rows_in(table)
            except IsvqaError as error:
                if strictly:
                    raise
                # It is read again each time, and not written, until a person has mended it.
                table.content = b"unreadable"
                table.trouble = f"{error} Until then, your saves wait in {self._journal.path.name}."
        self._merge(found)

    def _rows_in(self, table: _Table) -> list[Row]:
        options = ReadOptions(encoding=self.encoding)
        read = read_delimited(table.path, options)
        if PHOTOS not in read.columns or not any(n.startswith("status_(") for n in read.columns):
            raise IsvqaError(
                f"{table.path} exists and is not from `isvqa label`. Choose another --output."
            )
        named = zip(read.headers or (), read.columns, strict=True)
        headers = [unshield(header) or column for header, column in named]
        self._by_column(dict.fromkeys(headers, ""))
        columns, rows = list(map(column_of, headers)), []
        for place, line in read.rows:
            cells = {
                c: unshield(cell) for c, cell in zip(columns, line.values(), strict=True) if cell
            }
            items_of(cells.get(PHOTOS, ""), place)
            rows.append(Row(cells, table.is_test, revision=cells.pop(_REVISION, "")))
        options.problems.stop_on_errors()
        table.columns = [column for column in columns if column != _REVISION]
        table.separator = read.separator
        return rows

    def _merge(self, found: list[Row]) -> None:
        """Give the journal what a person changed in the tables' rows, and nothing else."""
        changes: dict[int, tuple[Row, Row | None]] = {}
        present: dict[int, None] = {}
        newest = [0, 0]  # For each table, the last change that its editor can have seen.
        for number, read in self._identified(found):
            opened = self._versions.get(read.revision)
            row = changes[number][0] if number in changes else self.rows.get(number, Row())
            base = self._last_read.get((number, read.revision)) or opened or Row({}, row.is_test)
            if (merged := _with_edits(row, base, read)) != row or _differ(base, read):
                changes[number] = merged, read
            if opened and opened.is_test == read.is_test:
                newest[read.is_test] = max(newest[read.is_test], opened.version)
            self._tables[read.is_test].is_behind |= read.revision != row.revision
            present[number] = None

        readable = [table.content != b"unreadable" for table in self._tables]
        missing = [
            row
            for row in self.rows.values()
            if not (row.absence or row.number in present) and readable[row.is_test]
        ]
        deleted = [row for row in missing if row.version < newest[row.is_test]]
        changes |= {row.number: (replace(row, absence="deleted"), None) for row in deleted}
        for row in missing:
            self._tables[row.is_test].is_behind = True
        if deleted:
            self.notify(f"Rows that were deleted by hand: {len(deleted):,}. Their sets come back.")
        if lost := len(missing) - len(deleted):
            self.notify(
                f"The label files lacked {lost:,} of the saved sets, as happens when a spreadsheet "
                "saves an older copy. They were put back, and edits were kept."
            )
        self.rows = {n: self.rows[n] for n in present if n in self.rows} | self.rows
        self._record(list(changes.values()))

    def _identified(self, found: list[Row]) -> Iterator[tuple[int, Row]]:
        """Each with the number of its row: by its revision, or else by its photos.

        A row that is new gets a number below zero.
        """
        owners: dict[str, Row] = {}
        for read in found:
            # A person may copy a row, with its revision, to begin another.
            if opened := self._versions.get(read.revision):
                is_original = read.cells.get(PHOTOS) == opened.cells.get(PHOTOS)
                owners[read.revision] = read if is_original else owners.get(read.revision, read)
        strangers = [read for read in found if owners.get(read.revision) is not read]
        known = [row for row in self.rows.values() if not row.absence] if strangers else []
        numbers = dict(zip(self._places(known), (row.number for row in known), strict=True))
        places = self._places(strangers)
        for position, read in enumerate(found, start=1):
            if owners.get(read.revision) is read:
                yield self._versions[read.revision].number, read
            else:
                yield numbers.setdefault(next(places), -position), replace(read, revision="")

    def _places(self, rows: list[Row]) -> Iterator[str]:
        for row, paths in zip(rows, self.photo_paths(rows), strict=True):
            yield os.path.realpath(paths[0]) if paths else repr(sorted(row.cells.items()))

    def _write(self) -> None:
        for table in self._tables:
            if not table.is_behind or table.content == b"unreadable":
                continue
            rows = [r for r in self.rows.values() if r.is_test == table.is_test and not r.absence]
            filled = sorted(set().union(*(row.cells for row in rows)))
            columns = list(dict.fromkeys([*table.columns, *self._own_columns, *filled]))
            lines = ([*(row.cells.get(c, "") for c in columns), row.revision] for row in rows)
            header = [*map(self._headers.__getitem__, columns), _REVISION]
            try:
                if rows or table.content is not None:
                    write_sheet(table.path, [header, *lines], table.separator)
            except IsvqaError:
                table.trouble = (
                    f"{table.path} cannot be written. If a spreadsheet has it open, close it. "
                    f"Until then, your saves wait in {self._journal.path.name}."
                )
            else:
                table.content, table.is_behind, table.trouble = table.on_disk(), False, ""


def _differ(one: Row, other: Row) -> bool:
    return (one.cells, one.is_test) != (other.cells, other.is_test)


def _with_edits(row: Row, base: Row, read: Row) -> Row:
    """`row` with the changes that lead from `base` to `read`."""
    if row.absence == "deleted":
        row = replace(row, absence="")
    if not _differ(base, read):
        return row
    edits = {
        column: cell
        for column in (*base.cells, *read.cells)
        if (cell := read.cells.get(column, "")) != base.cells.get(column, "")
    }
    cells = {column: cell for column, cell in {**row.cells, **edits}.items() if cell}
    # A person who types another path says that the answers are about the photos there.
    content = row.content if cells.get(PHOTOS) == row.cells.get(PHOTOS) else ""
    is_test = row.is_test if read.is_test == base.is_test else read.is_test
    return replace(row, cells=cells, content=content, is_test=is_test)
