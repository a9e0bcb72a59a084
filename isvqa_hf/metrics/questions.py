"""Each question's own figures, which a pooled accuracy hides, and the words for them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, median_low
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from isvqa_hf.kinds import TEXT, Kind, amount_of, amount_text, kinds_of, question_key, set_counts
from isvqa_hf.metrics.accuracy import RIGHT_FROM, credits
from isvqa_hf.metrics.intervals import numbered
from isvqa_hf.metrics.wording import (
    FEWEST_SETS,
    POOLED_TYPE,
    group_names,
    listed,
    quoted,
    shown_types,
    types_by_beginning,
)
from isvqa_hf.records import Example
from isvqa_hf.text import asks_for_count, is_real_answer

NO_ANSWER = "(no answer)"

_CLEAR = 1.645  # Standard errors, for a one-sided test at 5%.
_LEAST_GAIN = 0.1  # The share of guessing's mistakes that a model must mend to be worth a doubt.
_MOST_BLANK = 0.1  # With more, the answers that remain say little of the model.
_NEARLY_ALL = 0.9
_SMALL_COUNT = 10
_FEWEST_CASES = 5
_ANSWERS_KEPT, _ANSWERS_SAID, _CONFUSIONS_KEPT, _ALERTS_SHOWN = 30, 6, 3, 8


@dataclass(frozen=True)
class Caught:
    """What became of the cases with one true answer."""

    answer: str
    caught: int
    count: int
    taken_for: dict[str, int]  # The commonest wrong answers.

    def __str__(self) -> str:
        return f"{self.caught:,} of {self.count:,} {quoted(self.answer, 40)}"


@dataclass(frozen=True)
class AmountFigures:
    """Errors are mean absolute ones, in the question's unit."""

    error: float  # A reply that is no number counts as the constant.
    constant_error: float
    constant: float  # The median, which no other constant beats.
    unit: str
    is_measured: bool  # False for small counts, which can be hit exactly.
    unread: int  # Replies that are no number.
    interval_holds: float | None = None  # Of 100 intervals, where the predictions bring some.

    def shown(self, value: float) -> str:
        digits = ",.0f" if value >= 1000 else ".1f" if value >= 10 else "#.3g" if value else ".0f"
        return f"{value:{digits}} {self.unit}".strip()

    def __str__(self) -> str:
        said = (
            f"off by {self.shown(self.error)} on average, and always saying "
            f"{amount_text(self.constant)} is off by {self.shown(self.constant_error)}"
        )
        if self.interval_holds is not None:
            said += f"; its interval holds the true amount {self.interval_holds:.0f}% of the time"
        if self.unread:
            said += f"; replies without a number ({self.unread:,}) count as that constant"
        return said


