"""The language-prior score as an `evaluate` module."""

from typing import Literal

import datasets
import evaluate

from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors, lp_score

_INPUTS = """
Args:
    predictions: One answer per question.
    references: Each question's one agreed answer.
    question_types: Each question's type.
    train_counts: {type: {answer: count}} over the training data, as in a model's priors.json.
    counts: "training" or "predicted": where an answer's frequency is measured.
Returns:
    lp_score and lp_ignored (both 0 to 100), and per_type.
"""


class LpScore(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        columns = ("predictions", "references", "question_types")
        return evaluate.MetricInfo(
            description="How far wrong answers follow the training answers of their question type.",
            citation="Guo et al. (2019).",
            inputs_description=_INPUTS,
            features=datasets.Features({name: datasets.Value("string") for name in columns}),
        )

    def _compute(
        self,
        predictions: list[str],
        references: list[str],
        question_types: list[str],
        train_counts: dict[str, dict[str, int]],
        counts: Literal["training", "predicted"] = "training",
    ) -> dict[str, object]:
        # `evaluate` checks only the first row.
        if any(None in column for column in (predictions, references, question_types)):
            raise IsvqaError("A prediction, reference or question type is None. Give each as text.")
        priors = AnswerPriors(train_counts)
        result = lp_score(predictions, references, question_types, priors, counts)
        return {"lp_score": result.score, "lp_ignored": result.ignored, "per_type": result.per_type}
