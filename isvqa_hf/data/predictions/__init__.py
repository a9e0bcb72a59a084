"""Prediction files: writing ours, and reading any system's."""

import csv
import logging
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict, get_args

from isvqa_hf.choices import are_letters, chosen_option
from isvqa_hf.data.predictions.layouts import ASKED_ABOUT, GROUNDS, NOTES, PredictionFile
from isvqa_hf.data.predictions.matching import DataColumn, in_order_of, set_labels
from isvqa_hf.data.sources import format_suffix
from isvqa_hf.data.tables.base import items_of
from isvqa_hf.data.tables.delimited import read_rows, shield
from isvqa_hf.data.tables.json_rows import Document
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import amount_text
from isvqa_hf.records import Example
from isvqa_hf.replies import Unusable, final_answer, unusable
from isvqa_hf.utils.files import atomic_write, read_json, require_writable, write_json

logger = logging.getLogger(__name__)


class PlacedBox(TypedDict):
    view: int  # The photo's place in its set, from 0.
    box: list[float]  # x1, y1, x2, y2 in 0..1 of that photo


class Prediction(TypedDict):
    question_id: int | str
    answer: str
    score: float | None  # None from a system that gives no confidence.
    photo_shares: NotRequired[list[float]]  # For a set of several photos, by camera.
    answer_photo: NotRequired[str]  # The file's name, where the answer is a photo's number.
    objects: NotRequired[list[list[PlacedBox]]]  # For a count across views, each object's boxes.
    interval: NotRequired[list[float]]  # The low and high end, for an amount.
    unusable: NotRequired[Unusable]  # Why the reply holds no answer.
    declined: NotRequired[str]  # Why the system gives none.
    unfamiliar: NotRequired[str]  # How the question or the set is unlike its training.


_COLUMNS = ["question_id", "answer", "score", "question", ASKED_ABOUT]


def ground_columns(predictions: Sequence[Prediction]) -> dict[str, list[str]]:
    """The further columns of a table, for those that some prediction has."""
    columns = {
        "answer_photo": [found.get("answer_photo", "") for found in predictions],
        "photo_shares": [
            "|".join(f"{share:.2f}" for share in found.get("photo_shares", ()))
            for found in predictions
        ],
        "interval": [
            "|".join(map(amount_text, found.get("interval", ()))) for found in predictions
        ],
    }
    columns |= {name: [str(found.get(name, "")) for found in predictions] for name in NOTES}
    return {name: cells for name, cells in columns.items() if any(cells)}


def exported_id(question_id: str) -> int | str:
    """Plain numbers go out as numbers, which the VQA server demands; "007" stays text."""
    return int(question_id) if re.fullmatch(r"0|[1-9][0-9]{0,14}", question_id) else question_id


def check_output(path: Path) -> None:
    """Only an earlier prediction file may be replaced: a slip must not cost anyone their data."""
    if path.suffix.lower() not in (".json", ".csv"):
        raise IsvqaError(
            f"{path}: predictions are written as .json or .csv. For .xlsx, use --table."
        )
    require_writable(path.parent)
    if path.is_dir() or (path.exists() and path.stat().st_size and not _is_ours(path, 3, 5)):
        raise IsvqaError(f"{path} exists and is not a prediction file. Choose another --output.")


def check_submission(path: Path, examples: Sequence[Example]) -> None:
    if path.suffix.lower() != ".json":
        raise IsvqaError(f"{path}: a submission is JSON. End its name in .json.")
    require_writable(path.parent)
    if path.exists() and not _is_ours(path, 2):
        raise IsvqaError(f"{path} exists and is not a submission. Choose another --submission.")
    seen: set[str] = set()
    for example in examples:
        if example.question_id in seen or isinstance(exported_id(example.question_id), str):
            raise IsvqaError(
                f"{example.source}: VQA's server takes each id once and as a whole number, which "
                f"{example.question_id!r} is not. Give the official questions file."
            )
        seen.add(example.question_id)


def write_submission(path: Path, predictions: Sequence[Prediction]) -> None:
    write_json(
        path, [{"question_id": p["question_id"], "answer": p["answer"]} for p in predictions]
    )


