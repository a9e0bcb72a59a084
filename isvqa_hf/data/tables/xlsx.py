"""An Excel workbook, with each cell as the text that its author typed."""

import datetime
import io
import re
import warnings
import zipfile
import zlib
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, Self

from tqdm.auto import tqdm

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables import base
from isvqa_hf.data.tables.base import Unreadable
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.limits import MAX_FILE_BYTES

_UNSAVED = Unreadable(
    "is a formula whose value was never saved. Open the workbook in a spreadsheet and save it."
)
_MERGED_SIDEWAYS = Unreadable("is merged with the one to its left. Give each column its own cell.")


@dataclass
class SheetLayout:
    """Rows and columns count from 1, as in the file."""

    merged: list[Any] = field(default_factory=list)  # Left, top, right and bottom.
    unsaved: dict[int, list[int]] = field(default_factory=lambda: defaultdict(list))  # By row.

    @classmethod
    def of(cls, archive: zipfile.ZipFile, sheet: Any) -> Self:
        from defusedxml.ElementTree import iterparse  # type: ignore[import-untyped]
        from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries

        layout, content = cls(), archive.read(sheet._worksheet_path)
        if not re.search(rb"mergeCell|[<:]f[ />]", content):
            return layout
        # XlsxWriter stores 0 for each formula, and asks the spreadsheet to work them all out.
        asks_to_calculate = re.search(
            rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")
        )
        row = 0
        for _, element in iterparse(io.BytesIO(content)):
            if element.tag.endswith("}mergeCell"):
                layout.merged.append(range_boundaries(element.get("ref")))
            elif element.tag.endswith("}row"):
                row, column = int(element.get("r", row + 1)), 0
                for cell in element:
                    column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                    value = cell.findtext("{*}v")
                    # A formula that gave empty text has the type "str".
                    is_blank = not value and cell.get("t") not in ("str", "inlineStr")
                    is_stand_in = value == "0" and asks_to_calculate
                    if cell.find("{*}f") is not None and (is_blank or is_stand_in):
                        layout.unsaved[row].append(column)
                element.clear()
        return layout

    def whole_header(self, number: int, header: list[Any]) -> list[Any]:
        """A header that spans columns numbers them: "Photo" becomes "Photo 1" and "Photo 2"."""
        header = list(header)
        for left, top, right, _ in self.merged:
            if top == number and left < right and left <= len(header) and header[left - 1]:
                title = header[left - 1]
                header[left - 1 : right] = [f"{title} {n}" for n in range(1, right - left + 2)]
        return header

    def whole_rows(self, lines: Iterable[tuple[int, list[Any]]]) -> list[tuple[int, list[Any]]]:
        """The rows that are not empty. A cell that spans rows belongs to each of them."""
        rows = {}
        for number, cells in lines:
            for column in self.unsaved.get(number, ()):
                if column <= len(cells):
                    cells[column - 1] = _UNSAVED
            if any(cells):
                rows[number] = cells
        numbers = list(rows)
        for left, top, right, bottom in self.merged:
            if top not in rows or left > len(rows[top]) or not (value := rows[top][left - 1]):
                continue
            width = min(right, len(rows[top])) - left + 1
            for number in numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]:
                rows[number][left - 1 : right] = [value, *[_MERGED_SIDEWAYS] * (width - 1)]
        return list(rows.items())


WORKBOOK_ROWS = 1_048_576

_RETYPE = "Format the column as Text, and type it again."
_FORMAT_LITERALS = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].')
# What zipfile, the XML parser and openpyxl raise for a file that is no whole workbook.
_BROKEN = (zipfile.BadZipFile, zlib.error, OSError, SyntaxError, LookupError, TypeError, ValueError)


