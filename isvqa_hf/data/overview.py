"""What a split holds, and how far a model could get on it without looking."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from isvqa_hf.metrics import AnswerPriors, answer_credit, credits, rule_for
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key

_SHOWN = 10


@dataclass(frozen=True)
class Overview:
    """Accuracies run from 0 to 100, and are None for a split without answers."""

    questions: int
    image_sets: int
    photos: int
    answers: dict[str, int]  # Commonest first.
    question_types: dict[str, int]
    vocabulary_size: int
    reachable_accuracy: float | None  # Of a model that always picks its best answer.
    guessing_accuracy: float | None  # Of each type's commonest training answer.

    @classmethod
    def of(cls, examples: Sequence[Example], priors: AnswerPriors, vocabulary: list[str]) -> Self:
        """`priors` and `vocabulary` are those of the training split."""
        answered = [example for example in examples if example.answers]
        reachable = guessing = None
        if answered and priors.counts:
            by_key = {answer_key(answer): answer for answer in vocabulary}
            reachable = 100 * fmean(_best_credit(example, by_key) for example in answered)
            guessing = 100 * fmean(credits(priors.guess(e.type for e in answered), answered))
        sets = {example.images for example in examples}
        return cls(
            questions=len(examples),
            image_sets=len(sets),
            photos=len({path for images in sets for path in images if path}),
            answers=dict(AnswerPriors.from_examples(examples).totals.most_common()),
            question_types=dict(Counter(example.type for example in examples).most_common()),
            vocabulary_size=len(vocabulary),
            reachable_accuracy=reachable,
            guessing_accuracy=guessing,
        )

    def __str__(self) -> str:
        lines = [
            f"{self.questions:,} questions, {self.image_sets:,} sets, {self.photos:,} photos",
            f"  {len(self.question_types):,} question types: {_commonest(self.question_types)}",
        ]
        if self.guessing_accuracy is not None:
            lines += [
                f"  {len(self.answers):,} answers: {_commonest(self.answers)}",
                f"  {self.reachable_accuracy:6.2f}  the most that a model can score with the "
                f"vocabulary of {self.vocabulary_size:,} answers",
                f"  {self.guessing_accuracy:6.2f}  guessing from the question type",
            ]
        return "\n".join(lines)


def _best_credit(example: Example, vocabulary: dict[str, str]) -> float:
    rule, keys = rule_for(example), filter(vocabulary.get, set(map(answer_key, example.answers)))
    return max((answer_credit(vocabulary[key], example.answers, rule) for key in keys), default=0.0)


def _commonest(counts: dict[str, int]) -> str:
    shown = [f"{name[:40]!r} {count:,}" for name, count in list(counts.items())[:_SHOWN]]
    return ", ".join(shown + ["..."] * (len(counts) > _SHOWN))
