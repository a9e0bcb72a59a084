"""The vectors by which a ridge regression knows a set of photos."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.limits import MAX_IMAGES_PER_SET
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.vision.extractors.patches import SUMMARY_ROWS

# Several clusterings, since the luck of one shows in the answers.
VOCABULARY_SIZES = [64, 32, 32, 32]
_WORD_SHARPNESS = 20  # A patch on an object's edge then counts in part for both sides.
_CLUSTERING_ROUNDS, _MOST_CLUSTERED = 10, 20_000
_OUT_OF_REACH = 1e30


def is_summary(visuals: Visuals) -> Tensor:
    """[sets, regions]. A summary's regions are those that cover their whole photo."""
    return (visuals.boxes[..., 2:] - visuals.boxes[..., :2]).prod(-1) > 0.99


def is_patch(visuals: Visuals) -> Tensor:
    return visuals.mask & ~is_summary(visuals)


class VisualWords(nn.Module):
    """The kinds of patch in the training photos, such as plate, coin or lesion, by k-means.

    A regression on the logarithms of their areas can set one thing's size against another's,
    whatever the camera's distance.
    """

    centres: Tensor

    def __init__(self, sizes: list[int], feature_size: int) -> None:
        super().__init__()
        self.sizes = sizes
        self.register_buffer("centres", torch.zeros(sum(sizes), feature_size))

    def fit(self, patches: Tensor) -> None:
        random = torch.Generator().manual_seed(torch.initial_seed())  # Alike in all processes.
        patches = functional.normalize(patches[:: -(-len(patches) // _MOST_CLUSTERED)])
        self.centres.copy_(torch.cat([_k_means(patches, size, random) for size in self.sizes]))

    def forward(self, features: Tensor, visuals: Visuals) -> Tensor:
        """[sets, cameras, words]: the logarithm of one more than each word's number of patches."""
        likeness = _WORD_SHARPNESS * functional.normalize(features.float(), dim=2) @ self.centres.T
        shares = torch.cat([own.softmax(2) for own in likeness.split(self.sizes, dim=2)], dim=2)
        shares = shares * is_patch(visuals).unsqueeze(2)
        areas = shares.new_zeros(shares.shape[0], MAX_IMAGES_PER_SET, shares.shape[2])
        return areas.scatter_add(1, visuals.views.unsqueeze(2).expand_as(shares), shares).log1p()


def _k_means(patches: Tensor, count: int, random: torch.Generator) -> Tensor:
    """By cosine. It starts as k-means++ does, so that a rare kind of patch gets a centre too."""
    centres, gaps = patches[:0], torch.full([len(patches)], 2.0)
    while len(centres) < count:
        chosen = patches[torch.multinomial(gaps.square() + 1e-12, 1, generator=random)]
        centres, gaps = torch.cat([centres, chosen]), gaps.minimum(1 - patches @ chosen[0])
    for _ in range(_CLUSTERING_ROUNDS):
        nearest = (patches @ centres.T).argmax(1)
        centres = functional.normalize(centres.index_add(0, nearest, patches))
    return centres


class Summaries(NamedTuple):
    # [sets, views, size]: the whole set by each layer, from the last, and then each camera alone
    vectors: Tensor
    photos: Tensor  # [sets], how many each has

    @classmethod
    def of(cls, visuals: Visuals, cameras: int, layers: int, areas: Tensor | None = None) -> Self:
        """`areas`, from `VisualWords`, go behind every view."""
        features, wanted = visuals.features.float(), is_summary(visuals)
        rows = torch.arange(layers * SUMMARY_ROWS, device=wanted.device).view(layers, -1, 1)
        # [sets, layers, rows, regions]: which regions are that row of some photo's summary.
        picks = ((wanted.cumsum(1) - 1) % rows.numel())[:, None, None] == rows
        picks = picks & wanted[:, None, None]
        photos = picks[:, :1, :1].sum(3).clamp(min=1)
        means = _sums(picks, features) / photos.unsqueeze(3)
        barred = (_OUT_OF_REACH * ~picks[..., None]).unbind(1)
        highest = torch.stack([(features - own[:, -2]).amax(1) for own in barred], dim=1)
        lowest = torch.stack([(features + own[:, -1]).amin(1) for own in barred], dim=1)
        wholes = torch.cat([means[:, :, :-2].flatten(2), highest, lowest], dim=2)

        numbers = torch.arange(cameras, device=wanted.device).view(cameras, 1, 1)
        picks = picks[:, :1] & (visuals.views[:, None, None] == numbers)
        is_there = picks[:, :, :1].any(3)  # A missing camera gets the others' mean.
        by_camera = _sums(picks, features).flatten(2).where(is_there, means[:, :1].flatten(2))
        vectors = torch.cat([wholes, by_camera], dim=1)
        if areas is not None:
            mean = areas.sum(1, keepdim=True) / photos
            behind = mean.expand(-1, layers, -1), areas[:, :cameras].where(is_there, mean)
            vectors = torch.cat([vectors, torch.cat(behind, dim=1)], dim=2)
        return cls(vectors, photos.flatten())

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat(own) for own in zip(*parts, strict=True)))


def _sums(picks: Tensor, features: Tensor) -> Tensor:
    return (picks.flatten(1, 2).to(features) @ features).unflatten(1, picks.shape[1:3])
