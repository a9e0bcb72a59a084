"""What a person may give as the answer to a question, and catching their slips."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Self

from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import TEXT, YES_NO, Kind, amount_of, kinds_of
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key, asks_for_count, asks_yes_or_no

_CHOICES_SHOWN = 9
_LIKENESS = 0.66  # "yse" has two thirds of "yes".


class DoubtfulAnswer(IsvqaError):
    """An answer that does not fit its question, or that looks like a slip."""

    def __init__(self, message: str, question: str, may_insist: bool) -> None:
        super().__init__(message)
        self.question, self.may_insist = question, may_insist


@dataclass(frozen=True)
class AnswerField:
    question: str
    kind: Kind
    is_written: bool  # Whether the kind is binding, and not just what the answers so far suggest.
    known: tuple[str, ...]  # The answers so far, the commonest first.

    @classmethod
    def of(cls, question: str, written: Kind | None, answers: Iterable[str]) -> Self:
        counts = Counter(filter(None, answers))
        known = tuple(answer for answer, _ in counts.most_common())
        if written:
            return cls(question, written, True, known)
        if known:
            [kind] = kinds_of([Example("", question, (), (a,)) for a in counts.elements()]).values()
        elif asks_for_count(question):
            kind = Kind("amount")
        else:
            kind = YES_NO if asks_yes_or_no(question) else TEXT
        return cls(question, kind, False, known)

    @property
    def choices(self) -> tuple[str, ...]:
        """The answers that get a button."""
        if self.kind.name == "amount":
            return ()
        is_whole = self.is_written or self.kind == YES_NO
        return (is_whole and self.kind.answers) or tuple(sorted(self.known[:_CHOICES_SHOWN]))

    @property
    def has_number_keys(self) -> bool:
        """Only where a digit is no answer, and the buttons never change places."""
        is_settled = self.is_written or (self.kind == YES_NO and bool(self.known))
        has_digits = any(answer[0].isdecimal() for answer in self.kind.answers)
        return is_settled and bool(self.kind.answers) and not has_digits

    def checked(self, typed: str, insists: bool) -> str:
        """The answer to save. With `insists`, a person has seen the doubt about it."""
        typed = " ".join(typed.split())
        if not typed or (self.is_written and self.kind == TEXT):
            return typed
        fitting = self._fitting(typed)
        if self.is_written:
            if fitting is None:
                raise self._doubt(f"“{typed}” is {self._misfit}.", typed, may_insist=False)
            return fitting
        if fitting and self.kind == YES_NO:
            return fitting
        is_known = self._key(typed) in map(self._key, self.known)
        is_misfit = fitting is None and bool(self.known)
        is_slip = amount_of(typed) is None and self._nearest(typed)
        if not (insists or is_known) and (is_misfit or is_slip):
            raise self._doubt(f"“{typed}” is unlike the answers so far.", typed, may_insist=True)
        return typed

    def _fitting(self, typed: str) -> str | None:
        """Where the answers are settled, the beginning of only one of them is enough."""
        if fitting := self.kind.spelling_of(typed):
            return fitting
        if typed.isdecimal() or not (self.is_written or self.kind == YES_NO):
            return None
        begun = [own for own in self.kind.answers if own.casefold().startswith(typed.casefold())]
        return begun[0] if len(begun) == 1 else None

    @property
    def _misfit(self) -> str:
        if self.kind.answers:
            return f"not one of {', '.join(self.kind.answers)}"
        return f"not one number{f' of {self.kind.unit}' if self.kind.unit else ''}"

    def _key(self, answer: str) -> str:
        return answer_key(answer, self.question)

    def _nearest(self, typed: str) -> str | None:
        spellings = {answer.casefold(): answer for answer in (*self.known, *self.kind.answers)}
        near = get_close_matches(typed.casefold(), spellings, n=1, cutoff=_LIKENESS)
        return spellings[near[0]] if near else None

    def _doubt(self, cause: str, typed: str, may_insist: bool) -> DoubtfulAnswer:
        hint = f" Did you mean “{near}”?" if (near := self._nearest(typed)) else ""
        remedy = " Mend it, or save again to keep it." if may_insist else ""
        return DoubtfulAnswer(f"{cause}{hint}{remedy}", self.question, may_insist)
