"""One scoring function for the trainer and the command line, so that they cannot disagree."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

import numpy as np

from isvqa_hf.choices import chosen_option
from isvqa_hf.metrics.accuracy import credits, rule_for, rule_name
from isvqa_hf.metrics.intervals import Estimate, SetResampler
from isvqa_hf.metrics.language_prior import LpTable
from isvqa_hf.metrics.priors import AnswerPriors, without_rare_types
from isvqa_hf.metrics.wording import set_names, shown_types
from isvqa_hf.records import Example
from isvqa_hf.text import asks_for_color, asks_for_count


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


def score(
    predictions: Sequence[str],
    examples: Sequence[Example],
    priors: AnswerPriors | None = None,
    rule: str = "auto",
    sets: Sequence[Hashable] | None = None,
    guesses: Sequence[str] | None = None,
) -> Scores:
    """Score one answer per example, given in the examples' order.

    Args:
        sets: Each question's image set, for the interval of `guessing_lead`. By default sets are
            told apart by their paths, so that scoring opens no photo.
        guesses: The guessing baseline's answers, where `priors` have seen these questions.
    """
    earned = credits(predictions, examples, rule)
    predictions = [chosen_option(p, e.options) for p, e in zip(predictions, examples, strict=True)]
    priors = priors.suited_to(examples) if priors and priors.totals else None
    prior_types = priors.types_of(examples) if priors else None
    types = shown_types(examples, prior_types)
    by_type = defaultdict(list)
    by_kind = defaultdict(list)
    for name, example, credit in zip(types, examples, earned, strict=True):
        by_type[name].append(credit)
        for kind in filter(None, kinds_of(example)):
            by_kind[kind].append(credit)

    lp = guessing = lead = None
    if priors and prior_types:
        lp = LpTable.of(predictions, examples, prior_types, priors).score()
        guessed = credits(guesses or priors.guess(examples), examples, rule)
        guessing = 100 * fmean(guessed)
        lead = SetResampler(sets or set_names(examples)).difference(np.subtract(earned, guessed))
    lp_by_type = lp.per_type if lp else {}

    return Scores(
        accuracy=100 * fmean(earned),
        accuracy_rule=rule_name([rule_for(example, rule) for example in examples]),
        count=len(examples),
        lp_score=lp.score if lp and lp_by_type else None,
        lp_ignored=lp.ignored if lp else None,
        guessing_accuracy=guessing,
        guessing_lead=lead,
        per_type={
            name: TypeScores(100 * fmean(values), lp_by_type.get(name), len(values))
            for name, values in sorted(by_type.items(), key=lambda item: -len(item[1]))
        },
        per_kind={
            kind: TypeScores(100 * fmean(values), None, len(values))
            for kind, values in sorted(by_kind.items())
        },
    )


def kinds_of(example: Example) -> tuple[str | None, str | None]:
    """A question's kind by its wording, and by its VQA answer type."""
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
            "the untuned model": self.untuned_accuracy,
            "guessing from the wording": self.scores.guessing_accuracy,
            "with images swapped between questions": self.swapped_accuracy,
            "LP score (lower is better)": self.scores.lp_score,
        }
        return [(label, figure) for label, figure in figures.items() if figure is not None]

    @property
    def heading(self) -> str:
        folds = f", cross-validated in {self.folds} parts" if self.folds else ""
        return f"{self.scores.count:,} questions, {self.scores.accuracy_rule} rule{folds}"

    @property
    def caution(self) -> str | None:
        """Plain words for a model that has not shown that the images help it."""
        lead, swapped = self.scores.guessing_lead, self.swapped_accuracy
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
        return "\n".join(
            filter(None, [self.heading, *figures, rejection or None, self.caution, *self.advice])
        )
