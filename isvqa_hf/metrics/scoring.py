"""One scoring function for the trainer and the command line, so that they cannot disagree."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import Any, Self

import numpy as np

from isvqa_hf.choices import chosen_option
from isvqa_hf.kinds import amount_of
from isvqa_hf.metrics.accuracy import credits, rule_for, rule_name, widest_key
from isvqa_hf.metrics.intervals import Estimate, SetResampler
from isvqa_hf.metrics.language_prior import LpTable
from isvqa_hf.metrics.priors import AnswerPriors, without_rare_types
from isvqa_hf.metrics.questions import (
    Breakdown,
    QuestionFigures,
    alerts_of,
    balanced_accuracy,
    is_checklist,
)
from isvqa_hf.metrics.wording import shortened, shown_types
from isvqa_hf.records import Example
from isvqa_hf.text import asks_for_color, asks_for_count, is_real_answer

# With more unusable replies, or fewer that match an answer, accuracy measures their form.
_MOST_UNUSABLE, _FEWEST_MATCHED = 0.1, 0.05
_REMEDIES = {
    "cut off": "Allow longer replies with --max_new_tokens.",
    "refused": "Try another prompt.",
    "filtered": "See the server's content filter.",
}
_QUESTIONS_SHOWN = 50

Reply = str | Mapping[str, Any]  # An answer, or a prediction with its further fields.


@dataclass(frozen=True)
class ReplyCounts:
    """Replies that say nothing of what a system knows. All of them are scored as wrong."""

    count: int
    unusable: dict[str, int]  # By cause.
    blank: int  # The other replies without an answer.
    no_option: int | None  # None unless some questions are multiple choice.
    unmatched: int  # Answers that are true of no question in the data.

    @classmethod
    def of(cls, replies: Sequence[Mapping[str, Any]], examples: Sequence[Example]) -> Self:
        unusable = Counter(cause for reply in replies if (cause := reply.get("unusable")))
        given = [
            (chosen_option(reply["answer"], example.options), example)
            for reply, example in zip(replies, examples, strict=True)
            if is_real_answer(reply["answer"])
        ]
        known = set(map(widest_key, {answer for e in examples for answer in e.answers}))
        no_option = sum(bool(e.options) and answer not in e.options for answer, e in given)
        unknown = sum(
            not (e.options or widest_key(answer) in known or _are_amounts(answer, e.answers[0]))
            for answer, e in given
        )
        return cls(
            count=len(replies),
            unusable=dict(unusable.most_common()),
            blank=len(replies) - len(given) - unusable.total(),
            no_option=no_option if any(example.options for example in examples) else None,
            unmatched=no_option + unknown,
        )

    @property
    def obstacle(self) -> str | None:
        """Why these replies allow no judgement of the system, if they do not."""
        unusable = sum(self.unusable.values())
        if unusable > _MOST_UNUSABLE * self.count:
            return f"{self._unusable_text} {_REMEDIES.get(next(iter(self.unusable)), '')}".strip()
        given = self.count - unusable - self.blank
        if not given:
            return "Every reply is blank."
        if given - self.unmatched < _FEWEST_MATCHED * given:
            return (
                f"Only {given - self.unmatched:,} of the {given:,} replies match any answer in "
                "the data. Ask for short answers, in the data's own words."
            )
        return None

    @property
    def _unusable_text(self) -> str:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in self.unusable.items())
        return f"{sum(self.unusable.values()):,} of {self.count:,} replies are unusable ({causes})."

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.unusable and self._unusable_text not in (self.obstacle or ""):
            notes.append(f"{self._unusable_text} They count as wrong.")
        if self.blank:
            notes.append(f"{self.blank:,} of {self.count:,} answers are blank, and count as wrong.")
        if self.no_option is not None:
            notes.append(f"{self.no_option:,} of {self.count:,} replies picked no option.")
        return notes


def _are_amounts(*texts: str) -> bool:
    return all(amount_of(text) is not None for text in texts)


@dataclass(frozen=True)
class TypeScores:
    accuracy: float
    lp_score: float | None
    count: int


@dataclass(frozen=True)
class Scores:
    """Figures run from 0 to 100. Those that need training data are None without it."""

    accuracy: float
    accuracy_rule: str
    count: int
    lp_score: float | None
    lp_ignored: float | None
    guessing_accuracy: float | None
    per_type: dict[str, TypeScores]
    per_kind: dict[str, TypeScores]  # Count and colour questions, and VQA's answer types.
    guessing_lead: Estimate | None = None  # Accuracy less that of guessing, paired.
    per_question: dict[str, QuestionFigures] = field(default_factory=dict)  # Or else by type.
    balanced_accuracy: float | None = None  # Of a checklist's questions that are no amounts.
    accuracy_without_amounts: float | None = None  # Where some, but not all, are measured.
    replies: ReplyCounts | None = None

    @property
    def is_checklist(self) -> bool:
        return is_checklist(self.per_question.values())


def score(
    predictions: Sequence[Reply],
    examples: Sequence[Example],
    priors: AnswerPriors | None = None,
    rule: str = "auto",
    groups: Sequence[Hashable] | None = None,
    guesses: Sequence[str] | None = None,
) -> Scores:
    """Score one answer or prediction per example, given in the examples' order.

    Args:
        groups: What each question belongs to, for the intervals. By default that is its `group`
            or else its photos' paths, so that scoring opens no photo.
        guesses: The guessing baseline's answers, where `priors` have seen these questions.
    """
    replies: list[Mapping[str, Any]] = [
        own if isinstance(own, Mapping) else {"answer": own} for own in predictions
    ]
    earned = np.array(credits([reply["answer"] for reply in replies], examples, rule))
    answers = [
        chosen_option(r["answer"], e.options) for r, e in zip(replies, examples, strict=True)
    ]
    priors = priors.suited_to(examples) if priors and priors.totals else None
    prior_types = priors.types_of(examples) if priors else None
    types = shown_types(examples, prior_types)
    breakdown = Breakdown(examples, rule, groups, types)
    by_type = defaultdict(list)
    by_kind = defaultdict(list)
    for name, example, credit in zip(types, examples, earned.tolist(), strict=True):
        by_type[name].append(credit)
        for kind in filter(None, categories_of(example)):
            by_kind[kind].append(credit)

    lp = guessed = lead = None
    if priors and prior_types:
        lp = LpTable.of(answers, examples, prior_types, priors).score()
        guessed = np.array(credits(guesses or priors.guess(examples), examples, rule))
        lead = SetResampler(breakdown.group_of.tolist()).difference(earned - guessed)
    lp_by_type = lp.per_type if lp else {}
    figures = breakdown.figures(answers, earned, guessed, [own.get("interval") for own in replies])
    others = earned[~breakdown.is_measured]

    return Scores(
        accuracy=100 * fmean(earned),
        accuracy_rule=rule_name([rule_for(example, rule) for example in examples]),
        count=len(examples),
        lp_score=lp.score if lp and lp_by_type else None,
        lp_ignored=lp.ignored if lp else None,
        guessing_accuracy=None if guessed is None else 100 * fmean(guessed),
        guessing_lead=lead,
        per_type={
            name: TypeScores(100 * fmean(values), lp_by_type.get(name), len(values))
            for name, values in sorted(by_type.items(), key=lambda item: -len(item[1]))
        },
        per_kind={
            kind: TypeScores(100 * fmean(values), None, len(values))
            for kind, values in sorted(by_kind.items())
        },
        per_question=figures,
        balanced_accuracy=balanced_accuracy(figures.values()),
        accuracy_without_amounts=100 * fmean(others) if 0 < len(others) < len(earned) else None,
        replies=ReplyCounts.of(replies, examples),
    )


def categories_of(example: Example) -> tuple[str | None, str | None]:
    """A question's category by its wording, and by its VQA answer type."""
    by_answer = f"{example.answer_type} answers" if example.answer_type else None
    if asks_for_count(example.question):
        return "count questions", by_answer
    return "color questions" if asks_for_color(example.question) else None, by_answer


