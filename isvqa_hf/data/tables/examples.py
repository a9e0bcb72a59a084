"""The table of questions: one row each, with `image`, `question` and `answer` columns."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from isvqa_hf.data.checks import note_doubtful_amounts
from isvqa_hf.data.photo_paths import in_camera_places, photo_name, with_pages
from isvqa_hf.data.reading import ColumnUse, Problems, ReadOptions
from isvqa_hf.data.tables.base import (
    Table,
    answers_in,
    column_name,
    is_own_column,
    is_printed_list,
    items_of,
    missing_column,
    photos_in,
    text_of,
)
from isvqa_hf.data.tables.options import (
    LIST_COLUMNS,
    option_columns,
    options_in,
    with_option_answers,
    with_options_from_lines,
)
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import Kind, question_key, split_kind
from isvqa_hf.metrics import ACCURACY_RULES
from isvqa_hf.records import Example
from isvqa_hf.replies import final_answer
from isvqa_hf.text import whole_number

NO_PHOTO = " (no photo)"  # After a row's place, it stands for the set that the row does not name.

# Used where a table has no `image` column; the first that it has.
_OTHER_PHOTO_COLUMNS = """file_name file_names photo photos picture pictures img filename image_path
image_paths image_file image_name image_names image_id imageid img_id photo_id""".split()
_FIXED_NAMES = ("accuracy_rule", "multiple_choice_answer", "answer_type")
_POSITION, _FREE_ANSWERS = "correct_choice_idx", "direct_answers"  # A-OKVQA has both.
_SUBMISSION = "_uuid"  # KoboToolbox keeps each row's photos in a folder of this name.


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
    names = ("question", "question_id", "question_type", "group")
    question, question_id, question_type, group = (_own_name(table, reading, n) for n in names)
    if question not in table.columns:
        raise missing_column(table.name, question, table.columns)
    cameras = _columns_of(table, reading, "image")
    if not cameras.names and reading.needs_photos:
        raise missing_column(table.name, "image", table.headers or table.columns)
    people, choices = _answers_and_options(table, reading)
    has_ids, finder = question_id in table.columns, reading.finder(table.folder)
    reads_lines = not _is_ignored(table, reading, "options")

    def read(position: int, place: str, row: dict[str, Any]) -> Example:
        def optional(name: str | None) -> str | None:
            cell = row.get(name) if name else None
            return None if cell is None else " ".join(text_of(cell, place).split()) or None

        if has_ids and not optional(question_id):
            raise IsvqaError(f"{place}: question_id is blank. Fill it in, or remove the column.")
        rule = optional("accuracy_rule")
        if rule and rule not in ACCURACY_RULES:
            raise IsvqaError(
                f"{place}: accuracy_rule is {rule!r}. Use: {', '.join(ACCURACY_RULES)}."
            )
        own_finder = finder.within(optional(_SUBMISSION))
        photos = [photos_in(item, place, own_finder) for item in cameras.items(row, place)]
        if len(cameras.names) > 1 and any(len(found) > 1 for found in photos):
            raise IsvqaError(f"{place}: a camera's column names several photos. Give it one.")
        images = tuple(photo for found in photos for photo in found)
        wording, kind = split_kind(text_of(row.get(question), place), place)
        if _is_saved_kind("kind", row):
            kind = Kind.from_json(row["kind"], place)
        answers = answers_in(people.items(row, place), place)
        example = Example(
            question_id=whole_number(text_of(row[question_id], place))
            if has_ids
            else str(first_position + position),
            question=wording,
            images=images if any(images) or reading.needs_photos else (place + NO_PHOTO,),
            answers=tuple(answers if rule else filter(None, map(final_answer, answers))),
            question_type=(optional(question_type) or "").lower() or None,
            consensus=optional("multiple_choice_answer"),
            accuracy_rule=rule,
            source=place,
            answer_type=optional("answer_type"),
            options=options_in([row.get(name) for name in choices], place) if choices else (),
            kind=kind,
            group=whole_number(optional(group) or "") or None,
        )
        return with_options_from_lines(example) if reads_lines and "\n" in wording else example

    used = [question, question_id, question_type, group, *cameras.names, *people.names, *choices]
    known = len(reading.problems.errors)
    examples = reading.collect(_noting_columns(table, {*used, *_FIXED_NAMES}, reading), read)
    if not examples and len(reading.problems.errors) == known:
        raise IsvqaError(f"{table.name}: there is a header but no rows. Add some.")
    if choices:
        examples = with_option_answers(examples, reading.problems, people.names == [_POSITION])
    note_doubtful_amounts(examples, reading.problems)
    return _in_camera_places(_kept_to_kinds(examples, reading.problems), finder.folders)


def _noting_columns(
    table: Table, used: set[str | None], reading: ReadOptions
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The table's rows. After the last, `reading` knows which filled columns were left."""
    headers = dict(zip(table.columns, table.headers or table.columns, strict=True))
    unused = [name for name in headers if name not in used and not is_own_column(name)]
    blank = unused
    for place, row in table.rows:
        blank = [n for n in blank if row.get(n) in (None, "") or _is_saved_kind(n, row)]
        yield place, row
    left = [headers[name] or name for name in unused if name not in blank]
    reading.column_uses.append(use := ColumnUse(table.name, list(table.questions), left))
    if table.questions and left:
        reading.problems.warning(
            "column left",
            table.name,
            f"these filled columns were left: {use.shown(left)}. If one is a question, end its "
            "header with a question mark.",
        )


