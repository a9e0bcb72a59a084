"""The table of questions: one row each, with `image`, `question` and `answer` columns."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from isvqa_hf.data.reading import Reading
from isvqa_hf.data.tables.base import Table, column_name, missing_column
from isvqa_hf.data.tables.cells import answers_in, items_of, photos_in, text_of
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import ACCURACY_RULES
from isvqa_hf.records import Example
from isvqa_hf.text import whole_number


class _Columns(NamedTuple):
    """Where a row's photos, or its answers, are: one in each column, or a list in one."""

    names: list[str]
    holds_list: bool

    def items(self, row: dict[str, Any], place: str) -> list[Any]:
        cells = [row.get(name) for name in self.names]
        return items_of(cells[0], place) if self.holds_list else cells


def table_examples(table: Table, folder: Path, reading: Reading) -> list[Example]:
    """`folder` is where photo paths start, unless the user named another."""
    question, question_id, question_type = (
        _own_name(table, reading, name) for name in ("question", "question_id", "question_type")
    )
    if question not in table.columns:
        raise missing_column(table.name, question, table.columns)
    cameras, people = (_columns_of(table, reading, stem) for stem in ("image", "answer"))
    if not cameras.names:
        raise missing_column(table.name, "image", table.columns)
    has_ids, finder = question_id in table.columns, reading.finder(folder)

    def read(position: int, place: str, row: dict[str, Any]) -> Example:
        def optional(name: str) -> str | None:
            return (" ".join(text_of(row[name], place).split()) or None) if name in row else None

        if has_ids and not optional(question_id):
            raise IsvqaError(f"{place}: question_id is blank. Fill it in, or remove the column.")
        rule = optional("accuracy_rule")
        if rule and rule not in ACCURACY_RULES:
            raise IsvqaError(
                f"{place}: accuracy_rule is {rule!r}. Use: {', '.join(ACCURACY_RULES)}."
            )
        photos = [photos_in(item, place, finder) for item in cameras.items(row, place)]
        if len(cameras.names) > 1 and any(len(found) > 1 for found in photos):
            raise IsvqaError(f"{place}: a camera's column names a folder. Give it one photo.")
        return Example(
            question_id=whole_number(text_of(row[question_id], place))
            if has_ids
            else str(position),
            question=text_of(row.get(question), place),
            images=tuple(photo for found in photos for photo in found),
            answers=tuple(answers_in(people.items(row, place), place)),
            question_type=(optional(question_type) or "").lower() or None,
            consensus=optional("multiple_choice_answer"),
            accuracy_rule=rule,
            source=place,
            answer_type=optional("answer_type"),
        )

    known = len(reading.problems)
    examples = reading.collect(table.rows, read)
    if not examples and len(reading.problems) == known:
        raise IsvqaError(f"{table.name}: there is a header but no rows. Add some.")
    return examples


def _own_name(table: Table, reading: Reading, ours: str) -> str:
    name = column_name(reading.renamed.get(ours, ours))
    if ours in reading.renamed and name not in table.columns:
        raise missing_column(table.name, name, table.columns)
    return name


def _columns_of(table: Table, reading: Reading, stem: str) -> _Columns:
    plural = f"{stem}s"
    # One answer may hold a "|"; a photo's name is taken not to.
    lists = (plural, "image")
    for ours in (stem, plural):
        if theirs := reading.renamed.get(ours):
            parts = [theirs] if column_name(theirs) in table.columns else theirs.split(",")
            names = list(map(column_name, parts))
            if missing := [name for name in names if name not in table.columns]:
                raise missing_column(table.name, missing[0], table.columns)
            return _Columns(names, holds_list=len(names) == 1 and ours in lists)

    matches = (re.fullmatch(rf"{stem}_?(\d{{1,9}})", name) for name in table.columns)
    numbered = [match[0] for match in sorted(filter(None, matches), key=lambda m: int(m[1]))]
    styles = [name for name in (stem, plural, *numbered[:1]) if name in table.columns]
    if len(styles) > 1:
        raise IsvqaError(
            f"{table.name}: both {styles[0]!r} and {styles[1]!r} give {stem}s. "
            "Keep one, or choose with --columns."
        )
    if not styles and stem == "image":  # What the metadata file of an image folder calls them.
        return _Columns(sorted({"file_name", "file_names"} & {*table.columns})[:1], holds_list=True)
    return _Columns(numbered or styles, holds_list=bool(styles) and styles[0] in lists)
