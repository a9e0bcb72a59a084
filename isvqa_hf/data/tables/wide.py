"""A checklist's table, with a row for each set and a column for each question."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.tables.base import (
    CHECKED,
    Table,
    Unreadable,
    column_name,
    is_question,
    text_of,
)
from isvqa_hf.data.tables.delimited import unshield
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import split_kind
from isvqa_hf.text import answer_key

# Beside each question of a table that a model filled in.
CONFIDENCE, MODEL_ANSWER = "confidence ({})", "model ({})"
_FROM_MODEL = re.compile(r"(?:confidence|model)_?\((.*)\)")
_UNCHECKED = ("", "no", "n", "false", "0", "-")


def unfold_checklist(table: Table, reading: ReadOptions) -> Table:
    """One row for each filled cell under a question. Any other table is returned as it is."""
    headers = dict(zip(table.columns, table.headers or table.columns, strict=True))
    mapped = [(name, *name.split(",")) for name in reading.renamed.values()]
    taken = {column_name(name) for names in mapped for name in names}
    questions = {
        column: unshield(" ".join(header.split()))
        for column, header in headers.items()
        if is_question(header) and column not in taken and not _is_part(column, headers)
    }
    if not questions or {"question", "answer", "answers"} & set(table.columns):
        return table
    kept = [name for name in table.columns if name not in (*questions, "question_id")]
    from_model = _answered_by_model(table, questions)

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        unchecked, unknown, has_answers = [], [], False
        for place, row in table.rows:
            left_out = () if not from_model or is_reviewed(row, questions.values()) else from_model
            unchecked += [place] * bool(left_out)
            for column, question in questions.items():
                if column in left_out or (answer := row.get(column)) in ("", None):
                    continue
                if isinstance(answer, str) and not (answer := unshield(answer)).strip("?\uff1f "):
                    unknown.append(place)
                    continue
                has_answers = True
                yield place, row | {"question": question, "answer": answer}
        if unknown:
            cause = f"'?' is no answer, so cells that hold it were left out: {len(unknown):,}."
            reading.problems.warning("unknown answer", unknown[0], cause)
        if unchecked:
            cause = (
                f"a model filled it in, and rows that nobody checked are left out: "
                f"{len(unchecked):,}. Put an x in a column named {CHECKED!r} in each row that you "
                "have checked or corrected."
            )
            if not has_answers:
                raise IsvqaError(f"{table.name}: no answers remain, since {cause}")
            reading.problems.warning("unchecked answers", table.name, cause)

    return replace(
        table,
        columns=[*kept, "question", "answer"],
        rows=rows(),
        headers=[*map(headers.__getitem__, kept), "question", "answer"],
        questions=list(questions.values()),
    )


def is_reviewed(row: Mapping[str, Any], questions: Iterable[str]) -> bool:
    """Whether a person marked this row of a model's table, or changed an answer in it.

    The row's keys are as `column_name` spells them.
    """
    mark = row.get(CHECKED, row.get(f"{CHECKED}?"))
    if isinstance(mark, Unreadable) or _shown(mark).lower() not in _UNCHECKED:
        return True
    for question in questions:
        original = column_name(MODEL_ANSWER.format(split_kind(question, "A header")[0]))
        if original in row:
            now, before = _shown(row.get(column_name(question))), _shown(row[original])
            if answer_key(now, question) != answer_key(before, question):
                return True
    return False


def _shown(cell: Any) -> str:
    return cell.shown if isinstance(cell, Unreadable) else unshield(text_of(cell, "A row"))


def _answered_by_model(table: Table, questions: Mapping[str, str]) -> set[str]:
    """Their columns. A question that a person added to a model's table has the person's answers."""
    quoted = {found[1] for found in map(_FROM_MODEL.fullmatch, table.columns) if found}
    wordings = {name: column_name(split_kind(q, table.name)[0]) for name, q in questions.items()}
    if quoted and quoted <= set(wordings.values()):
        return {name for name, wording in wordings.items() if wording in quoted}
    has_traces = "doubtful" in table.columns or any(map(is_question, quoted))
    return set(questions) if has_traces else set()


def _is_part(column: str, columns: Mapping[str, str]) -> bool:
    """Survey tools repeat a question for each of its ticks, and for its photo's link."""
    whole = re.match(r"(.*\?)(?:/|_url$)", column)
    return bool(whole and whole[1] in columns)
