"""What an answer rests on: each photo's share in it, and the boxes that were counted as one."""

from typing import NamedTuple

import torch
from torch import Tensor

from isvqa_hf.data.predictions import PlacedBox
from isvqa_hf.modeling.backbones.base import BackboneOutput
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.text import parse_count

_LIKELY = 0.5


class Grounds(NamedTuple):
    shares: list[float]  # By camera. Empty for a single photo, or if the model shows none.
    photo: int | None  # The camera, from 0, where the answer is a photo's number.
    objects: list[list[PlacedBox]]  # For a count across views: the boxes of each object.


def grounds_of(
    answers: list[str], output: BackboneOutput, visuals: Visuals, set_index: Tensor
) -> list[Grounds]:
    found = [Grounds([], None, []) for _ in answers]
    views, mask = visuals.views[set_index], visuals.mask[set_index]
    is_set = ((views != views[:, :1]) & mask).any(1).tolist()
    if not any(is_set):
        return found
    cameras, shares = visuals.view_counts[set_index].tolist(), output.shares
    if shares is None and output.attention:
        weights = output.attention().float()
        shares = weights.new_zeros(len(answers), max(cameras)).scatter_add(1, views, weights)
    counted = output.counted() if output.counted else None
    for row in (row for row, several in enumerate(is_set) if several):
        own = [] if shares is None else shares[row, : cameras[row]].tolist()
        number, photo, objects = parse_count(answers[row]), None, []
        if number and output.pointing is not None and output.pointing[row]:
            photo = number - 1 if (views[row][mask[row]] == number - 1).any() else None
        if number and counted:
            places, scores, same = (part[row] for part in counted)
            chosen = places[kept := scores > _LIKELY]
            boxes, sides = (
                visuals.boxes[set_index[row], chosen].tolist(),
                views[row, chosen].tolist(),
            )
            objects = [
                [PlacedBox(view=sides[n], box=[round(x, 4) for x in boxes[n]]) for n in group]
                for group in one_object_each(same[kept][:, kept], sides)
            ]
        found[row] = Grounds([round(share, 4) for share in own], photo, objects)
    return found


def one_object_each(same: Tensor, views: list[int]) -> list[list[int]]:
    """Groups of boxes, joined from the surest match down. Two objects of one view stay apart."""
    is_match = (same > _LIKELY).tolist()
    group_of = [[number] for number in range(len(views))]
    pairs = torch.triu(same > _LIKELY, diagonal=1).nonzero()
    for a, b in pairs[same[*pairs.T].argsort(descending=True, stable=True)].tolist():
        first, second = group_of[a], group_of[b]
        clash = any(views[m] == views[n] and not is_match[m][n] for m in first for n in second)
        if first is not second and not clash:
            first += second
            for member in second:
                group_of[member] = first
    return [sorted(group) for number, group in enumerate(group_of) if number == min(group)]
