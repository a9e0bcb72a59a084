"""Matching a detector's boxes between the views of a set, each with at most one in every view."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.layers import Dense, differences

_CUES, _WIDTH = 13, 32
_FIRST_ODDS, _UNLIKENESS_PENALTY = -1, 8
_PLACE_GAIN, _SIZE_GAIN = 7, 2  # They bring the usual differences near one.


def geometry(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Centres, from the photo's middle, and the logarithms of width and height."""
    starts, ends = boxes.split(2, dim=-1)
    return _PLACE_GAIN * ((starts + ends) / 2 - 0.5), (10 * (ends - starts).clamp(min=1e-3)).log()


class BoxMatching(nn.Module):
    """A small network judges each pair of boxes, and a view's boxes compete for a partner.

    Without the competition, the answers alone teach it to shrink every box a little, not to match.
    """

    def __init__(self) -> None:
        super().__init__()
        self.judge = nn.Sequential(
            Dense(_CUES, _WIDTH), nn.GELU(), Dense(_WIDTH, _WIDTH), nn.GELU(), Dense(_WIDTH, 1)
        )

    def forward(self, visuals: Visuals) -> Tensor:
        """[sets, boxes, boxes]: the symmetric probability that two boxes show one object."""
        looks = functional.normalize(visuals.features, dim=-1)
        unlikeness = 1 - looks @ looks.mT
        logits = self.judge(_cues(visuals, unlikeness).to(looks.dtype)).squeeze(-1).float()
        logits = (logits + logits.mT) / 2 + _FIRST_ODDS - _UNLIKENESS_PENALTY * unlikeness
        same_view = differences(visuals.views) == 0
        possible = visuals.mask.unsqueeze(1) & visuals.mask.unsqueeze(2) & ~same_view
        odds = logits.clamp(max=20).exp() * possible
        with torch.autocast(odds.device.type, enabled=False):
            rivals = (odds @ same_view.float() - odds).clamp(min=0)
        return odds / (1 + odds + rivals + rivals.mT)


def _cues(visuals: Visuals, unlikeness: Tensor) -> Tensor:
    """The views count as evenly spaced on a ring, so what is learnt of one pair serves the next."""
    centres, sizes = geometry(visuals.boxes)
    views = visuals.view_counts[:, None, None]
    turn = 2 * math.pi * differences(visuals.views) / views
    first, second = centres[..., 0].unsqueeze(2), centres[..., 0].unsqueeze(1)
    moved, grown = differences(centres), _SIZE_GAIN * differences(sizes).abs()
    cues = [first, second, *moved.unbind(-1), moved[..., 1].abs(), *grown.unbind(-1), unlikeness]
    cues += [turn.cos(), turn.sin(), first * turn.sin(), second * turn.sin(), (views / 4).log()]
    return torch.stack(torch.broadcast_tensors(*cues), dim=-1)
