"""The geometry of boxes (x1, y1, x2, y2), and keeping the most useful regions of a set."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from isvqa_hf.records import Detection, RegionSet

_LEAST_CONFIDENCE = 0.5


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union, [..., n, m], of [..., n, 4] and [..., m, 4]."""
    rows, columns = first.unsqueeze(-2), second.unsqueeze(-3)
    starts = torch.maximum(rows[..., :2], columns[..., :2])
    ends = torch.minimum(rows[..., 2:], columns[..., 2:])
    shared = _area(starts, ends)
    union = _area(*rows.split(2, -1)) + _area(*columns.split(2, -1)) - shared
    return shared / union.clamp(min=1e-12)


def _area(starts: Tensor, ends: Tensor) -> Tensor:
    width, height = (ends - starts).clamp(min=0).unbind(-1)
    return width * height


def labels_of(boxes: NDArray[np.floating], objects: RegionSet) -> tuple[Detection | None, ...]:
    """For each box the surest object over its centre, and none for a box of the whole photo."""
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    inside: Any = ((objects.boxes[:, :2] <= centres) & (centres <= objects.boxes[:, 2:])).all(-1)
    inside &= [bool(own and own.confidence >= _LEAST_CONFIDENCE) for own in objects.detections]
    inside &= (boxes != (0, 0, 1, 1)).any(1, keepdims=True)
    return tuple(objects.detections[row.argmax()] if row.any() else None for row in inside)


def within_budget(regions: RegionSet, budget: int | None, best_first: bool) -> RegionSet:
    """At most `budget` regions, in their own order.

    Args:
        best_first: Whether each image's regions come sorted by worth, as a detector's do.
            If not, a region is worth more the less it looks like those before it in its image.
    """
    if budget is None or len(regions.views) <= budget:
        return regions
    photos = np.split(regions.features, np.flatnonzero(np.diff(regions.views)) + 1)
    costs = [np.arange(len(photo)) if best_first else _likeness(photo) for photo in photos]
    kept = np.sort(np.argsort(np.concatenate(costs), kind="stable")[:budget])
    return RegionSet(
        regions.features[kept],
        regions.boxes[kept],
        regions.views[kept],
        regions.view_count,
        tuple(regions.detections[place] for place in kept) if regions.detections else (),
    )


def _likeness(features: NDArray[np.floating]) -> NDArray[np.floating]:
    """Each region's highest cosine with an earlier one."""
    vectors = features.astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12
    earlier = np.tri(len(vectors), k=-1, dtype=bool)
    return (vectors @ vectors.T).max(1, where=earlier, initial=-1)
