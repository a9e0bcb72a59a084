"""Records and tables in JSON, with the record's place in every message."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.base import Table, column_names
from isvqa_hf.errors import IsvqaError
from isvqa_hf.text import whole_number
from isvqa_hf.utils.files import parse_json


@dataclass(frozen=True, slots=True)
class Record:
    fields: dict[str, Any]
    place: str

    def __post_init__(self) -> None:
        if not isinstance(self.fields, dict):
            raise IsvqaError(
                f"{self.place}: found {self.fields!r:.60}. Give an object with named fields."
            )

    def text(self, name: str) -> str:
        return self._as_text(self._required(name), name)

    def optional_text(self, name: str) -> str | None:
        return None if self.fields.get(name) is None else self.text(name)

    def texts(self, name: str, inner: str | None = None) -> tuple[str, ...]:
        """A list of text, or with `inner` that field of each object in a list."""
        items = self._required(name)
        if not isinstance(items, list):
            raise IsvqaError(f"{self.place}: {name!r} must be a list. Put it in square brackets.")
        values = [item.get(inner) if inner and type(item) is dict else item for item in items]
        return tuple([v if type(v) is str else self._as_text(v, name) for v in values])

    def _required(self, name: str) -> Any:
        if name not in self.fields:
            raise IsvqaError(f"{self.place}: there is no {name!r} field. Add it.")
        return self.fields[name]

    def _as_text(self, value: Any, name: str) -> str:
        if isinstance(value, str):
            return value
        if type(value) in (int, float):
            return whole_number(str(value))
        raise IsvqaError(f"{self.place}: {name!r} holds {value!r:.60}. Give text or a number.")


@dataclass(frozen=True)
class Document:
    """A file's list of records, and the object around that list if there is one."""

    path: Path
    header: dict[str, Any]
    items: Any

    def rows(self) -> Iterator[tuple[str, Any]]:
        if not isinstance(self.items, list) or not self.items:
            raise IsvqaError(
                f"{self.path}: there is no list of records, or it is empty. Check the file."
            )
        return ((f"{self.path}, record {n}", item) for n, item in enumerate(self.items, start=1))

    def records(self) -> Iterator[Record]:
        return (Record(item, place) for place, item in self.rows())


def read_json_lines(path: Path, reading: ReadOptions) -> Table:
    text = reading.text(path)
    if text.lstrip().startswith("["):
        records = enumerate(parse_json(text, path), start=1)
        return table_of_records(
            str(path), ((f"{path}, record {n}", r) for n, r in records), reading
        )
    return table_of_lines(path, text, reading)


def has_object_a_line(text: str) -> bool:
    """In one JSON value, no object follows another without a comma."""
    return bool(re.match(r"\s*\{[^\r\n]*\}[ \t]*[\r\n]\s*\{", text))


def table_of_lines(path: Path, text: str, reading: ReadOptions) -> Table:
    records = []
    # Not `splitlines`, which also cuts at characters that JSON allows inside a string.
    for number, line in enumerate(io.StringIO(text, newline=None), start=1):
        place = f"{path}, line {number}"
        try:
            if line.strip():
                records.append((place, parse_json(line, place)))
        except IsvqaError as error:
            reading.problems.error("bad row", place, error)
    return table_of_records(str(path), records, reading)


def table_of_records(name: str, records: Iterable[tuple[str, Any]], reading: ReadOptions) -> Table:
    """A record may leave fields out."""
    names_of = cache(partial(column_names, name))
    columns: dict[str, str] = {}
    rows = []
    for place, record in records:
        if isinstance(record, dict):
            names = names_of(tuple(record))
            columns.update(zip(names, record, strict=True))
            rows.append((place, dict(zip(names, record.values(), strict=True))))
        else:
            cause = f"found {record!r:.60}. Give an object with named fields."
            reading.problems.error("bad row", place, cause)
    if not rows:
        reading.problems.stop_on_errors()
    return Table(name, list(columns), rows, list(columns.values()))
