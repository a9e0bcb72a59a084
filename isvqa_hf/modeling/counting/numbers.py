"""Answers that are worked out rather than chosen: a total, or a photo's number."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from isvqa_hf.text import parse_count

LARGEST_NUMBER = 100
_NEVER = -1e4  # A log probability. Minus infinity would make gradients NaN.
_LEAST_SPREAD = 0.1
_TAIL = 4  # Degrees of freedom. With heavy tails, one wrong label does not drag the total.


def with_all_numbers(answers: Sequence[str]) -> list[str]:
    """If some answers are numbers, add those up to `LARGEST_NUMBER` that training never had."""
    known = {parse_count(answer) for answer in answers} - {None}
    return [*answers, *(str(n) for n in range(LARGEST_NUMBER + 1) if known and n not in known)]


class NumberAnswers:
    """Log probabilities, [questions, answers], that leave nothing to answers that are no number."""

    def __init__(self, answers: Sequence[str]) -> None:
        self.numbers = [-1 if n is None else n for n in map(parse_count, answers)]

    def __bool__(self) -> bool:
        return max(self.numbers, default=-1) >= 0

    def around(self, totals: Tensor, spreads: Tensor) -> Tensor:
        """Student's bell curve. Both arguments are [questions, 1]."""
        numbers = torch.tensor(self.numbers).to(totals)
        heights = -(_TAIL + 1) / 2 * (((numbers - totals) / spreads).square() / _TAIL).log1p()
        others = numbers < 0
        return heights.masked_fill(others, _NEVER).log_softmax(1).masked_fill(others, _NEVER)

    def of_cameras(self, shares: Tensor) -> Tensor:
        """The answer k gets the share of the k-th of [questions, cameras]."""
        cameras = shares.shape[1]
        places = [n - 1 if 1 <= n <= cameras else cameras for n in self.numbers]
        chosen = functional.pad(shares, (0, 1))[:, torch.tensor(places, device=shares.device)]
        return chosen.clamp(min=1e-30).log().masked_fill(chosen == 0, _NEVER)


def spread_of(totals: Tensor, logits: Tensor) -> Tensor:
    """As with any sum of uncertain parts, it grows with the root of the total."""
    return _LEAST_SPREAD + functional.softplus(logits) * (1 + totals.detach().relu()).sqrt()


def mixture(gate: Tensor, logits: Tensor, *worked_out: Tensor) -> Tensor:
    """Mix a classifier with log probabilities, by the log weights `gate`, [questions, parts].

    The result is on the classifier's scale, so with all the weight on it, it is `logits` itself.
    """
    scale = logits.logsumexp(1, keepdim=True)
    parts = torch.stack([logits, *(part + scale for part in worked_out)], dim=1)
    return (gate.unsqueeze(2) + parts).logsumexp(1)


def gate_of(logits: Tensor, is_open: Tensor) -> Tensor:
    """Log weights from [questions, parts]. Unless `is_open`, the first part gets all the weight."""
    is_first = torch.arange(logits.shape[1], device=logits.device) == 0
    return logits.float().masked_fill(~(is_first | is_open), _NEVER).log_softmax(1)
