"""Subtracting, at answer time, what the question alone would say, as CF-VQA does."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from isvqa_hf.errors import IsvqaError
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.text import answer_key

# Answers that the wording makes less likely than this are hardly moved. Dividing by their tiny
# chances would promote those that make no sense for the question.
_LEAST_CREDIT = 0.2


class PriorCorrection:
    """The question alone is the guessing baseline that training fitted, which costs nothing."""

    def __init__(self, processor: IsvqaProcessor, strength: float) -> None:
        if not 0 <= strength < math.inf:
            raise IsvqaError(f"--prior_correction is {strength}. Give a number from 0, such as 1.")
        guesser = processor.priors and processor.priors.guesser
        if not guesser or len(processor.answers) < 2:
            raise IsvqaError(
                "--prior_correction needs a tuned model with a guessing baseline, and this one has "
                "none. Train it, or leave the flag out."
            )
        self.guesser, self.strength = guesser, strength
        known = {answer_key(answer): column for column, answer in enumerate(guesser.answers)}
        self.columns = [known.get(answer_key(a), len(guesser.answers)) for a in processor.answers]

    def __call__(self, logits: Tensor, questions: Sequence[str]) -> Tensor:
        credits = functional.pad(torch.from_numpy(self.guesser.expected_credits(questions)), (0, 1))
        leaning = (credits[:, self.columns] / _LEAST_CREDIT).log1p()
        return logits - self.strength * leaning.to(logits.device)
