"""Rows of a CSV file as spreadsheets and people save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import read_text

_SEPARATORS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 50


def read_rows(path: Path, key_column: str) -> tuple[list[str], list[tuple[str, dict[str, str]]]]:
    """The column names, and each row that is not empty with its place ("file, row 3").

    The header is the first row that names `key_column`; that also settles the separator.
    """
    text = read_text(path)
    separator, header_number, header = _find_header(path, text, key_column)
    columns = [name for name in header if name]
    if repeated := [name for name, count in Counter(columns).items() if count > 1]:
        raise IsvqaError(f"{path}: two columns are named {repeated[0]!r}. Remove or rename one.")
    last_column = max(position for position, name in enumerate(header) if name)

    rows = []
    number = 0
    try:
        for number, raw in enumerate(_split(text, separator, strict=True), start=1):
            cells = [cell.strip() for cell in raw]
            if number <= header_number or not any(cells) or _names(cells) == header:
                continue
            place = f"{path}, row {number}"
            if any(cells[last_column + 1 :]):
                raise IsvqaError(
                    f"{place}: there are more cells than columns. "
                    f"Put quotes around text that holds {separator!r}."
                )
            rows.append(
                (place, dict.fromkeys(columns, "") | dict(zip(header, cells, strict=False)))
            )
    except csv.Error as error:
        raise IsvqaError(
            f"{path}, row {number + 1}: cannot be split into cells ({error}). Check its quotes."
        ) from error
    if not rows:
        raise IsvqaError(f"{path}: there is a header but no rows. Add some.")
    return columns, rows


def missing_column(path: Path, wanted: str, found: list[str]) -> IsvqaError:
    shown = ", ".join(repr(name[:40]) for name in found[:12])
    return IsvqaError(f"{path}: there is no {wanted!r} column, only {shown}. Add or rename one.")


def _split(text: str, separator: str, strict: bool) -> Iterator[list[str]]:
    lines = io.StringIO(text, newline="")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _names(cells: list[str]) -> list[str]:
    return [re.sub(r"[\s_-]+", "_", cell.strip().lower()) for cell in cells]


def _find_header(path: Path, text: str, key_column: str) -> tuple[str, int, list[str]]:
    start = text[: csv.field_size_limit()]
    candidates = [
        (separator, number, _names(cells))
        for separator in _SEPARATORS
        for number, cells in enumerate(
            islice(_split(start, separator, strict=False), _ROWS_SEARCHED_FOR_HEADER), start=1
        )
    ]
    headers = [candidate for candidate in candidates if key_column in candidate[2]]
    if not headers:
        raise missing_column(path, key_column, max((names for *_, names in candidates), key=len))
    # A title may be the key word alone, so a row that names more columns comes first.
    return min(headers, key=lambda header: (sum(map(bool, header[2])) == 1, header[1]))
