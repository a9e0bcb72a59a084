"""Prediction files: `[{"question_id", "answer", ...}]` as JSON, or the same columns as CSV."""

import csv
import re
from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from isvqa_hf.data.annotations import format_suffix
from isvqa_hf.data.formats.json_records import Document
from isvqa_hf.data.tables.base import missing_column
from isvqa_hf.data.tables.delimited import read_rows
from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import atomic_write, read_json, require_writable, write_json
from isvqa_hf.records import Example
from isvqa_hf.text import whole_number

# A leading apostrophe keeps a spreadsheet from running a cell. Text that already has one in that
# place gets a second, so that reading back is exact.
_FORMULA = re.compile(r"(?!-?\d+(\.\d+)?\Z)'*[=+\-@\t\r]")


class Prediction(TypedDict):
    question_id: int | str
    answer: str
    score: float


_COLUMNS = list(Prediction.__annotations__)


def exported_id(question_id: str) -> int | str:
    """Plain numbers go out as numbers, which the VQA server demands; "007" stays text."""
    return int(question_id) if re.fullmatch(r"0|[1-9][0-9]{0,14}", question_id) else question_id


def check_output(path: Path) -> None:
    """Only an earlier prediction file may be replaced: a slip must not cost anyone their data."""
    if path.suffix.lower() not in (".json", ".csv"):
        raise IsvqaError(f"{path}: predictions are written as .json or .csv. Use one of those.")
    require_writable(path.parent)
    if path.is_dir() or (path.exists() and path.stat().st_size and not _is_ours(path)):
        raise IsvqaError(f"{path} exists and is not a prediction file. Choose another --output.")


def _is_ours(path: Path) -> bool:
    try:
        if format_suffix(path) == ".json":
            return list(next(Document(path, {}, read_json(path)).records()).fields) == _COLUMNS
        return read_rows(path, key_column="question_id").columns == _COLUMNS
    except IsvqaError:
        return False


def write_predictions(path: Path, predictions: Sequence[Prediction]) -> None:
    if format_suffix(path) == ".json":
        write_json(path, predictions)
        return
    # The byte-order mark is how Excel knows that a file is UTF-8.
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for row in predictions:
            writer.writerow(
                [_shield(str(row["question_id"])), _shield(row["answer"]), row["score"]]
            )


def _shield(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unshield(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def read_predictions(path: Path, examples: Sequence[Example]) -> list[str]:
    """The answer to each example, matched by id and, where ids repeat, by occurrence."""
    waiting: defaultdict[str, deque[str]] = defaultdict(deque)
    pairs = _read_pairs(path)
    for question_id, answer in pairs:
        waiting[whole_number(question_id)].append(answer)

    answers, unanswered = [], []
    for example in examples:
        if queue := waiting[whole_number(example.question_id)]:
            answers.append(queue.popleft())
        else:
            unanswered.append(example.question_id)
    surplus = [question_id for question_id, left in waiting.items() for _ in left]
    if unanswered or surplus:
        raise IsvqaError(
            f"{path}: its {len(pairs):,} predictions do not match the {len(examples):,} questions. "
            f"Questions without a prediction: {_some(unanswered)}. "
            f"Predictions without a question: {_some(surplus)}. Predict on this same data file."
        )
    return answers


def _read_pairs(path: Path) -> list[tuple[str, str]]:
    if format_suffix(path) == ".json":
        found = Document(path, {}, read_json(path)).records()
        return [(record.text("question_id"), record.text("answer")) for record in found]
    table = read_rows(path, key_column="question_id")
    if "answer" not in table.columns:
        raise missing_column(path, "answer", table.columns)
    return [(_unshield(row["question_id"]), _unshield(row["answer"])) for _, row in table.rows]


def _some(ids: list[str]) -> str:
    return f"{len(ids):,} (such as id {', '.join(ids[:3])})" if ids else "0"