@dataclass(frozen=True)
class QuestionFigures:
    """Of a question that many sets are asked, or else of a question type. From 0 to 100."""

    name: str
    is_type: bool
    kind: str
    count: int
    groups: int
    accuracy: float
    guessing_accuracy: float
    beats_guessing: bool  # Clearly, in accuracy, in balanced accuracy or in error.
    only_guesses: bool  # Where neither holds, the questions are too few to tell.
    blank: int = 0
    balanced_accuracy: float | None = None  # The mean share caught of each true answer.
    answers: list[Caught] = field(default_factory=list)  # The commonest first.
    amount: AmountFigures | None = None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        parts = {
            "answers": [Caught(**row) for row in content["answers"]],
            "amount": content["amount"] and AmountFigures(**content["amount"]),
        }
        return cls(**{**content, **parts})

    @property
    def is_measured(self) -> bool:
        return self.amount is not None and self.amount.is_measured

    @property
    def title(self) -> str:
        if self.name == POOLED_TYPE:
            return "the questions of no common type"
        return f"the type {quoted(self.name)}" if self.is_type else quoted(self.name)

    @property
    def most_missed(self) -> Caught | None:
        """The true answer that is caught least often, if that is under half of the time."""
        missed = [row for row in self.answers if 2 * row.caught < row.count]
        return max(
            missed,
            key=lambda row: (row.count >= _FEWEST_CASES, -row.caught / row.count, row.count),
            default=None,
        )

    @property
    def record(self) -> str:
        """How it does at this question, in a sentence or two that do not name it."""
        said = [f"It is {self.amount}."] if self.amount else []
        if not self.is_measured:
            said.append(
                f"It gets {self.accuracy:.1f}% of {self.count:,} right, and guessing gets "
                f"{self.guessing_accuracy:.1f}%."
            )
        if self.answers:
            said.append(f"It catches {self.catches}.")
        return " ".join(["It only guesses."] * self.only_guesses + said)

    @property
    def worst_answers(self) -> list[Caught]:
        """All of a few true answers, and of many those with the most misses."""
        worst = sorted(self.answers, key=lambda row: row.caught - row.count)[:_ANSWERS_SAID]
        return [row for row in self.answers if row in worst]

    @property
    def catches(self) -> str:
        """As in `162 of 162 "no", 0 of 38 "yes"`."""
        return ", ".join(map(str, self.worst_answers))

    @property
    def confusions(self) -> str:
        """As in `"yes" for "no" 38 times`: what it takes for what, the commonest first."""
        pairs = [
            (count, row.answer, given)
            for row in self.answers
            for given, count in row.taken_for.items()
            if given != NO_ANSWER
        ]
        return ", ".join(
            f"{quoted(truth, 40)} for {quoted(given, 40)} "
            + ("once" if count == 1 else f"{count:,} times")
            for count, truth, given in sorted(pairs, key=lambda pair: -pair[0])[:_CONFUSIONS_KEPT]
        )

    @property
    def alert(self) -> str | None:
        """What its owner must hear before any accuracy, if there is something."""
        missed = self.most_missed
        if self.amount:
            evidence = f"it is {self.amount}"
        else:
            evidence = f"it catches {missed} and " if missed else "it "
            evidence += (
                f"gets {self.accuracy:.1f}% right, where guessing gets "
                f"{self.guessing_accuracy:.1f}%"
            )
        if self.only_guesses:
            return f"It only guesses at {self.title}: {evidence}."
        if self.is_measured and self.beats_guessing:
            return f"At {self.title} {evidence}."
        if not self.is_measured and (self.is_type or self.groups < FEWEST_SETS):
            return None
        if self.blank == self.count:
            return f"It gives no answer to {self.title}."
        if len(self.answers) == 1 and self.answers[0].count == self.count:
            return f"Every true answer to {self.title} is the same, so no other is tested."
        if self.blank > _MOST_BLANK * self.count:
            return f"It leaves {self.blank:,} of {self.count:,} blank at {self.title}: {evidence}."
        if not self.beats_guessing:
            return f"It is not clearly better than guessing at {self.title}: {evidence}."
        if missed and missed.count >= _FEWEST_CASES:
            return f"At {self.title} it catches {'only ' if missed.caught else ''}{missed}."
        return None


def alerts_of(figures: Iterable[QuestionFigures]) -> list[str]:
    """The sentences that open every account of a model. Guessed questions come first."""
    ranked = sorted(figures, key=lambda own: (not own.only_guesses, not own.is_measured))
    alerts = {own.title: alert for own in ranked if (alert := own.alert)}
    rest = list(alerts)[_ALERTS_SHOWN:]
    more = [f"Look also at {', '.join(rest)}."] if rest else []
    return [*list(alerts.values())[:_ALERTS_SHOWN], *more]


def figures_for(question: str, figures: Iterable[QuestionFigures]) -> QuestionFigures | None:
    """The question's own figures, or else those of the type that it begins with."""
    types = {}
    for own in figures:
        if own.is_type:
            types[own.name] = own
        elif question_key(own.name) == question_key(question):
            return own
    [name] = types_by_beginning([Example("", question, ())], types)
    return None if name == POOLED_TYPE else types[name]


def is_checklist(figures: Collection[QuestionFigures]) -> bool:
    """Whether nearly all of the questions are a few that are asked again and again."""
    repeated = sum(own.count for own in figures if not own.is_type)
    return repeated > _NEARLY_ALL * sum(own.count for own in figures)


def guessed_titles(figures: Iterable[QuestionFigures]) -> str:
    """For a headline: the questions at which the model only guesses, if there are any."""
    return listed([own.title for own in figures if own.only_guesses])


def balanced_accuracy(figures: Iterable[QuestionFigures]) -> float | None:
    """The mean over a checklist's questions that are no amounts."""
    own = [f.balanced_accuracy for f in figures if not f.is_type]
    known = [value for value in own if value is not None]
    return fmean(known) if known else None


