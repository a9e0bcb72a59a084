"""What is wrong with a user's data. Readers note a bad row and go on, so all are seen at once."""

import logging
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from isvqa_hf.errors import IsvqaError

logger = logging.getLogger(__name__)

_ERRORS_SHOWN = 10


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
