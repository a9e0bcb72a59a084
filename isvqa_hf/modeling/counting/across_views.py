"""Whether regions or boxes in different views of a set show one object."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.layers import Dense, OwnStart, ZeroEmbedding, differences, unit_scale

_LOOK_WIDTH = 16
# Adam moves a weight by about the learning rate a step, and these few have far to go.
_PACE = 10
_FIRST_ODDS, _FIRST_STRICTNESS = 2, 3  # Twins a view apart start at about even odds.


class SameObject(OwnStart):
    """A symmetric score that falls as two regions differ in look, and in place and size.

    Each pair of cameras learns how far an object moves between them, and how likely they are to
    share one at all. The answers are the only supervision.
    """

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.max_views = config.max_views
        self.look = Dense(config.region_feature_size, _LOOK_WIDTH, bias=False)
        self.cameras = ZeroEmbedding(config.max_views**2, 3)  # Shift in x and y, and log odds.
        self.log_strictness = nn.Parameter(torch.zeros(5))  # On x, y, width, height and look.

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.log_strictness)

    def forward(self, visuals: Visuals) -> Tensor:
        """[batch, regions, regions], in 0..1."""
        first, second = visuals.views.unsqueeze(2), visuals.views.unsqueeze(1)
        pair = torch.minimum(first, second) * self.max_views + torch.maximum(first, second)
        shift, odds = self.cameras(pair).split([2, 1], dim=-1)
        starts, ends = visuals.boxes.split(2, dim=-1)
        moved = differences((starts + ends) / 2) - shift * (second - first).sign().unsqueeze(-1)
        looks = self.look(unit_scale(visuals.features)).float()
        unlike = torch.cdist(looks, looks).square().unsqueeze(-1) / _LOOK_WIDTH
        gaps = torch.cat([moved.abs(), differences(ends - starts).abs(), unlike], dim=-1)
        strictness = _FIRST_STRICTNESS * (_PACE * self.log_strictness).clamp(max=8).exp()
        return (_FIRST_ODDS + _PACE * odds.squeeze(-1) - (gaps * strictness).sum(-1)).sigmoid()


_CUES, _WIDTH = 13, 32
_FIRST_MATCH_ODDS, _UNLIKENESS_PENALTY = -1, 8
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
        logits = (logits + logits.mT) / 2 + _FIRST_MATCH_ODDS - _UNLIKENESS_PENALTY * unlikeness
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
