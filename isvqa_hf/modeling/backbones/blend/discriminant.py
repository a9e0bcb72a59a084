"""Linear discriminant analysis of a regression's outputs, for a question with several answers.

A regression on one-hot answers seldom chooses one that lies between others, as a middle grade
does. Its outputs still tell them apart (Hastie, Tibshirani and Buja, 1994).
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

# For each answer of the question, this many imagined sets draw an answer's mean outputs towards
# those of an answer that is like no other. So one with few labels or none is still given.
_IMAGINED_SETS = 0.5
_SHRINKAGE, _LEAST_VARIANCE = 0.3, 1e-4


class Discriminant(NamedTuple):
    matrix: Tensor  # [outputs, answers]
    offset: Tensor

    @classmethod
    def of(cls, outputs: Tensor, truths: Tensor) -> Self:
        """From [sets, answers] of held-out outputs, and of one-hot labels."""
        eye, counts = torch.eye(truths.shape[1], dtype=truths.dtype), truths.sum(0)
        centre, shares = outputs.mean(0), truths.mean(0)
        outputs, departures = outputs - centre, truths - shares
        slope = ((outputs * departures).sum() / (departures.square().sum() + 1e-9)).relu()
        imagined = _IMAGINED_SETS * len(eye)
        means = truths.T @ outputs + imagined * slope * (eye - shares)
        means = means / (counts + imagined).unsqueeze(1)
        misses = outputs - truths @ means
        spread = misses.T @ misses / len(misses)
        spread = spread.lerp(spread.diag().mean() * eye, _SHRINKAGE) + _LEAST_VARIANCE * eye
        matrix = torch.linalg.solve(spread, means.T)
        return cls(matrix, (counts + 0.5).log() - (means * matrix.T).sum(1) / 2 - centre @ matrix)

    def logits(self, outputs: Tensor) -> Tensor:
        return outputs @ self.matrix + self.offset


def held_out_logits(outputs: Tensor, truths: Tensor, folds: list[Tensor]) -> Tensor:
    """Each set's, from an analysis of the other folds. `folds` has a mask for each."""
    logits = torch.zeros_like(outputs)
    for held in folds:
        if not held.all():
            logits[held] = Discriminant.of(outputs[~held], truths[~held]).logits(outputs[held])
    return logits
