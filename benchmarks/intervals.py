"""Accuracy with a 95% interval, for the benchmarks' tables."""

from collections.abc import Sequence

from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.records import Example


def accuracy_with_interval(answers: Sequence[str], examples: Sequence[Example]) -> str:
    asked = Questionnaire(examples, priors=None)
    return f"{asked.resampler.accuracy(asked.credits(answers))}"
