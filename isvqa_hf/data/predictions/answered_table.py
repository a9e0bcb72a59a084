"""The user's own table, written back with each question's answer and confidence."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from isvqa_hf.data.predictions import Prediction, ground_columns
from isvqa_hf.data.predictions.layouts import ASKED_ABOUT
from isvqa_hf.data.predictions.matching import set_labels
from isvqa_hf.data.tables.base import Table, Unreadable, base64_photo, column_name
from isvqa_hf.data.tables.writer import confidence_cell, write_sheet
from isvqa_hf.data.tables.xlsx import WORKBOOK_ROWS
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.utils.files import require_writable


def check_answered_table(path: Path, rows: int) -> None:
    if path.suffix.lower() not in (".csv", ".xlsx"):
        raise IsvqaError(f"{path}: the table is written as .csv or .xlsx. Use one of those.")
    if path.suffix.lower() == ".xlsx" and rows >= WORKBOOK_ROWS:
        raise IsvqaError(f"{path}: a sheet cannot hold {rows:,} rows. Write a .csv file.")
    require_writable(path.parent)


def table_to_answer(tables: Sequence[Table] | None, examples: Sequence[Example]) -> Table:
    """The user's tables as one, or a plain one for data that did not come as tables."""
    if tables is None:
        columns = ["question_id", "images", "question", "answers"]
        rows = ((e.source, {name: getattr(e, name) for name in columns}) for e in examples)
        return Table("data", columns, rows)
    first = tables[0]
    for table in tables:
        if different := set(table.columns) ^ set(first.columns):
            raise IsvqaError(
                f"{first.name} and {table.name} cannot be written as one --table, because only one "
                f"has the column {min(different)!r}. Predict on each alone, or use --output."
            )
    return replace(first, rows=chain.from_iterable(table.rows for table in tables))


def write_answered_table(
    path: Path, table: Table, predictions: Sequence[Prediction], examples: Sequence[Example]
) -> None:
    headers = list(table.headers or table.columns)
    further = {ASKED_ABOUT: set_labels([example.images for example in examples])}
    further |= ground_columns(predictions)
    for name in ("predicted_answer", "confidence", *further):
        while name in map(column_name, headers):  # The user's own column of that name stays.
            name += "_new"
        headers.append(name)

    def rows() -> Iterator[list[str]]:
        yield headers
        for (_, row), found, *rest in zip(table.rows, predictions, *further.values(), strict=True):
            own = (_text(row.get(name)) for name in table.columns)
            yield [*own, found["answer"], confidence_cell(found["score"]), *rest]

    write_sheet(path, rows(), table.separator)


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple):
        return "|".join(map(_text, cell))
    if isinstance(cell, Unreadable):
        return cell.shown
    if isinstance(cell, dict):  # Of a photo inside the table, only its name.
        return cell.get("path") or "" if "bytes" in cell else json.dumps(cell, default=str)
    return "" if cell is None or isinstance(cell, bytes) or base64_photo(str(cell)) else str(cell)
