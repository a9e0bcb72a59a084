"""Weighing a blend's parts for each question, by their answers to sets that they did not learn."""

import math
from collections.abc import Collection

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.base import Verdicts
from isvqa_hf.modeling.backbones.blend.table import NEVER, PARTS, Labels, QuestionTable

INTERVAL_COVERAGE = 0.9
_CLOSE_ENOUGH = 0.1  # An amount's confidence is the chance that it is off by at most this share.
_OTHER_ANSWERS = -30.0  # Their logit. A lower one would let one stray label swamp a mean loss.
_SUREST = -8.0  # The lowest log probability that a part can give an answer.
_USUAL_WEIGHTS = [[0.3, 0.7, 0.7, 0.3], [0.4, 0.3, 0.3, 0.1]]  # By part: for answers, for amounts.
# In nats, what it costs to move by one: all questions' weights from the usual ones, one question's
# from those, and a bias. With few labels, a question thus takes after the others.
_SHARED_PENALTY, _OWN_PENALTY, _BIAS_PENALTY = 1.0, 4.0, 1.0


class Mixer(nn.Module):
    """A logistic regression on the parts' scores, and so also each question's calibration."""

    weights: Tensor  # [questions, PARTS]
    bias: Tensor  # [questions, most answers]
    log_priors: Tensor
    errors: Tensor  # [questions, 2], in roots: the mean error, and half of the interval

    def __init__(self, table: QuestionTable) -> None:
        super().__init__()
        self.register_buffer("weights", torch.eye(1, len(PARTS)).repeat(len(table), 1))
        self.register_buffer("bias", torch.zeros(table.slots.shape))
        self.register_buffer("log_priors", torch.zeros(table.slots.shape))
        self.register_buffer("errors", torch.ones(len(table), 2))

    def forward(
        self, table: QuestionTable, scores: Tensor, numbers: Tensor, boost: float
    ) -> tuple[Tensor, Verdicts]:
        """From [questions, PARTS, answers] to logits, which favour rare answers by `boost`."""
        mixed = self.mixed(table, scores, numbers)
        favoured = table.scores(numbers, mixed - boost * self.log_priors[numbers], mixed[:, 0])
        return table.spread(numbers, favoured, _OTHER_ANSWERS), Verdicts(
            table.spread(numbers, mixed, -math.inf),
            self._amounts(table, mixed[:, 0], numbers),
            is_foreign=numbers == 0,
        )

    def mixed(self, table: QuestionTable, scores: Tensor, numbers: Tensor) -> Tensor:
        weighted = self.weights[numbers].unsqueeze(2) * scores.clamp(min=_SUREST)
        mixed = self.bias[numbers] + weighted.sum(1)
        return table.scores(numbers, mixed, mixed[:, 0])

    def _amounts(self, table: QuestionTable, roots: Tensor, numbers: Tensor) -> Tensor:
        (error, margin), step = self.errors[numbers].unbind(1), table.scales[numbers, 2]
        amount, low, high = (
            step * (table.to_amounts(own, numbers) / step).round()
            for own in (roots, roots - margin, roots + margin)
        )

        def below(limit: Tensor) -> Tensor:
            """By Laplace's distribution of the root."""
            gap = (table.to_roots(limit, numbers) - roots) / error
            chance = (1 + gap.sign() * (1 - (-gap.abs()).exp())) / 2
            return chance * (limit > table.scales[numbers, 0])

        close = torch.maximum(step / 2, _CLOSE_ENOUGH * amount.abs())
        found = torch.stack([amount, low, high, below(amount + close) - below(amount - close)], 1)
        return found.where(table.is_amount[numbers].unsqueeze(1), torch.nan)

    def fit(
        self, table: QuestionTable, scores: Tensor, labels: Labels, parts: Collection[str]
    ) -> float:
        """Weigh these parts, and give the loss that remains, in nats."""
        numbers, is_amount = labels.numbers, table.is_amount[labels.numbers]
        counts = numbers.bincount(minlength=len(table)).clamp(min=1)

        def means(values: Tensor) -> Tensor:
            """By question."""
            sums = values.new_zeros(len(table), *values.shape[1:]).index_add(0, numbers, values)
            return sums / counts.view(-1, *[1] * (values.ndim - 1))

        places = labels.targets.long() * ~is_amount
        seen = means(functional.one_hot(places, scores.shape[2]).float()) * counts.unsqueeze(1)
        log_priors = ((seen + 0.5).log().masked_fill(~table.is_slot, NEVER)).log_softmax(1)
        self.log_priors.copy_(log_priors * table.is_slot)
        # Each part speaks by how far it departs from what it says on average.
        scores, by_amount = scores.clamp(min=_SUREST), table.is_amount[:, None, None]
        centres = means(scores).where(by_amount, (means(scores.exp()) + 1e-9).log())
        evidence = scores - centres[numbers]
        start = means(labels.targets).unsqueeze(1).where(by_amount[:, 0], self.log_priors)

        is_used = torch.tensor([part in parts for part in PARTS])
        usual = (torch.tensor(_USUAL_WEIGHTS) * is_used)[table.is_amount.long()]
        usual = usual.where(~by_amount[:, 0], usual / usual.sum(1, keepdim=True))
        # An amount's unit is the error of the usual mix or, if one part spoils that, of the best.
        alone = evidence[..., 0]
        guesses = torch.cat([(usual[numbers] * alone).sum(1, keepdim=True), alone[:, is_used]], 1)
        errors = means((start[numbers, :1] + guesses - labels.targets.unsqueeze(1)).abs())
        units = (errors.amin(1) + 1e-3).where(table.is_amount, 1.0)

        def unpacked(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            shared, own, bias = values.split([2 * len(PARTS), usual.numel(), start.numel()])
            return shared.view(2, -1), own.view_as(usual), bias.view_as(start)

        def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
            values = torch.tensor(flat, requires_grad=True)
            shared, own, bias = unpacked(values)
            mixed = (start + bias * units.unsqueeze(1))[numbers]
            mixed = mixed + ((usual * own)[numbers].unsqueeze(2) * evidence).sum(1)
            logits = mixed.masked_fill(~table.is_slot[numbers], NEVER)
            misses = (mixed[:, 0] - labels.targets) / units[numbers]
            total = (
                (misses.square() + 0.01).sqrt()[is_amount].sum()
                + functional.cross_entropy(logits[~is_amount], places[~is_amount], reduction="sum")
                + _SHARED_PENALTY * (shared - 1).square().sum()
                + _OWN_PENALTY * (own - shared[table.is_amount.long()]).square().sum()
                + _BIAS_PENALTY * bias.square().sum()
            )
            return total.item(), torch.autograd.grad(total, values)[0].numpy()

        positive = 2 * len(PARTS) + usual.numel()
        with torch.enable_grad():
            best = minimize(
                loss,
                np.concatenate([np.ones(positive), np.zeros(start.numel())]),
                jac=True,
                method="L-BFGS-B",
                bounds=[(0, None)] * positive + [(None, None)] * start.numel(),
                options={"ftol": 1e-6, "maxiter": 100},
            )
        _, own, bias = unpacked(torch.from_numpy(best.x))
        self.weights.copy_(usual * own)
        offsets = (self.weights.unsqueeze(2) * centres).sum(1)
        self.bias.copy_(start + bias * units.unsqueeze(1) - offsets)
        misses = (self.mixed(table, scores, numbers)[:, 0] - labels.targets).abs()
        self._fit_intervals(misses[is_amount], numbers[is_amount])
        # Laplace's loss is in each fit's own units, whose size must count for fits to compare.
        return float(best.fun + units.log()[numbers].sum())

    def _fit_intervals(self, misses: Tensor, numbers: Tensor) -> None:
        """Conformal: a new set's error is as likely to have any rank among these."""
        for number in numbers.unique():
            own = misses[numbers == number].sort().values
            rank = min(math.ceil(INTERVAL_COVERAGE * (len(own) + 1)), len(own))
            self.errors[number] = torch.stack([own.mean(), own[rank - 1]]) + 1e-6
