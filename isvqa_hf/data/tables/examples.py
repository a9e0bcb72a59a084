"""The table of questions: one row each, with `image`, `question` and `answer` columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from string import ascii_lowercase
from typing import Any, NamedTuple

from isvqa_hf.choices import are_letters, letter_in, spelled_in
from isvqa_hf.data.photo_paths import folders_with_gaps
from isvqa_hf.data.reading import Problems, ReadOptions
from isvqa_hf.data.tables.base import (
    Table,
    answers_in,
    column_name,
    is_printed_list,
    items_of,
    missing_column,
    photos_in,
    text_of,
)
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import ACCURACY_RULES
from isvqa_hf.records import Example, check_options
from isvqa_hf.text import whole_number

LIST_COLUMNS = ("options", "choices")
_STEMS = ("", "option_", "choice_", "option", "choice")
_LABEL = re.compile(r"\(?([A-Za-z])[.):]\s+(?=\S)")


def option_columns(columns: Sequence[str]) -> list[str]:
    """Those named A, B and so on, or `option_a`, or `option_1`. Otherwise none."""
    for stem in _STEMS:
        for marks in (ascii_lowercase, *([range(1, 28)] if stem else [])):
            names = list(takewhile(columns.__contains__, (f"{stem}{mark}" for mark in marks)))
            if len(names) > 1:
                return names
    return []


def options_in(cells: Sequence[Any], place: str) -> tuple[str, ...]:
    """From one cell for each option, or from one that lists them. A row may have none."""
    if len(cells) == 1:
        [cell] = cells
        is_lines = isinstance(cell, str) and "\n" in cell and not re.search(r"^\[|\|", cell)
        cells = list(cell.values()) if isinstance(cell, dict) else items_of(cell, place)
        cells = cell.splitlines() if is_lines else cells
    options = [text_of(cell, place) for cell in cells]
    while options and not options[-1]:
        options.pop()
    check_options(options, place)
    labels = "".join(found[1].lower() for found in map(_LABEL.match, options) if found)
    if labels == ascii_lowercase[: len(options)]:
        return tuple(_LABEL.sub("", option, count=1) for option in options)
    return tuple(options)


def with_option_answers(examples: list[Example], problems: Problems) -> list[Example]:
    """The table as a whole decides whether its answers are letters, texts or positions from 0."""
    pairs = [(answer, e.options) for e in examples if e.options for answer in e.answers]
    if not pairs:
        return examples
    ways: list[Any] = [spelled_in, letter_in]
    if are_letters(*zip(*pairs, strict=True)):
        ways.reverse()
    elif _are_positions(pairs):
        ways = [lambda answer, options: int(answer)]

    def resolved(answer: str, example: Example) -> str:
        for way in ways:
            if (number := way(answer, example.options)) is not None:
                return example.options[number]
        raise IsvqaError(
            f"{example.source}: the answer {answer[:60]!r} is none of its options. "
            "Give the letter or the text of one."
        )

    good = []
    for example in examples:
        try:
            if example.options:
                answers = tuple(resolved(answer, example) for answer in example.answers)
                example = replace(example, answers=answers, consensus=None)
            good.append(example)
        except IsvqaError as error:
            problems.error("bad row", example.source, error)
    return good


def _are_positions(pairs: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """As in ScienceQA. Without a 0 among them, they might as well count from 1."""
    return (
        all(answer in map(str, range(len(options))) for answer, options in pairs)
        and any(answer == "0" for answer, _ in pairs)
        and any(spelled_in(*pair) is None for pair in pairs)
    )


NO_PHOTO = " (no photo)"  # After a row's place, it stands for the set that the row does not name.

# Used where a table has no `image` column; the first that it has.
_OTHER_PHOTO_COLUMNS = """file_name file_names photo photos picture pictures img filename image_path
image_paths image_file image_name image_names image_id imageid img_id photo_id""".split()


class _Columns(NamedTuple):
    """Where a row's photos, or its answers, are: one in each column, or a list in one."""

    names: list[str]
    holds_list: bool

    def items(self, row: dict[str, Any], place: str) -> list[Any]:
        cells = [row.get(name) for name in self.names]
        is_list = self.holds_list or (len(cells) == 1 and is_printed_list(cells[0]))
        return items_of(cells[0], place) if is_list else cells