@dataclass(frozen=True)
class Summary:
    scores: Scores
    swapped_accuracy: float | None = None
    untuned_accuracy: float | None = None  # Of the published model that training started from.
    rejected_accuracy: float | None = None  # Of a tuned model that was worse, and was not kept.
    interval: Estimate | None = None  # Of the accuracy.
    folds: int = 0  # If the scores are from cross-validation.
    advice: Sequence[str] = ()  # What to do next. It quotes the data, and is never published.
    shows_lp: bool = False  # For a checklist. It is always shown where the wording is free.

    def as_dict(self) -> dict[str, Any]:
        """For results.json, which is published."""
        others = {
            "untuned_accuracy": self.untuned_accuracy,
            "rejected_accuracy": self.rejected_accuracy,
            "interval": self.interval and asdict(self.interval),
            "folds": self.folds or None,
        }
        figures = without_rare_types(asdict(self.scores)) | {
            "swapped_accuracy": self.swapped_accuracy
        }
        return figures | {name: figure for name, figure in others.items() if figure is not None}

    def rows(self) -> list[tuple[str, float]]:
        """Labels and figures, without those that could not be measured."""
        figures = {
            "accuracy": self.scores.accuracy,
            "accuracy without the amounts": self.scores.accuracy_without_amounts,
            "balanced accuracy": self.scores.balanced_accuracy,
            "the untuned model": self.untuned_accuracy,
            "guessing from the wording": self.scores.guessing_accuracy,
            "with images swapped between questions": self.swapped_accuracy,
        }
        if self.shows_lp or not self.scores.is_checklist:
            figures["LP score (lower is better)"] = self.scores.lp_score
        return [(label, figure) for label, figure in figures.items() if figure is not None]

    @property
    def heading(self) -> str:
        folds = f", cross-validated in {self.folds} parts" if self.folds else ""
        return f"{self.scores.count:,} questions, {self.scores.accuracy_rule} rule{folds}"

    @property
    def alerts(self) -> list[str]:
        """What must be said before any accuracy: guessed questions, missed answers and amounts."""
        if obstacle := self.scores.replies and self.scores.replies.obstacle:
            return [f"These figures say little of the model. {obstacle}"]
        return alerts_of(self.scores.per_question.values())

    @property
    def caution(self) -> str | None:
        """Plain words for a model that has not shown that the images help it."""
        lead, swapped = self.scores.guessing_lead, self.swapped_accuracy
        if self.scores.replies and self.scores.replies.obstacle:
            return None
        if any(f.is_measured and f.beats_guessing for f in self.scores.per_question.values()):
            return None  # Exact matches cannot show that.
        if lead and lead.value <= 0:
            return "This model is no better than guessing from the wording, without any image."
        if lead and lead.sign <= 0:
            return (
                "This model is not clearly better than guessing from the wording: "
                f"its lead of {lead} points could be noise."
            )
        if swapped is not None and swapped >= self.scores.accuracy:
            return "This model does as well with the wrong images, so it is guessing."
        return None

    def __str__(self) -> str:
        figures = [f"  {figure:6.2f}  {label}" for label, figure in self.rows()]
        if self.interval and self.interval.low is not None:
            figures[0] += f" (95% interval: {self.interval.low:.1f} to {self.interval.high:.1f})"
        rejection = self.rejected_accuracy is not None and (
            f"Tuning lowered the accuracy to {self.rejected_accuracy:.2f}, so this is the untuned "
            "model. The tuned one is in the checkpoint folder."
        )
        notes = self.scores.replies.notes if self.scores.replies else []
        lines = [*self.alerts, self.heading, *figures, *notes, rejection or None, self.caution]
        return "\n".join(filter(None, [*lines, *self._table(), *self.advice]))

    def _table(self) -> list[str]:
        """A checklist's questions. Types are many, and only `isvqa score` lists them."""
        own = [figures for figures in self.scores.per_question.values() if not figures.is_type]
        return question_table(own[:_QUESTIONS_SHOWN], "question") if own else []


def question_table(figures: Sequence[QuestionFigures], title: str) -> list[str]:
    """Lines for a terminal, with the guessed questions first."""
    lines = [f"\naccuracy  guessing    asked  {title}"]
    for own in sorted(figures, key=lambda own: not own.only_guesses):
        pair = (
            "-" if own.is_measured else f"{n:.2f}" for n in (own.accuracy, own.guessing_accuracy)
        )
        lines.append("{:>8}  {:>8}  {:7,}  {}".format(*pair, own.count, shortened(own.name, 120)))
        details = {"is": own.amount, "catches": own.catches, "takes": own.confusions}
        lines += [f"{'':31}{verb} {what}" for verb, what in details.items() if what]
    return lines