def _is_ours(path: Path, *widths: int) -> bool:
    """Whether its columns are the first so many of ours."""
    try:
        if format_suffix(path) == ".json":
            columns = list(next(Document(path, {}, read_json(path)).records()).fields)
        else:
            columns = read_rows(path, key_column="question_id").columns
    except IsvqaError:
        return False
    columns = [name for name in columns if name not in GROUNDS]
    return any(columns == _COLUMNS[:width] for width in widths)


def write_predictions(
    path: Path, predictions: Sequence[Prediction], examples: Sequence[Example] = ()
) -> None:
    """With `examples`, each row says what was asked, so that it finds its question in any order."""
    rows: list[dict[str, Any]] = [dict(prediction) for prediction in predictions]
    if examples:
        labels = set_labels([example.images for example in examples])
        for row, example, label in zip(rows, examples, labels, strict=True):
            row |= {"question": example.question, ASKED_ABOUT: label}
    if format_suffix(path) == ".json":
        write_json(path, rows)
        return
    columns = {name: [row[name] for row in rows] for name in _COLUMNS[: 5 if examples else 3]}
    columns |= ground_columns(predictions)
    # The byte-order mark is how Excel knows that a file is UTF-8.
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(
            (shield("" if cell is None else str(cell)) for cell in row)
            for row in zip(*columns.values(), strict=True)
        )


def read_predictions(path: Path, examples: Sequence[Example]) -> list[str]:
    """The answer to each example."""
    return [found["answer"] for found in read_prediction_file(path, examples)]


def read_prediction_file(
    path: Path,
    examples: Sequence[Example],
    columns: Mapping[str, str] | Sequence[str] | None = None,
    data_names: Mapping[str, str] | None = None,
    data_column: DataColumn = lambda name: None,
) -> list[Prediction]:
    """One for each example. Its answer is what the reply says after any reasoning.

    Args:
        columns: The file's own name for each of our columns.
        data_names: The same for the data, whose names the file may share.
        data_column: Each example's cell in a column of the data, for files keyed by that column.
    """
    file = in_order_of(examples, PredictionFile.read(path, columns, data_names or {}), data_column)
    answer_column = file.answer_column(examples)
    replies = file.texts(answer_column)
    finals = list(map(final_answer, replies))
    by_letter = are_letters(finals, [example.options for example in examples])
    scores = _confidences(file, file.confidence_column(answer_column))
    predictions = []
    for example, reply, final, score, (place, row) in zip(
        examples, replies, finals, scores, file.rows, strict=True
    ):
        answer = chosen_option(final, example.options, by_letter)
        if example.kind and not example.options:
            answer = example.kind.fit(answer) or answer
        found = Prediction(question_id=exported_id(example.question_id), answer=answer, score=score)
        if row.get("unusable") in get_args(Unusable):
            found |= {"answer": "", "unusable": row["unusable"]}
        elif answer not in (*example.options, *example.answers) and (cause := unusable(reply)):
            found |= {"answer": "", "unusable": cause}
        ends = list(map(_number, items_of(row.get("interval"), place)))
        if len(ends) == 2 and None not in ends:
            found["interval"] = sorted(end for end in ends if end is not None)
        predictions.append(found)
    return predictions


def _confidences(file: PredictionFile, column: str | None) -> list[float | None]:
    """Percentages become shares. Scores on any other scale are left as they are."""
    cells = [row.get(column or "") for _, row in file.rows]
    scores = [_number(str(cell).strip().removesuffix("%")) for cell in cells]
    known = [score for score in scores if score is not None]
    has_sign = any(str(cell).strip().endswith("%") for cell in cells)
    # Marks out of five or ten are no percentages.
    if known and min(known) >= 0 and (has_sign or 10 < max(known) <= 100):
        logger.info("%s: its %r is read as a percentage.", file.path, column)
        return [None if score is None else score / 100 for score in scores]
    # A sum of probabilities may pass 1 by rounding.
    return [1.0 if score and 1 < score < 1.0001 else score for score in scores]


def _number(cell: Any) -> float | None:
    try:
        number = float(str(cell).replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None