def table_examples(table: Table, reading: ReadOptions, first_position: int = 0) -> list[Example]:
    """Without a column of ids, the questions are numbered from `first_position`."""
    question, question_id, question_type = (
        _own_name(table, reading, name) for name in ("question", "question_id", "question_type")
    )
    if question not in table.columns:
        raise missing_column(table.name, question, table.columns)
    cameras, people = (_columns_of(table, reading, stem) for stem in ("image", "answer"))
    if not cameras.names and reading.needs_photos:
        raise missing_column(table.name, "image", table.columns)
    choices = _options_of(table, reading)
    has_ids, finder = question_id in table.columns, reading.finder(table.folder)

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
            raise IsvqaError(f"{place}: a camera's column names several photos. Give it one.")
        images = tuple(photo for found in photos for photo in found)
        return Example(
            question_id=whole_number(text_of(row[question_id], place))
            if has_ids
            else str(first_position + position),
            question=text_of(row.get(question), place),
            images=images if any(images) or reading.needs_photos else (place + NO_PHOTO,),
            answers=tuple(answers_in(people.items(row, place), place)),
            question_type=(optional(question_type) or "").lower() or None,
            consensus=optional("multiple_choice_answer"),
            accuracy_rule=rule,
            source=place,
            answer_type=optional("answer_type"),
            options=options_in([row.get(name) for name in choices], place) if choices else (),
        )

    known = len(reading.problems)
    examples = with_option_answers(reading.collect(table.rows, read), reading.problems)
    if not examples and len(reading.problems) == known:
        raise IsvqaError(f"{table.name}: there is a header but no rows. Add some.")
    for folder, camera in folders_with_gaps(finder.folders):
        reading.problems.warning(
            "missing camera",
            table.name,
            f"{folder} has no photo named {camera}, as other folders do, so its later photos move "
            "up one camera. To keep their places, give each camera a column (image_1, image_2).",
        )
    return examples


def _own_name(table: Table, reading: ReadOptions, ours: str) -> str:
    name = column_name(reading.renamed.get(ours, ours))
    if ours in reading.renamed and name not in table.columns:
        raise missing_column(table.name, name, table.columns)
    return name


def _columns_of(table: Table, reading: ReadOptions, stem: str) -> _Columns:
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

    numbered = _numbered(table, stem)
    styles = [name for name in (stem, plural, *numbered[:1]) if name in table.columns]
    if len(styles) > 1:
        raise IsvqaError(
            f"{table.name}: both {styles[0]!r} and {styles[1]!r} give {stem}s. "
            "Keep one, or choose with --columns."
        )
    if not styles and stem == "image":
        if cameras := _numbered(table, "(?:photo|picture|img)"):
            return _Columns(cameras, holds_list=False)
        other = [name for name in _OTHER_PHOTO_COLUMNS if name in table.columns][:1]
        return _Columns(other, holds_list=bool(other))
    return _Columns(numbered or styles, holds_list=bool(styles) and styles[0] in lists)


def _options_of(table: Table, reading: ReadOptions) -> list[str]:
    if "options" in reading.renamed:
        return _columns_of(table, reading, "option").names
    listed = [name for name in LIST_COLUMNS if name in table.columns]
    return listed[:1] or option_columns(table.columns)


def _numbered(table: Table, stem: str) -> list[str]:
    matches = (re.fullmatch(rf"{stem}s?_?(\d{{1,9}})", name) for name in table.columns)
    return [match[0] for match in sorted(filter(None, matches), key=lambda m: int(m[1]))]