def _is_saved_kind(column: str, row: dict[str, Any]) -> bool:
    """As `isvqa split` writes it. A user's own column of that name holds text."""
    return column == "kind" and isinstance(row.get(column), dict)


def _kept_to_kinds(examples: list[Example], problems: Problems) -> list[Example]:
    """A kind that is written once holds for every row that asks its question."""
    written: dict[str, Example] = {}
    for example in examples:
        if example.kind:
            written.setdefault(question_key(example.question), example)
    if not written:
        return examples
    spelling = cache(Kind.spelling_of)
    good = []
    for example in examples:
        first = written.get(question_key(example.question))
        if not (first and (kind := first.kind)) or example.options:
            good.append(example)
            continue
        answers = [spelling(kind, answer) for answer in example.answers]
        if example.kind not in (None, kind):
            cause = f"{first.source} gives this question the kind {kind}. Write the same here."
            problems.error("bad row", example.source, cause)
        elif None in answers:
            problems.error(
                "bad row",
                example.source,
                f"the answer {example.answers[answers.index(None)][:60]!r} does not fit "
                f"{example.question[:60]!r} {str(kind)[:200]}. Mend one of them.",
            )
        else:
            good.append(replace(example, kind=kind, answers=(*filter(None, answers),)))
    return good


def _in_camera_places(examples: list[Example], folders: dict[str, list[str]]) -> list[Example]:
    """Only once all rows are read is it known which cameras the table's folders have."""
    cameras = {folder: {photo_name(p): p for p in photos} for folder, photos in folders.items()}
    moved = {
        with_pages(folders[folder]): with_pages(photos)
        for folder, photos in in_camera_places(cameras).items()
        if list(photos) != folders[folder]
    }
    return [replace(e, images=moved[e.images]) if e.images in moved else e for e in examples]


def _is_ignored(table: Table, reading: ReadOptions, ours: str) -> bool:
    return reading.renamed.get(ours, "").lower() == "none" and "none" not in table.columns


def _own_name(table: Table, reading: ReadOptions, ours: str) -> str:
    name = column_name(reading.renamed.get(ours, ours))
    is_named = ours in reading.renamed and not _is_ignored(table, reading, ours)
    if is_named and name not in table.columns:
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


def _answers_and_options(table: Table, reading: ReadOptions) -> tuple[_Columns, list[str]]:
    people = _columns_of(table, reading, "answer")
    if _is_ignored(table, reading, "options") or people.names == [_FREE_ANSWERS]:
        choices = []
    elif "options" in reading.renamed:
        choices = _columns_of(table, reading, "option").names
    else:
        listed = [name for name in LIST_COLUMNS if name in table.columns]
        choices = listed[:1] or option_columns(table.columns)
    if not people.names and (usual := _POSITION if choices else _FREE_ANSWERS) in table.columns:
        people = _Columns([usual], holds_list=False)
    return people, choices


def _numbered(table: Table, stem: str) -> list[str]:
    matches = (re.fullmatch(rf"{stem}s?_?(\d{{1,9}})", name) for name in table.columns)
    return [match[0] for match in sorted(filter(None, matches), key=lambda m: int(m[1]))]
