"""Whether two regions of different images show one object."""

import torch
from torch import Tensor, nn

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
