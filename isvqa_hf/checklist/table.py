"""A checklist's table of answers: a row for each set, which people and later runs both write in.

A row's fingerprint has three parts: of its files' sizes and times, of their content, and of the
system that answered. The first saves reading the photos, and the second outlasts copying them.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isvqa_hf.checklist.folder import PhotoFolder, PhotoSet
from isvqa_hf.checklist.job import digest, file_stamps
from isvqa_hf.checklist.table_file import edit_table, open_table
from isvqa_hf.data.photo_paths import PhotoFinder
from isvqa_hf.data.photos import keys_by_content
from isvqa_hf.data.reading import Problems
from isvqa_hf.data.tables.base import CHECKED, Unreadable, column_name, is_question, items_of
from isvqa_hf.data.tables.delimited import unshield
from isvqa_hf.data.tables.wide import CONFIDENCE, MODEL_ANSWER, is_reviewed
from isvqa_hf.data.tables.writer import (
    Marked,
    confidence_cell,
    images_cell,
    write_sheet,
)
from isvqa_hf.kinds import question_key, split_kind

_NOTES = ("doubtful", CHECKED, "problem", "earlier")
_DIGITS = 10  # Of each part of a fingerprint.


@dataclass(frozen=True)
class ReadSet:
    """A set whose photos were opened."""

    stamp: str
    content: str
    problem: str | None


def read_sets(folder: PhotoFolder, names: Sequence[str]) -> dict[str, ReadSet]:
    """A photo that cannot be read becomes its set's problem, and stops nothing."""
    sets = [folder.sets[name] for name in names]
    stamps = [_stamp(found) for found in sets]  # First, so that a change meanwhile shows next time.
    places = {p: found.name for found in sets if not found.problem for p in found.photos if p}
    keys = keys_by_content(places, problems := Problems())
    causes = {
        problem.place: problem.message.removeprefix(f"{problem.place}: ").replace(
            os.path.join(folder.path, ""), ""
        )
        for problem in reversed(problems.errors)
    }
    Problems(problem for problem in problems if not problem.is_error).stop_on_errors()
    return {
        found.name: ReadSet(
            stamp,
            digest([keys[photo] for photo in found.photos if photo in keys])[:_DIGITS],
            found.problem or causes.get(found.name),
        )
        for found, stamp in zip(sets, stamps, strict=True)
    }


def _stamp(found: PhotoSet) -> str:
    return digest(file_stamps(found.photos))[:_DIGITS]


@dataclass(frozen=True)
class _Row:
    number: int  # In the file, from 1.
    cells: Mapping[str, str]  # By `column_name`.
    is_reviewed: bool

    @property
    def fingerprint(self) -> list[str]:
        """Empty in a row that a person added, or that an earlier release wrote."""
        parts = self.cells.get("fingerprint", "").split("-")
        return parts if len(parts) == 3 else []


