"""How many near copies are found, how few other photos are linked, and what that costs.

    python benchmarks/near_copies.py TABLE...

Each table's sets are grouped as they are. Then 30 photos get a copy of each sort, and a copy counts
as found if it is paired with its original. Last, made-up photos are timed at two sizes.
"""

import random
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from isvqa_hf.data.groups import groups_of, near_copy_keys
from isvqa_hf.data.image_sets import keys_at_hand
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.sources import read_examples
from isvqa_hf.records import Example

COPIES = 30


def burst(photo: Image.Image, rng: random.Random, shift: float) -> Image.Image:
    """Shifted by up to that share of its size, turned a little, and up to 8% lighter or darker."""
    turned = photo.rotate(rng.uniform(-50, 50) * shift, Image.Resampling.BILINEAR)
    x, y = (0.01 + rng.uniform(0, shift) for _ in "xy")
    corners = np.array([x, y, x + 0.98 - shift, y + 0.98 - shift]) * (photo.size * 2)
    return ImageEnhance.Brightness(turned.crop(tuple(corners))).enhance(rng.uniform(0.92, 1.08))


SORTS = {
    "half size": lambda photo, rng: photo.resize((photo.width // 2, photo.height // 2)),
    "quality 50": lambda photo, rng: photo,
    "burst 1%": lambda photo, rng: burst(photo, rng, 0.01),
    "burst 3%": lambda photo, rng: burst(photo, rng, 0.03),
}


def single_photos(paths: list[str]) -> list[Example]:
    return [Example("", "q", (path,)) for path in paths]


def measure_table(table: str, folder: Path) -> None:
    sets = list({e.images: replace(e, group=None) for e in read_examples(table)}.values())
    sizes = Counter(groups_of(sets))
    paths, rng = sorted(keys_at_hand(sets)), random.Random(1)
    made = {}
    for number, path in enumerate(rng.sample(paths, COPIES * len(SORTS))):
        sort, copy = list(SORTS)[number % len(SORTS)], str(folder / f"{number}.jpg")
        SORTS[sort](open_photo(path), rng).save(copy, quality=50 if sort == "quality 50" else 85)
        made[copy] = sort, path
    photos = single_photos([*paths, *made])
    keys = near_copy_keys(photos, keys_at_hand(photos))
    found = Counter(sort for copy, (sort, path) in made.items() if keys[copy] == keys[path])
    print(f"{table}: {len(sets)} sets, {len(sizes)} groups of at most {max(sizes.values())}")
    print("  " + ", ".join(f"{sort}: {found[sort]} of {COPIES}" for sort in SORTS))


def measure_cost(count: int, folder: Path) -> None:
    rng = np.random.default_rng(count)
    paths = [str(folder / f"{count}_{number}.jpg") for number in range(count)]
    for path in paths:
        colors = Image.fromarray(rng.integers(0, 256, (6, 8, 3), dtype=np.uint8))
        colors.resize((320, 240), Image.Resampling.BILINEAR).save(path)
    keys = keys_at_hand(photos := single_photos(paths))
    start = time.process_time()
    groups = len(set(groups_of(photos, keys)))
    spent = time.process_time() - start
    tracemalloc.start()
    groups_of(photos, keys)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"{count} photos, {groups} groups: {spent:.1f} s of CPU, {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:]:
            measure_table(name, Path(scratch))
        for size in (1_000, 10_000):
            measure_cost(size, Path(scratch))
