"""Finding photos that are one shot: resized, saved again, or taken in a burst.

No fixed distance tells such copies from the photos of a fixed camera, which are all alike. Copies
stand out by being much nearer to each other than to any other photo.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.data.photos import open_photo
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example

_SIDE = 24
_NEIGHBOURS = 32  # So a shot may have this many copies.
_GLANCE = 4  # Most photos are cleared by this many neighbours.
_BURST = 8  # More copies than this must be nearly equal, or they are a fixed camera's photos.
# Distances are shares of a photo's contrast. Unrelated photos are about 1 apart.
_NEAR, _NEARLY_EQUAL = 0.25, 0.05
_GAP = 0.4  # The farthest copy's distance, over that of the nearest other photo.
_FAINTEST = 0.5  # A photo with less contrast, in grey levels, shows nothing to go by.
_NOISE = 0.01  # Smaller distances come from rounding.
# Of the contrast as a share, and then of shifts, zoom and turn in pixels of the thumbnail.
_LARGEST_MOVES = np.array([0.3, 1, 1, 1, 1], np.float32)
_BLOCK, _TREES = 1024, 4

_BLUR = np.exp(-(((np.arange(4 * _SIDE) - 1.5) / 4 - np.arange(_SIDE)[:, None]) ** 2))
_BLUR = (_BLUR / _BLUR.sum(1, keepdims=True)).astype(np.float32)
_Y, _X = np.mgrid[-1 : 1 : _SIDE * 1j, -1 : 1 : _SIDE * 1j].astype(np.float32)

Floats = NDArray[np.float32]


def near_copies(examples: Sequence[Example], keys: Mapping[str, str]) -> list[tuple[str, str]]:
    """Pairs of keys, the most alike first.

    Among many plain views, some look alike by chance. So unless two photos are all but equal, half
    of the photos in one's set must have copies in the other's.
    """
    set_with: dict[str, set[str]] = {}
    for images in dict.fromkeys(example.images for example in examples):
        own = {keys[path] for path in images if path and path in keys}
        set_with |= dict.fromkeys(own, own)
    pairs = _alike({path: key for path, key in keys.items() if key in set_with})
    copies = {key: {key} for _, *pair in pairs for key in pair}
    for _, first, second in pairs:
        copies[first].add(second)
        copies[second].add(first)

    def are_copies(first: set[str], second: set[str]) -> bool:
        copied = sum(not second.isdisjoint(copies.get(key, [key])) for key in first)
        return 2 * copied >= min(len(first), len(second))

    return [(a, b) for d, a, b in pairs if d < 2 * _NOISE or are_copies(set_with[a], set_with[b])]


def _alike(keys: Mapping[str, str]) -> list[tuple[float, str, str]]:
    """With their distances. Only photos whose keys are of their content are opened."""
    paths = {
        key: path for path, key in keys.items() if key != path and re.match("[0-9a-f]{32}", key)
    }
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        jobs = pool.map(_thumbnail, paths, paths.values())
        found = list(tqdm(jobs, "Looking for near copies", len(paths), unit="photo", delay=1))
    kept = {key: own for key, own in sorted(zip(paths, found, strict=True)) if own}
    if len(kept) < 2:
        return []
    names = list(kept)
    pixels = np.frombuffer(b"".join(kept.values()), np.uint8).reshape(-1, _SIDE, _SIDE, 3)
    near = [_copies_of(pixels, own, others) for own, others in enumerate(_neighbours(pixels))]
    pairs = [
        (d, a, b) for a, own in enumerate(near) for b, d in own.items() if a < b and a in near[b]
    ]
    return [(distance, names[a], names[b]) for distance, a, b in sorted(pairs)]


@lru_cache(maxsize=2**18)
def _thumbnail(key: str, path: str) -> bytes | None:
    """Cached by its content's key. It is blurred, so that a small shift changes it smoothly."""
    try:
        photo = open_photo(path, needed_side=2 * _SIDE)
    except IsvqaError:
        return None
    fine = np.asarray(photo.resize((4 * _SIDE,) * 2, Image.Resampling.BOX), np.float32)
    small = np.moveaxis(_BLUR @ np.moveaxis(fine, 2, 0) @ _BLUR.T, 0, 2)
    small -= np.median(small, (0, 1))
    if np.quantile(np.abs(small), 0.95) < _FAINTEST:
        return None
    # Stretched, so that a faint photo loses nothing to rounding.
    return np.rint(255 * (small - small.min()) / np.ptp(small)).astype(np.uint8).tobytes()