class Breakdown:
    """The examples by question, where a question is asked about many sets, and else by type.

    Args:
        groups: What each example belongs to. By default its `group`, or else its photos' paths.
        types: Each example's type. By default they are learnt from these questions.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        rule: str = "auto",
        groups: Sequence[Hashable] | None = None,
        types: Sequence[str] | None = None,
    ) -> None:
        self.examples, self.rule = examples, rule
        self.group_of = numbered(group_names(examples) if groups is None else groups)[1]
        self.truths = [example.agreed_answer or "" for example in examples]
        asked, usual = set_counts(examples)
        keys = [question_key(example.question) for example in examples]
        wordings: dict[str, str] = {}
        self.names = [
            wordings.setdefault(key, example.question) if asked[key] >= usual else name
            for key, example, name in zip(
                keys, examples, types or shown_types(examples), strict=True
            )
        ]
        self.questions = set(wordings.values())
        members = defaultdict(list)
        for position, name in enumerate(self.names):
            members[name].append(position)
        self.members = dict(sorted(members.items(), key=lambda item: -len(item[1])))

        kinds = kinds_of(examples)
        self.kinds = {
            name: _shared_kind({examples[n].question: kinds[keys[n]] for n in rows})
            for name, rows in self.members.items()
        }
        self.true_amounts = self.amounts(self.truths)
        self.is_measured = np.zeros(len(examples), dtype=bool)
        self.constants = np.full(len(examples), np.nan)
        for rows in self.members.values():
            known = np.array(rows)[np.isfinite(self.true_amounts[rows])]
            if len(values := self.true_amounts[known]):
                self.constants[known] = median_low(values.tolist())
                is_large = np.median(np.abs(values)) >= _SMALL_COUNT
                self.is_measured[known] = is_large or (values % 1).any()

    @cached_property
    def classes(self) -> dict[str, NDArray[np.int64]]:
        """For each question or type, a number for each of its examples' true answers."""
        return {
            name: numbered([self.examples[n].key_of(self.truths[n]) for n in rows])[1]
            for name, rows in self.members.items()
        }

    @cached_property
    def is_rare(self) -> NDArray[np.bool_]:
        """Where a repeated question's true answer is under half as common as its commonest."""
        found = np.zeros(len(self.examples), dtype=bool)
        for name in self.questions:
            if self.kinds[name].name != "amount":
                sizes = np.bincount(self.classes[name])
                found[self.members[name]] = 2 * sizes[self.classes[name]] < sizes.max()
        return found

    def amounts(self, answers: Sequence[str]) -> NDArray[np.float64]:
        """NaN where the question asks for no amount, or the answer gives none."""
        kinds = map(self.kinds.__getitem__, self.names)
        pairs = zip(answers, kinds, strict=True)
        return np.array(
            [amount_of(a, k.unit) if k.name == "amount" else None for a, k in pairs], float
        )

    def merits(self, answers: Sequence[str], earned: NDArray[Any]) -> NDArray[np.float64]:
        """The credits, except that a measured amount earns 1 less its relative error."""
        if not self.is_measured.any():
            return earned
        with np.errstate(invalid="ignore", divide="ignore"):
            gaps = np.abs(self.amounts(answers) - self.true_amounts)
            relative = np.where(gaps == 0, 0, gaps / np.abs(self.true_amounts))
        return np.where(self.is_measured, 1 - np.fmin(relative, 1), earned)

    def errors(self, answers: Sequence[str]) -> NDArray[np.float64]:
        """Absolute, and 0 where no amount is asked for. No number counts as the constant."""
        given = self.amounts(answers)
        gaps = np.where(np.isnan(given), self.constants, given) - self.true_amounts
        return np.nan_to_num(np.abs(gaps))

    def figures(
        self,
        answers: Sequence[str],
        earned: NDArray[Any] | None = None,
        guessed: NDArray[Any] | None = None,
        intervals: Sequence[Sequence[float] | None] | None = None,
    ) -> dict[str, QuestionFigures]:
        """By name, the most asked first.

        Args:
            earned: The answers' credits, if they are at hand.
            guessed: The credits of guessing. By default it gives the commonest true answer.
            intervals: The low and high end that came with each amount.
        """
        if earned is None:
            earned = np.array(credits(answers, self.examples, self.rule))
        errors, is_unread = self.errors(answers), np.isnan(self.amounts(answers))
        constant_errors = np.nan_to_num(np.abs(self.constants - self.true_amounts))
        is_given = np.array([is_real_answer(answer) for answer in answers])
        found = {}
        for name, rows in self.members.items():
            kind, is_type = self.kinds[name], name not in self.questions
            sizes = np.bincount(class_of := self.classes[name])
            constant = self._always(self.truths[rows[int(sizes[class_of].argmax())]], rows)
            guessing = constant if guessed is None else guessed[rows]
            rival = guessing if is_type else constant  # A type's wording may give more away.
            # Each contest sets the model's mistakes beside guessing's.
            contests = [(1 - earned[rows], 1 - max(rival, constant, key=np.sum))]
            parts: dict[str, Any] = {}
            if len(known := np.array(rows)[np.isfinite(self.true_amounts[rows])]):
                parts["amount"] = amount = AmountFigures(
                    error=float(errors[known].mean()),
                    constant_error=float(constant_errors[known].mean()),
                    constant=float(self.constants[known[0]]),
                    unit=kind.unit,
                    is_measured=bool(self.is_measured[known[0]]),
                    unread=int(is_unread[known].sum()),
                    interval_holds=self._share_held(known, intervals) if intervals else None,
                )
                contests = [] if amount.is_measured else contests
                contests.append((errors[rows], constant_errors[rows]))
            else:
                weights = 1 / sizes[class_of]
                contests.append((weights * (1 - earned[rows]), weights * (1 - rival)))
                parts["balanced_accuracy"] = 100 * float(weights @ earned[rows]) / len(sizes)
                parts["answers"] = self._caught(rows, class_of, answers, earned)
            groups, given = numbered(self.group_of[rows].tolist())[1], is_given[rows]
            beats = any(_is_clear((theirs - own) * given, groups) for own, theirs in contests)
            is_idle = all(own.sum() > (1 - _LEAST_GAIN) * theirs.sum() for own, theirs in contests)
            can_tell = groups.max() + 1 >= FEWEST_SETS and len(sizes) > 1
            found[name] = QuestionFigures(
                name=name,
                is_type=is_type,
                kind=kind.name,
                count=len(rows),
                groups=int(groups.max()) + 1,
                accuracy=100 * float(earned[rows].mean()),
                guessing_accuracy=100 * float(guessing.mean()),
                beats_guessing=beats,
                only_guesses=bool(
                    is_idle and can_tell and not beats and given.mean() >= 1 - _MOST_BLANK
                ),
                blank=int((~given).sum()),
                **parts,
            )
        return found

    def _always(self, answer: str, rows: list[int]) -> NDArray[Any]:
        """The credits of one answer throughout. Where it is no option, those of a random pick."""
        examples = [self.examples[n] for n in rows]
        earned = credits([answer] * len(rows), examples, self.rule)
        return np.array(
            [
                credit if answer in e.options or not e.options else 1 / len(e.options)
                for credit, e in zip(earned, examples, strict=True)
            ]
        )

    def _share_held(
        self, rows: NDArray[Any], intervals: Sequence[Sequence[float] | None]
    ) -> float | None:
        held = [ends[0] <= self.true_amounts[n] <= ends[1] for n in rows if (ends := intervals[n])]
        return 100 * fmean(held) if held else None

    def _caught(
        self, rows: list[int], class_of: NDArray[Any], answers: Sequence[str], earned: NDArray[Any]
    ) -> list[Caught]:
        classes = defaultdict(list)
        for n, number in zip(rows, class_of.tolist(), strict=True):
            classes[number].append(n)
        spellings = {
            self.examples[n].key_of(self.truths[n]): self.truths[n] for n, *_ in classes.values()
        }
        found = []
        for own in sorted(classes.values(), key=len, reverse=True)[:_ANSWERS_KEPT]:
            wrong = Counter(
                spellings.setdefault(self.examples[n].key_of(answers[n]), answers[n][:200])
                if is_real_answer(answers[n])
                else NO_ANSWER
                for n in own
                if earned[n] < RIGHT_FROM
            )
            counts = len(own) - wrong.total(), len(own)
            if truth := self.truths[own[0]]:
                found.append(Caught(truth, *counts, dict(wrong.most_common(_CONFUSIONS_KEPT))))
        return found


def question_figures(
    answers: Sequence[str],
    examples: Sequence[Example],
    guesses: Sequence[str] | None = None,
    rule: str = "auto",
    groups: Sequence[Hashable] | None = None,
) -> dict[str, QuestionFigures]:
    """The figures of each question, or of each type where the wording is free."""
    guessed = np.array(credits(guesses, examples, rule)) if guesses else None
    return Breakdown(examples, rule, groups).figures(answers, guessed=guessed)


def _shared_kind(kinds: Mapping[str, Kind]) -> Kind:
    """Counts of different things can be averaged over their type, despite a stray label."""
    if len(distinct := set(kinds.values())) == 1:
        return distinct.pop()
    counts = [
        kind.name == "amount" and asks_for_count(question) for question, kind in kinds.items()
    ]
    return Kind("amount") if fmean(counts) >= _NEARLY_ALL else TEXT


def _is_clear(gains: NDArray[Any], groups: NDArray[Any]) -> bool:
    """Whether their sum is too large for groups that gain or lose by the toss of a coin."""
    by_group = np.bincount(groups, gains)
    return bool(by_group.sum() > _CLEAR * np.linalg.norm(by_group) + 1e-9)