class AnswerTable:
    """It changes only the cells that it must, so all else in the file stays as it is.

    Args:
        headers: The header of each question's column, by question.
        system: Differs for systems, settings and questions that may give other answers.
    """

    def __init__(
        self, path: Path, folder: PhotoFolder, headers: Mapping[str, str], system: str
    ) -> None:
        self.path, self.folder, self.asked = path, folder, headers
        self.system = system[:_DIGITS]
        self._read()

    def sets_to_read(self) -> list[str]:
        """Those that are new, may have changed, could not be read, or another system answered."""

        def is_due(found: PhotoSet) -> bool:
            if (row := self.rows.get(found.name)) is None:
                return True
            if not row.fingerprint:
                return False
            stamp, _, system = row.fingerprint
            is_stale = system != self.system and not row.is_reviewed
            return is_stale or stamp != _stamp(found) or bool(row.cells.get("problem"))

        return [name for name, found in self.folder.sets.items() if is_due(found)]

    def needs_answers(self, name: str, read: ReadSet) -> bool:
        if read.problem or (row := self.rows.get(name)) is None:
            return not read.problem
        if not row.fingerprint:
            return False
        _, content, system = row.fingerprint
        return content != read.content or not (row.is_reviewed or system == self.system)

    def write(
        self, sets: Mapping[str, ReadSet], answers: Mapping[str, Sequence[Mapping[str, Any]]]
    ) -> None:
        """`answers` has those of the sets that needed some, as `answer_checklists` gives them."""
        if file_stamps([str(self.path)]) != self._version:
            self._read()  # A person saved it while the job ran.
        changed = {
            name: cells
            for name, read in sets.items()
            if (cells := self._changes(name, read, answers.get(name)))
        }
        if not changed:
            return
        headers = self._all_headers()
        columns = list(map(column_name, headers))
        if not self.path.exists():
            rows = ([cells.get(name, "") for name in columns] for cells in changed.values())
            write_sheet(self.path, [headers, *rows])
            return
        edits = [(row.number, cells) for row in self._every_row if (cells := self._copies(row))]
        edits += [(self.rows[n].number if n in self.rows else 0, c) for n, c in changed.items()]
        edit_table(self.path, self.separator, self.headers, headers[len(self.headers) :], edits)

    def _read(self) -> None:
        self._version = file_stamps([str(self.path)])
        self.rows: dict[str, _Row] = {}  # By the name of a set.
        self._every_row: list[_Row] = []
        self.headers: list[str] = []
        self.columns: dict[str, tuple[str, str]] = {}  # By key, a question's column and wording.
        if self.path.exists():
            self._read_rows()
        for question, header in self.asked.items():
            self.columns.setdefault(question_key(question), (column_name(header), question))

    def _read_rows(self) -> None:
        table, finder = open_table(self.path), PhotoFinder(self.path.parent)
        self.headers, self.separator = list(map(unshield, table.headers or ())), table.separator
        names = list(map(column_name, self.headers))
        questions = list(filter(is_question, self.headers))
        for header in questions:
            wording = split_kind(header, table.name)[0]
            self.columns[question_key(wording)] = column_name(header), wording
        for place, found in table.rows:
            texts = (c.shown if isinstance(c, Unreadable) else unshield(c) for c in found.values())
            cells = dict(zip(names, texts, strict=True))
            reviewed = is_reviewed(cells, questions)
            self._every_row.append(row := _Row(int(place.rpartition(" ")[2]), cells, reviewed))
            paths = (finder.path(str(item)) for item in items_of(cells["images"], place) if item)
            if own := next(filter(None, map(self.folder.set_at, paths)), None):
                self.rows.setdefault(own.name, row)

    def _all_headers(self) -> list[str]:
        """The file's own, and then those of ours that it lacks."""
        has_groups = any(found.group for found in self.folder.sets.values())
        known = set(map(column_name, self.headers))
        own = [self.columns[question_key(question)] for question in self.asked]
        ours = ["images", *["group"] * has_groups]
        ours += [
            h for h, (name, _) in zip(self.asked.values(), own, strict=True) if name not in known
        ]
        ours += [*_NOTES, *(form.format(q) for form in (CONFIDENCE, MODEL_ANSWER) for _, q in own)]
        return self.headers + [h for h in (*ours, "fingerprint") if column_name(h) not in known]

    def _copies(self, row: _Row) -> dict[str, str]:
        """A table without the model's own answers gets them, so that only later changes count."""
        return {
            _twin(MODEL_ANSWER, wording): row.cells[name]
            for name, wording in (self.columns[question_key(q)] for q in self.asked)
            if _twin(CONFIDENCE, wording) in row.cells
            and _twin(MODEL_ANSWER, wording) not in row.cells
        }

    def _changes(
        self, name: str, read: ReadSet, answers: Sequence[Mapping[str, Any]] | None
    ) -> dict[str, str]:
        row, found = self.rows.get(name), self.folder.sets[name]
        old = row.cells if row else {}
        if row and not row.fingerprint:
            return {}
        cells = {"problem": read.problem or ""}
        if self.needs_answers(name, read):
            if answers is None:  # A person unchecked or removed it while the job ran.
                return {}
            cells |= self._cleared(row) | self._answered(answers)
            cells["fingerprint"] = f"{read.stamp}-{read.content}-{self.system}"
        elif row and not read.problem:
            cells["fingerprint"] = "-".join([read.stamp, *row.fingerprint[1:]])
        elif not (row and row.is_reviewed):  # A person's answers wait for the photo to be mended.
            cells |= self._cleared(row) | {"fingerprint": f"{read.stamp}-unread-{self.system}"}
        cells["images"] = images_cell(found.paths, self.path.parent)
        if found.group and not old.get("group"):
            cells["group"] = found.group
        return {
            column: text
            for column, text in cells.items()
            if text != old.get(column, "") or answers is not None
        }

    def _cleared(self, row: _Row | None) -> dict[str, str]:
        """Without the earlier answers. A person's, which are about other photos, move aside."""
        if row is None:
            return {}
        asked = set(map(question_key, self.asked))
        ours = [
            (name, wording)
            for key, (name, wording) in self.columns.items()
            if key in asked or _twin(MODEL_ANSWER, wording) in row.cells
        ]
        twins = (_twin(form, wording) for _, wording in ours for form in (CONFIDENCE, MODEL_ANSWER))
        names = ["doubtful", *(name for name, _ in ours), *twins]
        cells = {name: "" for name in names if name in row.cells}
        if row.is_reviewed:
            said = [f"{wording} {row.cells[name]}" for name, wording in ours if row.cells.get(name)]
            said += [f"checked: {mark}"] if (mark := row.cells.get(CHECKED)) else []
            earlier = filter(None, [row.cells.get("earlier"), " | ".join(said)])
            cells |= {"earlier": " || ".join(earlier), CHECKED: ""}
        return cells

    def _answered(self, answers: Sequence[Mapping[str, Any]]) -> dict[str, str]:
        cells, doubtful = {}, []
        for question, found in zip(self.asked, answers, strict=True):
            name, wording = self.columns[question_key(question)]
            cells[name] = (Marked if found["needs_person"] else str)(found["answer"])
            cells[_twin(CONFIDENCE, wording)] = confidence_cell(found["score"], 2)
            cells[_twin(MODEL_ANSWER, wording)] = found["answer"]
            doubtful += [question] * found["needs_person"]
        return cells | {"doubtful": " | ".join(doubtful)}


def _twin(form: str, question: str) -> str:
    return column_name(form.format(question))