def _centred(pixels: NDArray[np.uint8]) -> Floats:
    """With means of 0 and a contrast of 1, which undoes a change of exposure."""
    rows = pixels.reshape(len(pixels), -1, 3).transpose(0, 2, 1).astype(np.float32, order="C")
    rows -= rows.mean(2, keepdims=True)
    rows += 2 * rows.mean(1, keepdims=True)  # JPEG keeps brightness far better than colour.
    return (rows / rows.std(2, keepdims=True).mean(1, keepdims=True)).reshape(-1, 3, _SIDE, _SIDE)


def _neighbours(pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
    """For each photo, the most alike first, and then -1. Only photos in one block are compared,
    so that the work grows in proportion to their number."""
    coarse = pixels.reshape(-1, 8, _SIDE // 8, 8, _SIDE // 8, 3).mean((2, 4), dtype=np.float32)
    points = (coarse - coarse.mean((1, 2), keepdims=True)).reshape(len(pixels), -1)
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-6
    best = np.full((len(points), _NEIGHBOURS + 1), -1)
    likeness = np.full(best.shape, -np.inf, np.float32)
    rng = np.random.default_rng(0)
    for _ in range(_TREES if len(points) > _BLOCK else 1):
        for block in _blocks(points, np.arange(len(points)), rng):
            new = points[block] @ points[block].T
            np.fill_diagonal(new, -np.inf)
            known = np.minimum(np.searchsorted(block, best[block]), len(block) - 1)
            earlier = np.where(block[known] == best[block], -np.inf, likeness[block])
            both = np.hstack([earlier, new])
            names = np.hstack([best[block], np.broadcast_to(block, new.shape)])
            top = np.argpartition(-both, _NEIGHBOURS, axis=1)[:, : _NEIGHBOURS + 1]
            likeness[block] = np.take_along_axis(both, top, 1)
            best[block] = np.take_along_axis(names, top, 1)
    return np.take_along_axis(np.where(np.isfinite(likeness), best, -1), np.argsort(-likeness), 1)


def _blocks(
    points: Floats, members: NDArray[np.int64], rng: np.random.Generator
) -> Iterator[NDArray[np.int64]]:
    """Halve along the line between two of the photos, until the parts are small."""
    if len(members) <= _BLOCK:
        yield np.sort(members)
        return
    first, second = points[rng.choice(members, 2, replace=False)]
    for half in np.array_split(members[np.argsort(points[members] @ (first - second))], 2):
        yield from _blocks(points, half, rng)


def _copies_of(pixels: NDArray[np.uint8], own: int, others: NDArray[np.int64]) -> dict[int, float]:
    """With their distances: the nearest of `others`, up to the last wide gap among them."""
    others = others[others >= 0]
    photo = _centred(pixels[[own]])
    if _distances(photo, _centred(pixels[others[:_GLANCE]])).min() > _NEAR:
        return {}
    distances = _distances(photo, _centred(pixels[others]))
    order = np.argsort(distances)
    # With few photos there is no gap to see, and an unrelated photo stands for the rest.
    ranked = np.append(distances[order], [_NEAR] * (len(others) <= _NEIGHBOURS))
    counts = np.arange(1, len(ranked))
    is_near = ranked[:-1] <= np.where(counts < _BURST, _NEAR, _NEARLY_EQUAL)
    is_copy = is_near & (ranked[:-1] <= _GAP * ranked[1:]) & (counts < max(len(pixels) / 2, 2))
    return {int(others[n]): float(distances[n]) for n in order[: counts[is_copy].max(initial=0)]}


def _distances(photo: Floats, others: Floats) -> Floats:
    """What is left of each difference once a small shift, turn, zoom or change of exposure has
    explained what it can: the tangent distance of Simard et al. (1993)."""
    middle = (photo + others) / 2
    down, right = np.gradient(middle, axis=(2, 3))
    moves = np.stack([middle, down, right, _X * right + _Y * down, _X * down - _Y * right], 1)
    moves = moves.reshape(len(others), len(_LARGEST_MOVES), -1)
    differences = (others - photo).reshape(len(others), -1, 1)
    overlaps = moves @ moves.transpose(0, 2, 1) + np.eye(len(_LARGEST_MOVES), dtype=np.float32)
    amounts = np.linalg.solve(overlaps, moves @ differences)[..., 0]
    explained = amounts.clip(-_LARGEST_MOVES, _LARGEST_MOVES)[:, None] @ moves
    return np.maximum((differences[..., 0] - explained[:, 0]).std(1), _NOISE)
