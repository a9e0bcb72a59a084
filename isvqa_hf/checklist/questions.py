"""A checklist: the same few questions about every image set in a folder."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from isvqa_hf.data.photo_paths import padded_numbers, photos_at
from isvqa_hf.data.tables.base import column_name, is_question
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_CHECKLIST_QUESTIONS, MAX_QUESTIONS
from isvqa_hf.metrics.wording import shown_types
from isvqa_hf.records import Example, check_image_set, check_question
from isvqa_hf.utils.files import read_json, read_text, write_json
from isvqa_hf.utils.model_folder import QUESTIONS_FILE

_LIST_MARK = re.compile(r"^(?:[-*\u2022]|\d{1,3}[.)])\s+")


@dataclass(frozen=True)
class Checklist:
    folder: Path
    sets: dict[str, tuple[str, ...]]  # The photos, by the path of their subfolder or single photo.
    questions: list[str]

    @classmethod
    def read(cls, photos: Path, questions: Path, encoding: str | None = None) -> Self:
        folder = photos.expanduser().absolute()
        found = cls(folder, find_sets(folder), read_questions(questions.expanduser(), encoding))
        if len(found.sets) * len(found.questions) > MAX_QUESTIONS:
            raise IsvqaError(
                f"{photos}: that is over {MAX_QUESTIONS:,} answers. Take a part of it."
            )
        return found

    def name_of(self, path: str) -> str:
        return Path(path).relative_to(self.folder).as_posix()

    def about(self, path: str) -> list[Example]:
        name = self.name_of(path)
        return [
            Example(
                f"{name}#{number}", question, self.sets[path], source=f"{self.folder.name}/{name}"
            )
            for number, question in enumerate(self.questions, start=1)
        ]

    @property
    def examples(self) -> list[Example]:
        return [example for path in self.sets for example in self.about(path)]


def find_sets(folder: Path) -> dict[str, tuple[str, ...]]:
    """Each photo that lies in the folder itself, and each folder below it that holds photos."""
    if not folder.is_dir():
        raise IsvqaError(f"{folder}: there is no such folder. Check --photos.")
    sets: dict[str, tuple[str, ...]] = {}
    walked = set()
    for place, below, _ in os.walk(folder, followlinks=True):
        is_new = (real := os.path.realpath(place)) not in walked
        walked.add(real)
        below[:] = sorted(
            name for name in below if is_new and not name.startswith((".", "__MACOSX"))
        )
        if not is_new or (photos := photos_at(place)) == [place]:
            continue
        sets |= (
            {photo: (photo,) for photo in photos} if place == str(folder) else {place: (*photos,)}
        )
    if not sets:
        raise IsvqaError(
            f"{folder} holds no photos, and nor does any folder in it. Check --photos."
        )
    for path, own in sets.items():
        check_image_set(own, f"{path} (one set, as each subfolder is)")
    return dict(sorted(sets.items(), key=lambda item: padded_numbers(item[0].lower())))


def read_questions(path: Path, encoding: str | None = None) -> list[str]:
    """One a line, each once. A question mark is added, which is how a table's header shows one."""
    lines = {
        number: _LIST_MARK.sub("", " ".join(line.split()))
        for number, line in enumerate(read_text(path, encoding or "utf-8").splitlines(), start=1)
        if line.strip(" \t,;") and not line.lstrip().startswith("#")
    }
    if not 0 < len(lines) <= MAX_CHECKLIST_QUESTIONS:
        raise IsvqaError(
            f"{path} has {len(lines):,} questions. Write 1 to {MAX_CHECKLIST_QUESTIONS}, "
            "one a line."
        )
    questions: dict[str, str] = {}
    lines = {number: _unquoted(line) for number, line in lines.items()}
    has_marks = any(map(is_question, lines.values()))
    for number, line in lines.items():
        check_question(line, place := f"{path}, line {number}")
        if not is_question(line):
            if has_marks:
                raise IsvqaError(
                    f"{place}: {line[:60]!r} has no question mark, though others do. Add one, or "
                    "if it is a title, begin it with #."
                )
            line = line.rstrip(".") + "?"
        questions.setdefault(column_name(line), line)
    return list(questions.values())


def _unquoted(line: str) -> str:
    """A spreadsheet saves a column with quotes around a comma, and with its empty neighbours."""
    line = line.rstrip(" ,;")
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', line) else line


_MOST = 8


def write_known_questions(folder: Path, examples: Sequence[Example]) -> None:
    """The commonest question of each of the commonest types, and then the commonest others."""
    types = shown_types(examples)
    asked = Counter(
        (name, e.question) for name, e in zip(types, examples, strict=True) if not e.options
    )
    ranked = [pair for pair, _ in asked.most_common()]
    first = dict(reversed(ranked))
    leading = [first[name] for name, _ in Counter(types).most_common(_MOST) if name in first]
    questions = dict.fromkeys([*leading, *(question for _, question in ranked[:_MOST])])
    write_json(folder / QUESTIONS_FILE, list(questions)[:_MOST])


def read_known_questions(folder: Path) -> list[str]:
    return read_json(folder / QUESTIONS_FILE) if (folder / QUESTIONS_FILE).is_file() else []
