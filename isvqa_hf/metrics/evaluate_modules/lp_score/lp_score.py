"""The language-prior score as an `evaluate` module."""

from collections.abc import Sequence
from typing import Any, Literal

import datasets
import evaluate

from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.accuracy import check_answer_lists
from isvqa_hf.metrics.language_prior import LpTable
from isvqa_hf.records import Example

_INPUTS = """
Args:
    predictions: One answer per question.
    references: Each question's true answer, or the list of its human answers.
    questions: The questions.
    train_questions, train_answers: The same two columns of the training data.
    train_images: Each training question's photo paths. By default each is a set of its own.
    question_types, train_counts: In place of the questions and the training data, each question's
        type, and {type: {answer: count}} as in a model's priors.json.
    counts: "training" or "predicted": where an answer's frequency is measured.
Returns:
    lp_score and lp_ignored (both 0 to 100), and per_type.
"""
_WORDING = ("questions", "question_types")


class LpScore(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        columns = {"predictions": text, "references": datasets.List(text)}
        return evaluate.MetricInfo(
            description="How far wrong answers follow the training answers of their question type.",
            citation="Guo et al. (2019).",
            inputs_description=_INPUTS,
            features=datasets.Features(columns | dict.fromkeys(_WORDING, text)),
        )

    def add(self, *, prediction: Any = None, reference: Any = None, **kwargs: Any) -> None:
        """Scores are computed for all questions together."""
        wording = {name: [value] for name, value in kwargs.items()}
        self.add_batch(predictions=[prediction], references=[reference], **wording)

    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Scores are computed for all batches together."""
        # `evaluate` checks only the first row.
        check_answer_lists(predictions := list(predictions), references := _lists(references))
        given = {name: list(own) for name, own in kwargs.items() if own is not None}
        if not given or any(None in own for own in given.values()):
            raise IsvqaError("Give `questions` as text, one for each prediction.")
        wording = dict.fromkeys(_WORDING, [""] * len(predictions)) | given
        super().add_batch(predictions=predictions, references=references, **wording)

    def compute(self, **kwargs: Any) -> Any:
        """The score of the given questions, and of those that were added before."""
        return super().compute(**dict.fromkeys(_WORDING) | kwargs)

    def _compute(
        self,
        predictions: list[str],
        references: list[list[str]],
        questions: list[str],
        question_types: list[str],
        train_questions: Sequence[str] | None = None,
        train_answers: Sequence[Any] | None = None,
        train_images: Sequence[Any] | None = None,
        train_counts: dict[str, dict[str, int]] | None = None,
        counts: Literal["training", "predicted"] = "training",
    ) -> dict[str, object]:
        if train_counts is None:
            priors = AnswerPriors.from_examples(
                _training(train_questions, train_answers, train_images)
            )
        else:
            priors = AnswerPriors(train_counts)
        rows = zip(questions, references, question_types, strict=True)
        examples = [Example("", q, (), tuple(answers), name or None) for q, answers, name in rows]
        types = priors.types_of(examples) if all(questions) else question_types
        result = LpTable.of(predictions, examples, types, priors, counts).score()
        return {"lp_score": result.score, "lp_ignored": result.ignored, "per_type": result.per_type}


def _lists(cells: Sequence[Any]) -> list[Any]:
    """A column may hold one text or number for each row, or a list of them."""
    rows = (cell if isinstance(cell, list | tuple) else [cell] for cell in cells)
    return [[str(item) if isinstance(item, int | float) else item for item in row] for row in rows]


def _training(questions: Any, answers: Any, images: Any) -> list[Example]:
    if questions is None or answers is None:
        raise IsvqaError("LP needs the training data. Give `train_questions` and `train_answers`.")
    sets = [[]] * len(questions) if images is None else _lists(images)
    if not len(questions) == len(answers) == len(sets):
        raise IsvqaError("The training columns differ in length. Give a row for each question.")
    return [
        Example("", question, tuple(map(str, photos)), tuple(filter(None, given)))
        for question, given, photos in zip(questions, _lists(answers), sets, strict=True)
    ]