def read_xlsx(path: Path, reading: ReadOptions, sheet_name: str | None = None) -> base.Table:
    """The sheet of that name, or else the only visible one that has the question column."""
    from openpyxl import load_workbook

    with _opening(path), zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_BYTES:
            raise IsvqaError(f"{path}: holds over {MAX_FILE_BYTES:,} bytes unpacked. Split it.")
        book = load_workbook(path, read_only=True, data_only=True, keep_links=False)
        try:
            sheet, number, header = _find_header(path, _sheets(path, book, sheet_name), reading)
            layout = SheetLayout.of(archive, sheet)
            header = layout.whole_header(number, header)
            # Formatting can reach the last column, and notes may stand beside the table.
            width = 1 + max(position for position, cell in enumerate(header) if cell)
            below = tqdm(islice(_lines(sheet, width), number, WORKBOOK_ROWS), "Opening", delay=2)
            lines = layout.whole_rows(below)
        finally:
            book.close()
    name = f"{path}:{sheet_name}" if sheet_name else str(path)
    return base.table_under(name, header, lines, reading.problems)


@contextmanager
def _opening(path: Path) -> Iterator[None]:
    try:
        # openpyxl warns of each style and extension that it skips.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    except IsvqaError:
        raise
    except _BROKEN as error:
        cause = cause_of(error)
        raise IsvqaError(
            f"{path}: cannot be read as a workbook ({cause}). Save it as .xlsx, with no password."
        ) from error


def _sheets(path: Path, book: Any, name: str | None) -> list[Any]:
    if name is None:
        return [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    if named := [sheet for sheet in book.worksheets if sheet.title.lower() == name.lower()]:
        return named
    raise IsvqaError(f"{path}: there is no sheet {name!r}. Use: {', '.join(book.sheetnames)}.")


def _find_header(path: Path, sheets: list[Any], reading: ReadOptions) -> tuple[Any, int, list[Any]]:
    tops = {sheet: list(islice(_lines(sheet), base.ROWS_SEARCHED_FOR_HEADER)) for sheet in sheets}
    found = []
    for sheet, top in tops.items():
        if ranks := list(filter(None, (base.header_rank(*line, reading) for line in top))):
            found.append((sheet, *top[min(ranks)[1] - 1]))
    if not found:
        raise base.missing_header(path, (row for top in tops.values() for _, row in top), reading)
    if len(found) > 1:
        titles = [sheet.title for sheet, *_ in found]
        raise IsvqaError(
            f"{path}: the sheets {', '.join(titles)} all hold questions. "
            f"Choose one, as in {path}:{titles[0]}"
        )
    return found[0]


def _lines(sheet: Any, width: int | None = None) -> Iterator[tuple[int, list[Any]]]:
    sheet.reset_dimensions()  # Some programs write a size that would cut the table short.
    for number, row in enumerate(sheet.iter_rows(max_col=width), start=1):
        yield number, [_typed_text(cell) for cell in row]


def _typed_text(cell: Any) -> str | base.Unreadable:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        return base.Unreadable(f"is the error {value}. Mend its formula.", value)
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    shown_as = cell.number_format.lower()
    if isinstance(value, int | float):
        codes = _FORMAT_LITERALS.sub("", shown_as)
        if "%" in codes:
            return f"{100 * value:.12g}%"
        if "%" in shown_as.replace("_%", ""):  # As a literal, the sign does not scale the number.
            return f"{value:.15g}%"
        if "?/" in codes and value % 1:
            return base.Unreadable(
                f"was turned into a fraction by the spreadsheet. {_RETYPE}", str(value)
            )
        digits = len(shown_as) if re.fullmatch("0+", shown_as) else 0
        return (
            f"{value:.15g}".zfill(digits) if isinstance(value, float) else str(value).zfill(digits)
        )
    if isinstance(value, datetime.time) and shown_as in ("h:mm", "hh:mm"):
        return f"{value.hour:0{shown_as.count('h')}}:{value.minute:02}"
    if isinstance(value, datetime.date) and shown_as.replace("\\", "") == "yyyy-mm-dd":
        return f"{value:%Y-%m-%d}"
    cause = f"was turned into a date or time ({value}) by the spreadsheet. {_RETYPE}"
    return base.Unreadable(cause, str(value).removesuffix(" 00:00:00"))
