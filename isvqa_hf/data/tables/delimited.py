"""A CSV file as spreadsheets and people save it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables import base
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_FILE_BYTES

_SEPARATORS = ",;\t|"
_CHARACTERS_SEARCHED_FOR_HEADER = 2**17
# A leading apostrophe keeps a spreadsheet from running a cell. Text that already has one in that
# place gets a second, so that reading back is exact.
_FORMULA = re.compile(r"(?!-?\d+(\.\d+)?\Z)'*[=+\-@\t\r]")


def read_delimited(path: Path, reading: ReadOptions) -> base.Table:
    """The header is the first row that names a known column; that settles the separator."""
    csv.field_size_limit(MAX_FILE_BYTES)  # A cell may hold a photo.
    text = reading.text(path)
    separator, header_number, header = _find_header(path, text, reading)
    lines = islice(_lines(path, text, separator, len(header)), header_number, None)
    return replace(
        base.table_under(str(path), header, lines, reading.problems), separator=separator
    )


def read_rows(path: Path, key_column: str) -> base.Table:
    """All the rows of any UTF-8 table that has `key_column`."""
    reading = ReadOptions(columns={"question": key_column})
    table = read_delimited(path, reading)
    rows = list(table.rows)
    reading.problems.stop_on_errors()
    return replace(table, rows=rows)


def shield(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unshield(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def _lines(path: Path, text: str, separator: str, width: int) -> Iterator[tuple[int, list[str]]]:
    number = 0
    try:
        for number, cells in enumerate(_split(text, separator, strict=True), start=1):
            if _swallows_rows(separator.join(cells), separator, width):
                raise IsvqaError(
                    f"{path}, row {number}: a cell opens a quote that only a later row closes, so "
                    "the rows between would be lost. Remove the stray quote. If the cell really "
                    "has several lines, save the table as .xlsx."
                )
            yield number, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise IsvqaError(
            f"{path}, row {number + 1}: cannot be split into cells ({error}). Check its quotes."
        ) from error


def _swallows_rows(row: str, separator: str, width: int) -> bool:
    """Two stray quotes make valid CSV. Their sign is that lines of one row are whole rows."""
    if width < 2 or not ("\n" in row or "\r" in row):
        return False

    def kind(cell: str) -> tuple[bool, bool]:
        return cell.isdecimal(), bool(re.search(r"\.\w+$", cell))

    first, *others = (line.split(separator) for line in row.splitlines())
    return len(first) >= width and any(
        len(cells) == width and kind(cells[0]) == kind(first[0]) for cells in others
    )


def _split(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(path: Path, text: str, reading: ReadOptions) -> tuple[str, int, list[str]]:
    start = text[:_CHARACTERS_SEARCHED_FOR_HEADER]
    candidates = [
        (separator, number, cells)
        for separator in _SEPARATORS
        for number, cells in enumerate(
            islice(_split(start, separator, strict=False), base.ROWS_SEARCHED_FOR_HEADER), start=1
        )
    ]
    ranked = [
        (rank, found) for found in candidates if (rank := base.header_rank(*found[1:], reading))
    ]
    if not ranked:
        raise base.missing_header(path, (cells for *_, cells in candidates), reading)
    return min(ranked, key=lambda item: item[0])[1]
