"""The counting module of Zhang, Hare and Prügel-Bennett (2018), for any number of boxes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.layers import OwnStart
from isvqa_hf.vision.regions import pairwise_iou

# Comparing n boxes takes n³ numbers. Past this many, they are made in parts and not kept.
_NUMBERS_AT_ONCE = 2**22


@dataclass(frozen=True)
class Counts:
    count: Tensor  # [batch], with duplicates counted once
    code: Tensor  # [batch, most + 1], the count spread over its two nearest whole numbers
    shares: Tensor  # [batch, n], each box's part of the count
    votes: Tensor  # [batch, n], one over the number of boxes that are like this one


class CountedBoxes(NamedTuple):
    """The boxes that were considered for each question's count."""

    places: Tensor  # [questions, n], among the regions of the set
    scores: Tensor  # [questions, n], in 0..1: how far each is what the question asks about
    same_object: Tensor  # [questions, n, n], in 0..1


class PiecewiseLinear(OwnStart):
    """A learnt, monotone map of 0..1 onto itself, which starts as the identity."""

    def __init__(self, segments: int = 16) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(segments))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, values: Tensor) -> Tensor:
        segments = len(self.weight)
        rises = self.weight.float().abs()
        rises = rises / rises.sum().clamp(min=1e-12)
        intercepts = rises.cumsum(0) - rises * torch.arange(1, segments + 1, device=rises.device)
        segment = (values.detach() * segments).int().clamp_(0, segments - 1).flatten()
        slope, intercept = (
            table.index_select(0, segment).view_as(values)
            for table in (rises * segments, intercepts)
        )
        return torch.addcmul(intercept, slope, values)


class CountingModule(nn.Module):
    """Counts the boxes that score high, each object once however often it was proposed."""

    def __init__(self, segments: int = 16) -> None:
        super().__init__()
        self.maps = nn.ModuleList(PiecewiseLinear(segments) for _ in range(8))

    def forward(
        self,
        boxes: Tensor,
        scores: Tensor,
        mask: Tensor | None = None,
        views: Tensor | None = None,
        same_object: Tensor | None = None,
    ) -> Counts:
        """
        Args:
            boxes: [batch, n, 4]: x1, y1, x2, y2, in any unit.
            scores: [batch, n], in 0..1.
            mask: [batch, n], false on padding.
            views: [batch, n], each box's image. Boxes of different images are different objects.
            same_object: [batch, n, n], in 0..1, to say otherwise for boxes of different images.
        """
        if scores.ndim != 2 or boxes.shape != (*scores.shape, 4):
            raise IsvqaError(
                f"Got boxes of shape {list(boxes.shape)} and scores of shape {list(scores.shape)}. "
                "Give [batch, n, 4] and [batch, n]."
            )
        mask = torch.ones_like(scores, dtype=torch.bool) if mask is None else mask.bool()
        if not ((scores >= 0) & (scores <= 1))[mask].all():
            raise IsvqaError(
                "Some scores are not in 0..1. Pass a detector's logits through a sigmoid."
            )
        return self.unchecked(boxes, scores, mask, views, same_object, most=scores.shape[1])

    def unchecked(
        self,
        boxes: Tensor,
        scores: Tensor,
        mask: Tensor,
        views: Tensor | None,
        same_object: Tensor | None,
        most: int,
    ) -> Counts:
        """For a model, where a check would wait for the GPU. `code` goes up to `most`."""
        with torch.autocast(scores.device.type, enabled=False):
            scores = scores.float().where(mask, 0.0)
            distances = box_distances(boxes.float().where(mask[..., None], 0.0), views, same_object)
            return self._count(scores, distances, mask, most)

    def _count(self, scores: Tensor, distances: Tensor, mask: Tensor, most: int) -> Counts:
        f1, f2, _, f4, f5, f6, f7, f8 = self.maps
        pairs = scores.unsqueeze(2) * scores.unsqueeze(1)
        pair_mask = mask.unsqueeze(2) & mask.unsqueeze(1)
        votes = 1 / (1 + self._twins(scores, f4(pairs) * f5(distances), pair_mask))
        edges = f1(pairs) * f2(distances) * votes.unsqueeze(1)
        # n objects make n² edges, counting each one's loop.
        rows = votes * (edges.sum(2) + f1(scores.square()))
        count = (rows.sum(1).clamp(min=0) + 1e-20).sqrt()

        clarity = _mean((f6(scores) - 0.5).abs(), mask) + _mean(
            (f7(distances) - 0.5).abs(), pair_mask
        )
        nearness = 1 - (count.unsqueeze(1) - torch.arange(most + 1, device=count.device)).abs()
        code = f8(clarity).unsqueeze(1) * nearness.relu()
        return Counts(count, code, rows / count.unsqueeze(1), votes)

    def _twins(self, scores: Tensor, links: Tensor, pair_mask: Tensor) -> Tensor:
        """For each box, how many others have its score and its links to every box."""
        batch, boxes = scores.shape
        profiles = torch.cat([scores.unsqueeze(2), links], dim=2)
        pairs = torch.triu_indices(boxes, boxes, 1, device=scores.device)
        parts = pairs.split(max(_NUMBERS_AT_ONCE // max(batch * boxes, 1), 1), dim=1)
        if len(parts) == 1:
            alike = self._alike(profiles, pairs)
        else:
            alike = torch.cat(
                [checkpoint(self._alike, profiles, part, use_reentrant=False) for part in parts], 1
            )
        first, second = pairs
        alike = alike * pair_mask[:, first, second]
        return torch.zeros_like(scores).index_add(1, first, alike).index_add(1, second, alike)

    def _alike(self, profiles: Tensor, pairs: Tensor) -> Tensor:
        first, second = (profiles.index_select(1, side) for side in pairs)
        return self.maps[2](1 - (first - second).abs()).prod(2)


def box_distances(boxes: Tensor, views: Tensor | None, same_object: Tensor | None) -> Tensor:
    overlaps = pairwise_iou(boxes, boxes)
    if views is not None:
        across = 0.0 if same_object is None else same_object.float()
        overlaps = overlaps.where(views.unsqueeze(2) == views.unsqueeze(1), across)
    itself = torch.eye(boxes.shape[1], dtype=torch.bool, device=boxes.device)
    return (1 - overlaps).masked_fill(itself, 0.0)  # Also for a box without area.


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).flatten(1).sum(1) / mask.flatten(1).sum(1).clamp(min=1)
