"""Changing some cells of a checklist's table, and nothing else that a person put in its file."""

import csv
import io
import logging
import re
import shutil
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.base import Table, column_name
from isvqa_hf.data.tables.delimited import read_delimited, shield
from isvqa_hf.data.tables.writer import (
    fill_cell,
)
from isvqa_hf.data.tables.xlsx import read_xlsx
from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import atomic_write, read_text

logger = logging.getLogger(__name__)

_SHEET = "answers"


def _is_workbook(path: Path) -> bool:
    return path.suffix.lower() == ".xlsx"


def open_table(path: Path) -> Table:
    options = ReadOptions()
    if not _is_workbook(path):
        read_text(path)  # Its message for another encoding names no flag.
        table = read_delimited(path, options)
    else:
        try:  # A person may have added sheets like ours, or have renamed it.
            table = read_xlsx(path, options, _SHEET)
        except IsvqaError:
            table = read_xlsx(path, options)
    is_ours = any(name.startswith(("confidence_(", "model_(")) for name in table.columns)
    if not (is_ours and "images" in table.columns):
        raise IsvqaError(
            f"{path} exists and is not from `predict --photos`. Choose another --table."
        )
    rows = list(table.rows)
    options.problems.stop_on_errors()
    return Table(table.name, table.columns, rows, table.headers, table.separator)


def edit_table(
    path: Path,
    separator: str,
    headers: Sequence[str],
    new_headers: Sequence[str],
    edits: Sequence[tuple[int, Mapping[str, str]]],
) -> None:
    """Each edit has a row's number, or 0 for a new row. New cells go beyond all that are filled."""
    sheet = _Workbook(path) if _is_workbook(path) else _Csv(path, separator)
    lines = list(sheet.lines())
    filled = [
        [n for n, cell in enumerate(line, start=1) if cell not in (None, "")] for line in lines
    ]
    last = max(number for number, columns in enumerate(filled, start=1) if columns)
    width = max(columns[-1] for columns in filled if columns)
    places = {column_name(header): n for n, header in enumerate(headers, start=1)}
    top = next(
        number
        for number, line in enumerate(lines, start=1)
        if len(line) >= len(headers) and column_name(line[places["images"] - 1]) == "images"
    )
    for column, header in enumerate(new_headers, start=width + 1):
        places[column_name(header)] = column
        sheet.put(top, column, header, is_header=True)
    for number, cells in edits:
        last += not number
        for name, text in cells.items():
            sheet.put(number or last, places[name], text)
    with atomic_write(path.resolve()) as draft:
        sheet.save(draft)


class _Csv:
    def __init__(self, path: Path, separator: str) -> None:
        self.separator = separator
        text = io.StringIO(read_text(path), newline="")
        self.rows = list(csv.reader(text, delimiter=separator, skipinitialspace=True))

    def lines(self) -> Iterator[Sequence[Any]]:
        return iter(self.rows)

    def put(self, row: int, column: int, text: str, is_header: bool = False) -> None:
        self.rows += ([] for _ in range(row - len(self.rows)))
        cells = self.rows[row - 1]
        cells += [""] * (column - len(cells))
        cells[column - 1] = shield(text)

    def save(self, draft: Path) -> None:
        width = max(map(len, self.rows))
        with draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = (cells + [""] * (width - len(cells)) for cells in self.rows)
            csv.writer(file, delimiter=self.separator).writerows(rows)


class _Workbook:
    def __init__(self, path: Path) -> None:
        from openpyxl import load_workbook

        self.path, self.book = path, load_workbook(path, rich_text=True)
        named = [sheet for sheet in self.book.worksheets if sheet.title.lower() == _SHEET]
        self.sheet: Any = next(
            sheet
            for sheet in named + [s for s in self.book.worksheets if s.sheet_state == "visible"]
            if any("images" in map(column_name, line) for line in sheet.values)
        )

    def lines(self) -> Iterator[Sequence[Any]]:
        return self.sheet.values

    def put(self, row: int, column: int, text: str, is_header: bool = False) -> None:
        fill_cell(self.sheet.cell(row, column), text, is_header)

    def save(self, draft: Path) -> None:
        with zipfile.ZipFile(self.path) as archive:
            # openpyxl drops these.
            has_more = any(
                name.startswith("xl/threadedComments/")
                or (
                    name.startswith("xl/drawings/")
                    and re.search(rb"[<:]sp[ >]", archive.read(name))
                )
                for name in archive.namelist()
            )
        if has_more:
            kept = self.path.with_stem(f"{self.path.stem} before {datetime.now():%Y-%m-%d %H%M%S}")
            shutil.copy2(self.path, kept)
            logger.warning("The workbook's shapes and threads of comments stay only in %s.", kept)
        self.book.save(draft)
