"""What every reader is given, and the problems that it notes while it goes on."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from tqdm.auto import tqdm

from isvqa_hf.data.photo_paths import PhotoFinder
from isvqa_hf.errors import IsvqaError, did_you_mean
from isvqa_hf.limits import MAX_QUESTIONS
from isvqa_hf.records import Example, check_image_set, check_question
from isvqa_hf.utils.files import PathLike, read_text

logger = logging.getLogger(__name__)

_ERRORS_SHOWN, _COLUMNS_SHOWN = 10, 30


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str
    place: str  # Such as "train.csv, row 3".
    message: str  # Begins with the place.
    is_error: bool

    def __str__(self) -> str:
        return f"{'error' if self.is_error else 'warning'}: {self.message}"

    def as_dict(self) -> dict[str, Any]:
        match = re.fullmatch(r"(.*), (?:row|line|record) (\d+)", self.place, re.S)
        return {
            "severity": "error" if self.is_error else "warning",
            "kind": self.kind,
            "file": match[1] if match else self.place,
            "row": int(match[2]) if match else None,
            "message": self.message,
        }


class Problems(list[Problem]):
    def error(self, kind: str, place: str, cause: str | IsvqaError) -> None:
        """An `IsvqaError` names its place itself."""
        message = f"{place}: {cause}" if isinstance(cause, str) else str(cause)
        self.append(Problem(kind, place, message, is_error=True))

    def warning(self, kind: str, place: str, cause: str) -> None:
        self.append(Problem(kind, place, f"{place}: {cause}", is_error=False))

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self if problem.is_error]

    def stop_on_errors(self) -> None:
        """Raise one message for all the errors, or else log each kind of warning once."""
        if messages := [problem.message for problem in self.errors]:
            if (hidden := len(messages) - _ERRORS_SHOWN) > 0:
                messages[_ERRORS_SHOWN:] = [f"And {hidden:,} more: `isvqa check` lists them all."]
            raise IsvqaError("\n".join(messages))
        counts = Counter(problem.kind for problem in self)
        for problem in self:
            if count := counts.pop(problem.kind, 0):
                more = f" ({count - 1:,} more like it.)" if count > 1 else ""
                logger.warning("%s%s", problem, more)


@dataclass(frozen=True)
class ColumnUse:
    table: str
    questions: list[str]  # The headers that were taken for questions.
    left: list[str]  # Those of filled columns that were not read.

    @staticmethod
    def shown(headers: Sequence[str]) -> str:
        more = ["..."] * (len(headers) > _COLUMNS_SHOWN)
        return ", ".join([*(repr(header[:80]) for header in headers[:_COLUMNS_SHOWN]), *more])

    def __str__(self) -> str:
        return (
            f"{self.table}\n"
            + f"  Columns taken for questions: {self.shown(self.questions)}\n"
            * bool(self.questions)
            + f"  Filled columns that were left: {self.shown(self.left) or 'none'}"
        )


Row = TypeVar("Row")


@dataclass
class ReadOptions:
    """The user's options, and the problems found so far.

    Args:
        image_root: Where photo paths start; else the folder of the file that names them.
        columns: A table's own name for each of ours, as a mapping or as `question=Frage` words.
        needs_photos: False where answers are only scored, so that a table may name no photos.
    """

    FLAG: ClassVar = "--columns"
    MAPPABLE: ClassVar = tuple(
        "image images question answer answers question_id question_type options group".split()
    )

    image_root: PathLike | None = None
    encoding: str | None = None
    columns: Mapping[str, str] | Sequence[str] | None = None
    problems: Problems = field(default_factory=Problems)
    needs_photos: bool = True
    column_uses: list[ColumnUse] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.renamed = _parse_columns(self.columns or {}, self.FLAG, self.MAPPABLE)
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise IsvqaError(
                f"There is no text encoding {self.encoding!r}. Try cp1252 or utf-16."
            ) from error

    @property
    def header_names(self) -> Sequence[str]:
        """A row that has any of these is a table's header. Messages ask for the first."""
        return [self.renamed.get("question", "question")]

    def text(self, path: Path) -> str:
        return read_text(path, self.encoding or "utf-8")

    def finder(self, folder: Path) -> PhotoFinder:
        if self.image_root is None:
            return PhotoFinder(folder)
        return PhotoFinder(Path(self.image_root).expanduser(), is_named=True)

    def collect(
        self, rows: Iterable[tuple[str, Row]], read: Callable[[int, str, Row], Example]
    ) -> list[Example]:
        """`read` gets each row's position, place and content. A bad row becomes a problem."""
        examples = []
        progress = tqdm(rows, desc="Reading questions", unit="row", delay=2)
        for position, (place, row) in enumerate(progress):
            if position == MAX_QUESTIONS:
                raise too_many_questions(place)
            try:
                example = read(position, place, row)
                check_question(example.question, place)
                check_image_set(example.images, place)
                "".join((example.question_id, *example.answers)).encode()
                examples.append(example)
            except UnicodeEncodeError:  # JSON can spell half of a character.
                self.problems.error("bad row", place, "it holds a broken character. Mend it.")
            except IsvqaError as error:
                self.problems.error("bad row", place, error)
        return examples


def too_many_questions(place: str) -> IsvqaError:
    return IsvqaError(f"{place}: there are over {MAX_QUESTIONS:,} questions. Use fewer.")


def _parse_columns(
    columns: Mapping[str, str] | Sequence[str], flag: str, known: Sequence[str]
) -> dict[str, str]:
    if not isinstance(columns, Mapping):
        words = [columns] if isinstance(columns, str) else columns
        columns = {word.partition("=")[0]: word.partition("=")[2] for word in words}
    renamed = {ours.strip().lower(): theirs.strip() for ours, theirs in columns.items()}
    for ours, theirs in renamed.items():
        if ours not in known or not theirs:
            hint = did_you_mean(ours, known) if theirs else ""
            raise IsvqaError(
                f"{flag} has {ours}={theirs}. Write OURS=YOURS, as in question=Frage, where "
                f"OURS is one of {', '.join(known)}.{hint}"
            )
    return renamed
