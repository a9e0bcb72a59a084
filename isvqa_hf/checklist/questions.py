"""A checklist: the questions that are asked about every image set, and their kinds."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from isvqa_hf.data.tables.base import is_question
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import TEXT, Kind, kinds_of, question_key, set_counts, split_kind
from isvqa_hf.limits import MAX_CHECKLIST_QUESTIONS
from isvqa_hf.metrics.wording import FEWEST_SETS, shown_types
from isvqa_hf.records import Example, check_question
from isvqa_hf.utils.files import read_json, read_text, write_json
from isvqa_hf.utils.model_folder import CHECKLIST_FILE, QUESTIONS_FILE

_LIST_MARK = re.compile(r"^(?:[-*\u2022]|\d{1,3}[.)])\s+")
_SAMPLE_QUESTIONS = 8
_MOST_STRAYS = 0.1  # The share of a checklist's rows that may ask something else.


@dataclass(frozen=True)
class Checklist:
    questions: list[str]  # In order, and without their kinds.
    kinds: Mapping[str, Kind] = field(default_factory=dict)  # By `question_key`, where known.
    set_sizes: tuple[int, ...] = ()  # The numbers of photos that the training sets had.
    is_fixed: bool = True  # False for freely worded data, of which `questions` is only a sample.

    @classmethod
    def of(cls, examples: Sequence[Example], earlier: "Checklist | None" = None) -> Self:
        """What a model learns from these examples, after an `earlier` model's checklist."""
        counts, usual = set_counts(examples)
        wordings: dict[str, str] = {}
        for example in examples:
            if not example.options:
                wordings.setdefault(question_key(example.question), example.question)
        # A question may be asked only of some sets, such as the damaged ones.
        own = [key for key in wordings if counts[key] >= min(usual, FEWEST_SETS)]
        usual_rows = sum(counts[key] for key in own if counts[key] >= usual)
        is_fixed = 0 < len(own) <= MAX_CHECKLIST_QUESTIONS and (
            usual_rows >= (1 - _MOST_STRAYS) * sum(counts.values())
        )
        questions = [wordings[key] for key in own] if is_fixed else _sample_questions(examples)
        kinds = kinds_of(examples)
        kept = [*questions, *(example.question for example in examples if example.kind)]
        kinds = {key: kinds[key] for key in map(question_key, kept)}
        sizes = {example.image_count for example in examples} - {0}
        if earlier:
            # A few new rows show little of a kind, and must not bar answers that the model knows.
            known = dict(earlier.kinds)
            for example in examples:
                if (key := question_key(example.question)) in known:
                    known[key] = example.kind or _widened(known[key], example)
            kinds |= known
            questions = [*earlier.questions, *(q for q in questions if q not in earlier)]
            sizes |= set(earlier.set_sizes)
            is_fixed &= earlier.is_fixed
        return cls(questions, kinds, tuple(sorted(sizes)), is_fixed)

    @classmethod
    def from_file(cls, path: Path, encoding: str | None = None) -> Self:
        """One question a line. A question mark is added, by which a header shows a question."""
        lines = read_text(path.expanduser(), encoding or "utf-8").splitlines()
        written = {
            (place := f"{path}, line {number}"): split_kind(_unquoted(line), place)
            for number, line in enumerate(lines, start=1)
            if line.strip(" \t,;") and not line.lstrip().startswith("#")
        }
        if not 0 < len(written) <= MAX_CHECKLIST_QUESTIONS:
            raise IsvqaError(
                f"{path} has {len(written):,} questions. Write 1 to {MAX_CHECKLIST_QUESTIONS}, "
                "one a line."
            )
        has_marks = any(is_question(question) for question, _ in written.values())
        questions: dict[str, str] = {}
        kinds: dict[str, Kind] = {}
        for place, (question, kind) in written.items():
            check_question(question, place)
            if not is_question(question):
                if has_marks and not kind:
                    raise IsvqaError(
                        f"{place}: {question[:60]!r} has no question mark, though others do. Add "
                        "one, or if it is a title, begin it with #."
                    )
                question = question.rstrip(".:") + "?"
            questions.setdefault(key := question_key(question), question)
            if kind and kinds.setdefault(key, kind) != kind:
                raise IsvqaError(f"{place}: an earlier line gives it {kinds[key]}. Remove one.")
        return cls(list(questions.values()), kinds)

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """The one in a model's folder. Format version 3 kept only a few sample questions."""
        if (folder / CHECKLIST_FILE).is_file():
            content = read_json(folder / CHECKLIST_FILE)
            kinds = {key: Kind.from_json(kind) for key, kind in content["kinds"].items()}
            sizes = tuple(content["set_sizes"])
            return cls(content["questions"], kinds, sizes, content["is_fixed"])
        if (folder / QUESTIONS_FILE).is_file():
            return cls(read_json(folder / QUESTIONS_FILE), is_fixed=False)
        return None

    def write(self, folder: Path) -> None:
        kinds = {key: kind.to_json() for key, kind in self.kinds.items()}
        write_json(folder / CHECKLIST_FILE, vars(self) | {"kinds": kinds})

    def __contains__(self, question: str) -> bool:
        return question_key(question) in map(question_key, self.questions)

    def kind_of(self, question: str) -> Kind:
        return self.kinds.get(question_key(question), TEXT)

    def with_kind(self, question: str) -> str:
        """As a file of questions or a table's header has it: `How heavy is it? [number: g]`."""
        kind = self.kinds.get(question_key(question))
        return f"{question} {kind}" if kind else question

    def applied_to(self, examples: Sequence[Example]) -> list[Example]:
        """The examples, with this checklist's kinds where they have none of their own."""
        return [
            replace(example, kind=kind)
            if not (example.kind or example.options)
            and (kind := self.kinds.get(question_key(example.question)))
            else example
            for example in examples
        ]


def _widened(kind: Kind, example: Example) -> Kind:
    label = None if example.options else example.agreed_answer
    if label is None or kind.spelling_of(label) is not None:
        return kind
    return Kind("list", (*kind.answers, label)) if kind.answers else TEXT


def _unquoted(line: str) -> str:
    """A spreadsheet saves a column with quotes around a comma, and with its empty neighbours."""
    line = _LIST_MARK.sub("", " ".join(line.split())).rstrip(" ,;")
    return line[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")+"', line) else line


def _sample_questions(examples: Sequence[Example]) -> list[str]:
    """The commonest question of each of the commonest types, and then the commonest others."""
    types = shown_types(examples)
    asked = Counter(
        (name, e.question) for name, e in zip(types, examples, strict=True) if not e.options
    )
    ranked = [pair for pair, _ in asked.most_common()]
    first = dict(reversed(ranked))
    common = Counter(types).most_common(_SAMPLE_QUESTIONS)
    leading = [first[name] for name, _ in common if name in first]
    questions = dict.fromkeys([*leading, *(question for _, question in ranked)])
    return list(questions)[:_SAMPLE_QUESTIONS]
