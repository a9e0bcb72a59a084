"""One scoring function for the trainer and the command line, so that they cannot disagree."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from isvqa_hf.metrics.accuracy import answer_credit, check_answer_lists, resolve_rule, rule_name
from isvqa_hf.metrics.language_prior import lp_score
from isvqa_hf.metrics.priors import AnswerPriors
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


def rule_for(example: Example, rule: str = "auto") -> str:
    """The user's choice comes first, then the file format's, then the number of answers."""
    chosen = (example.accuracy_rule or rule) if rule == "auto" else rule
    return resolve_rule(chosen, len(example.answers))


def credits(
    predictions: Sequence[str], examples: Sequence[Example], rule: str = "auto"
) -> list[float]:
    """Each question's credit, 0 to 1."""
    check_answer_lists(predictions, [example.answers for example in examples])
    return [
        answer_credit(prediction, example.answers, rule_for(example, rule))
        for prediction, example in zip(predictions, examples, strict=True)
    ]


def score(
    predictions: Sequence[str],
    examples: Sequence[Example],
    priors: AnswerPriors | None = None,
    rule: str = "auto",
) -> Scores:
    """Score one answer per example, given in the examples' order."""
    earned = credits(predictions, examples, rule)
    types = [example.type for example in examples]
    by_type = defaultdict(list)
    by_kind = defaultdict(list)
    for name, example, credit in zip(types, examples, earned, strict=True):
        by_type[name].append(credit)
        for kind in filter(None, kinds_of(example)):
            by_kind[kind].append(credit)

    lp = guessing = None
    if priors is not None and priors.counts:
        lp = lp_score(predictions, [example.agreed_answer for example in examples], types, priors)
        guessing = 100 * fmean(credits(priors.guess(types), examples, rule))
    lp_by_type = lp.per_type if lp else {}

    return Scores(
        accuracy=100 * fmean(earned),
        accuracy_rule=rule_name([rule_for(example, rule) for example in examples]),
        count=len(examples),
        lp_score=lp.score if lp and lp_by_type else None,
        lp_ignored=lp.ignored if lp else None,
        guessing_accuracy=guessing,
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
