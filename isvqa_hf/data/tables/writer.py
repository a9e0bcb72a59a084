"""Writing tables that read back the same, and in which no cell can run as a formula."""

import csv
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from isvqa_hf.data.tables.delimited import shield
from isvqa_hf.records import Example
from isvqa_hf.text import UNKNOWN_ANSWER
from isvqa_hf.utils.files import atomic_write

_PLAIN_NUMBER = re.compile(r"(0|-?[1-9][0-9]{0,8})(\.[0-9]{0,4}[1-9])?")
_MARK_COLOR, _COLUMN_WIDTH = "FFE699", 24


class Marked(str):
    """A cell that a workbook highlights."""


def confidence_cell(score: float | None, decimals: int = 4) -> str:
    return "" if score is None else f"{score:.{decimals}f}".rstrip("0").rstrip(".")


def write_sheet(path: Path, rows: Iterable[Sequence[str]], separator: str = ",") -> None:
    """As .xlsx, or else as CSV. The first row is the header. A link is written through."""
    with atomic_write(path.resolve()) as draft:
        if path.suffix.lower() == ".xlsx":
            _write_workbook(draft, rows)
            return
        # The byte-order mark is how Excel knows that a file is UTF-8.
        with draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
            csv.writer(file, delimiter=separator).writerows(map(shield, row) for row in rows)


def _write_workbook(path: Path, rows: Iterable[Sequence[str]]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet: Any = book.create_sheet("answers")
    sheet.freeze_panes, sheet.sheet_format.defaultColWidth = "B2", _COLUMN_WIDTH
    for number, row in enumerate(rows):
        cells = [WriteOnlyCell(sheet) for _ in row]
        for cell, text in zip(cells, row, strict=True):
            fill_cell(cell, text, is_header=number == 0)
        sheet.append(cells)
    book.save(path)


def fill_cell(cell: Any, text: str, is_header: bool = False) -> None:
    """Put text into a workbook's cell. A colour that a person gave it stays."""
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.styles import Alignment, Font, PatternFill

    if _PLAIN_NUMBER.fullmatch(text):
        cell.value = float(text) if "." in text else int(text)
    elif text:
        cell.value = ILLEGAL_CHARACTERS_RE.sub(" ", text).encode(errors="replace").decode()
        cell.data_type = "s"  # openpyxl would make "=..." a formula, and "#N/A" an error.
    else:
        cell.value = None
    if is_header:
        cell.font, cell.alignment = Font(bold=True), Alignment(wrap_text=True)
    if isinstance(text, Marked):
        cell.fill = PatternFill("solid", fgColor=_MARK_COLOR)
    elif cell.has_style and str(cell.fill.fgColor.rgb).endswith(_MARK_COLOR):
        cell.fill = PatternFill()


def write_table(path: Path, examples: Sequence[Example]) -> None:
    """For questions with one answer. Photo paths start from the table's folder."""
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["images", "question", "answer"])
        for example in examples:
            [answer] = example.answers
            writer.writerow([images_cell(example.images, path.parent), example.question, answer])


def write_json_lines(path: Path, examples: Sequence[Example]) -> None:
    """Keeps all that decides a score: ids, every answer, types, kinds, groups and the rule."""
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8") as file:
        for example in examples:
            row = {
                "question_id": example.question_id,
                "images": _relative(example.images, path.parent),
                "question": example.question,
                "options": example.options,
                # A blank would be dropped on reading, and the official rule counts people.
                "answers": [answer.strip() or UNKNOWN_ANSWER for answer in example.answers],
                "question_type": example.question_type,
                "answer_type": example.answer_type,
                "multiple_choice_answer": example.consensus,
                "accuracy_rule": example.accuracy_rule,
                "kind": example.kind and example.kind.to_json(),
                "group": example.group,
            }
            print(json.dumps({name: value for name, value in row.items() if value}), file=file)


def _relative(images: Sequence[str | None], folder: Path) -> list[str]:
    names = [_path_from(folder, path) if path else "" for path in images]
    # Spaces around a cell are dropped on reading.
    return [name if name == name.strip() else f"./{name}/" for name in names]


def _path_from(folder: Path, path: str) -> str:
    try:
        return os.path.relpath(path, folder)
    except ValueError:  # On Windows, no relative path leads to another drive.
        return os.path.abspath(path)


def images_cell(images: Sequence[str | None], folder: Path) -> str:
    names = _relative(images, folder)
    joined = "|".join(names)
    # A list holds any name and a missing last camera, and never starts as a formula does.
    is_plain = (
        joined.split("|") == names and all(names) and (joined[0].isalnum() or joined[0] == ".")
    )
    return joined if is_plain else repr(names)
