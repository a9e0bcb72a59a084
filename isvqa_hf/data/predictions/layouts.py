"""Which column of a predictions file is which. Many hold the true answer beside the model's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from isvqa_hf.choices import chosen_option
from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.sources import format_suffix, open_file
from isvqa_hf.data.tables import TABLE_READERS, read_delimited
from isvqa_hf.data.tables.base import Table, column_name, missing_column, text_of
from isvqa_hf.data.tables.delimited import unshield
from isvqa_hf.data.tables.json_rows import table_of_records
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.text import whole_number
from isvqa_hf.utils.files import read_text

ASKED_ABOUT = "asked_about"  # In our own files, the names of the question's photos.
NOTES = ("unusable", "declined", "unfamiliar")
GROUNDS = ("answer_photo", "photo_shares", "objects", "interval", *NOTES)  # Our further columns.

_IDS = ("question_id", "questionid", "qid", "doc_id", "index", "id")
# These can only be a model's answer: ours, VLMEvalKit's, lmms-eval's and the usual short forms.
_PREDICTED = """predicted_answer predicted_answer_new prediction filtered_resps pred predicted
pred_answer model_answer""".split()
# These may be the raw text from which `answer` was taken.
_GENERATED = ("response", "output", "model_output", "generated_text")
_COPY_SHARE = 0.98  # Not 1, because a few labels may have been corrected since.


class _PredictionOptions(ReadOptions):
    FLAG: ClassVar = "--prediction_columns"
    MAPPABLE: ClassVar = ("answer", "question_id", "question", "confidence")

    @property
    def header_names(self) -> Sequence[str]:
        return [*self.renamed.values(), "answer", *_IDS, *_PREDICTED, *_GENERATED]

    def text(self, path: Path) -> str:
        return read_text(path)  # --encoding is for the data.


@dataclass(frozen=True)
class PredictionFile:
    path: Path
    columns: list[str]
    rows: list[tuple[str, dict[str, Any]]]
    named: dict[str, str]  # By the user, for this file.
    data_names: dict[str, str]  # By the user, for the data.

    @classmethod
    def read(
        cls,
        path: Path,
        columns: Mapping[str, str] | Sequence[str] | None,
        data_names: Mapping[str, str],
    ) -> Self:
        reading = _PredictionOptions(columns=columns)
        table = open_file(path, reading)
        if not isinstance(table, Table):  # A benchmark's records, with answers added to them.
            table = table_of_records(str(path), table[0][1].rows(), reading)
        rows = list(table.rows)
        reading.problems.stop_on_errors()
        if TABLE_READERS.get(format_suffix(path)) is read_delimited:
            rows = [(place, {k: unshield(v) for k, v in row.items()}) for place, row in rows]
        named, of_data = (
            {ours: column_name(theirs) for ours, theirs in names.items()}
            for names in (reading.renamed, data_names)
        )
        if missing := [name for name in named.values() if name not in table.columns]:
            raise missing_column(path, missing[0], table.columns, reading.FLAG)
        return cls(path, table.columns, rows, named, of_data)

    def first_of(self, *names: str | None) -> str | None:
        return next((name for name in names if name in self.columns), None)

    def latest(self, name: str) -> str | None:
        """`predict --table` adds "_new" to its column's name while the table has one so named."""
        matches = [column for column in self.columns if re.fullmatch(f"{name}(_new)*", column)]
        return max(matches, key=len, default=None)

    @property
    def id_column(self) -> str | None:
        if own := self.named.get("question_id"):
            return own
        found = self.first_of(self.data_names.get("question_id"), *_IDS)
        return found or (None if self.question_column else self.first_of("image", "image_id"))

    @property
    def question_column(self) -> str | None:
        return self.first_of(
            self.named.get("question"), self.data_names.get("question"), "question"
        )

    def answer_column(self, examples: Sequence[Example]) -> str:
        """`examples` are in the order of the rows."""
        if own := self.named.get("answer"):
            return own
        found = [name for name in _PREDICTED if name in self.columns]
        if not found and "answer" in self.columns and not self._answer_is_the_truth(examples):
            return "answer"
        # LLaVA calls its answer "text", which in a file without "prompt" may be the question.
        is_llava = "prompt" in self.columns or "answer_id" in self.columns
        others = [*_GENERATED, *(["text"] if is_llava or "answer" not in self.columns else [])]
        of_data = self.data_names.values()
        found = found or [name for name in others if name in self.columns and name not in of_data]
        remedy = f"Name the model's column with {_PredictionOptions.FLAG} answer=NAME."
        if len(found) > 1:
            raise IsvqaError(
                f"{self.path}: both {found[0]!r} and {found[1]!r} may be the predictions. {remedy}"
            )
        if found:
            return found[0]
        if "answer" in self.columns:
            raise IsvqaError(
                f"{self.path}: its 'answer' column repeats the true answers, which would be scored "
                f"against themselves. Its columns are {', '.join(self.columns[:12])}. {remedy}"
            )
        raise missing_column(self.path, "answer", self.columns, _PredictionOptions.FLAG)

    def _answer_is_the_truth(self, examples: Sequence[Example]) -> bool:
        """A file with nothing but ids, answers and scores may simply be right throughout."""
        plain = {self.id_column, "answer", "score", "confidence", ASKED_ABOUT, *GROUNDS}
        if self.first_of("score", "confidence"):
            plain.add("question")
        if plain >= set(self.columns):
            return False
        copies = sum(
            _is_copy(row.get("answer"), example)
            for (_, row), example in zip(self.rows, examples, strict=True)
        )
        return copies >= _COPY_SHARE * len(examples)

    def confidence_column(self, answer_column: str) -> str | None:
        """Beside an evaluation harness's answers, "score" says whether each was right."""
        score = "score" if answer_column == "answer" else None
        return self.first_of(self.named.get("confidence"), score, self.latest("confidence"))

    def texts(self, column: str) -> list[str]:
        return [_text(row, column, place) for place, row in self.rows]


def _is_copy(cell: Any, example: Example) -> bool:
    answers = example.answers
    if example.options:
        return any(
            chosen_option(str(cell), example.options, way) in answers for way in (False, True)
        )
    if cell in (list(answers), str(list(answers)), "|".join(answers)):
        return True
    return whole_number(str(cell).strip()).lower() in map(str.lower, answers)


def _text(row: dict[str, Any], column: str, place: str) -> str:
    if column not in row:
        raise IsvqaError(f"{place}: there is no {column!r} field. Add it.")
    cell = row[column]
    while isinstance(cell, list) and len(cell) == 1:  # lmms-eval keeps one response in a list.
        [cell] = cell
    return text_of(cell, place)
