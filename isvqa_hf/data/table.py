"""The table of questions: one row each, with `image`, `question` and `answer` columns."""

import ast
import re
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from isvqa_hf.data.delimited import missing_column, read_rows
from isvqa_hf.data.photo_paths import photo_path, photos_at
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.text import whole_number


def read_table(path: Path, image_root: Path) -> list[Example]:
    columns, rows = read_rows(path, key_column="question")
    cameras = _numbered(columns, "image")
    people = _numbered(columns, "answer")
    _require_one_style(path, columns, "image", cameras)
    _require_one_style(path, columns, "answer", people)
    if not (cameras or {"image", "images"} & set(columns)):
        raise missing_column(path, "image", columns)

    expand = cache(partial(_photos_at, image_root))
    examples = []
    for position, (place, row) in enumerate(rows):
        if row.get("question_id") == "":
            raise IsvqaError(f"{place}: question_id is blank. Fill it in, or remove the column.")
        examples.append(
            Example(
                question_id=whole_number(row.get("question_id", str(position))),
                question=row["question"],
                images=(
                    tuple(
                        photo_path(image_root, row[name]) if row[name] else None for name in cameras
                    )
                    or _image_set(row.get("image") or row.get("images", ""), place, expand)
                ),
                answers=_answers(row, people, place),
                question_type=" ".join(row.get("question_type", "").lower().split()) or None,
                source=place,
            )
        )
    return examples


def _numbered(columns: list[str], stem: str) -> list[str]:
    """`image_1`, `image_2`, ... in the order of their numbers."""
    matches = (re.fullmatch(rf"{stem}_?(\d{{1,9}})", name) for name in columns)
    return [match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]


def _require_one_style(path: Path, columns: list[str], stem: str, numbered: list[str]) -> None:
    styles = [name for name in (stem, f"{stem}s", *numbered[:1]) if name in columns]
    if len(styles) > 1:
        raise IsvqaError(f"{path}: both {styles[0]!r} and {styles[1]!r} give {stem}s. Keep one.")


def _items(cell: str, place: str) -> list[str]:
    """The parts of `a|b`, or of `['a', 'b']` as pandas writes a list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return [item.strip() for item in cell.split("|")]
    try:
        items = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        items = None
    # Without commas, as numpy prints an array, Python would join the items into one.
    joined = re.search(r"""['"]\s+['"]""", cell)
    if joined or not isinstance(items, list) or any(type(item) not in (str, int) for item in items):
        raise IsvqaError(f"{place}: {cell[:60]!r} is no list of text. Join the items with '|'.")
    return [str(item).strip() for item in items]


def _answers(row: dict[str, str], people: list[str], place: str) -> tuple[str, ...]:
    if "answers" in row:
        cells = _items(row["answers"], place)
    else:
        cells = [row.get(name, "") for name in people or ["answer"]]
    return tuple(whole_number(cell) for cell in cells if cell)


def _photos_at(image_root: Path, name: str) -> list[str | None]:
    return [*photos_at(photo_path(image_root, name))] if name else [None]


def _image_set(
    cell: str, place: str, expand: Callable[[str], list[str | None]]
) -> tuple[str | None, ...]:
    return tuple(photo for name in _items(cell.rstrip("| "), place) for photo in expand(name))
