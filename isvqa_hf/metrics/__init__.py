"""Accuracy and the language-prior score. Nothing here imports torch."""

from pathlib import Path

from isvqa_hf.metrics.accuracy import ACCURACY_RULES, answer_credit, credits, rule_for, vqa_accuracy
from isvqa_hf.metrics.language_prior import LanguagePriorScore, lp_score
from isvqa_hf.metrics.priors import AnswerPriors
from isvqa_hf.metrics.questions import QuestionFigures, question_figures
from isvqa_hf.metrics.scoring import Scores, score

__all__ = [
    "ACCURACY_RULES",
    "AnswerPriors",
    "LanguagePriorScore",
    "QuestionFigures",
    "Scores",
    "answer_credit",
    "credits",
    "evaluate_module_path",
    "lp_score",
    "question_figures",
    "rule_for",
    "score",
    "vqa_accuracy",
]


def evaluate_module_path(name: str) -> str:
    """What to give `evaluate.load` for "vqa_accuracy" or "lp_score"."""
    return str(Path(__file__).parent / "evaluate_modules" / name / f"{name}.py")
