"""Rearranging questions by image set: holding some out, and swapping their photos."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example


def hold_out(
    examples: Sequence[Example],
    photo_keys: Mapping[str, str],
    fraction: float,
    seed: int,
    remedy: str = "Give --validation_file, or --validation_fraction 0 to train without validation.",
) -> tuple[list[Example], list[Example]]:
    """Split into training and about `fraction` for validation, with no photo on both sides.

    `photo_keys` maps each path to its content's key, so a copy under another name is caught.
    """
    if not fraction:
        return list(examples), []
    linked = DisjointSet(photo_keys.values())
    sets = [[photo_keys[path] for path in example.images if path] for example in examples]
    for first, *others in sets:
        for other in others:
            linked.merge(first, other)
    members = defaultdict(list)
    for position, keys in enumerate(sets):
        members[linked[keys[0]]].append(position)
    groups = list(members.values())
    if len(groups) < 2:
        raise IsvqaError(
            "Nothing can be held out: all questions are about the same photos, or about sets "
            f"linked by shared photos. {remedy}"
        )

    random.Random(seed).shuffle(groups)
    wanted = fraction * len(examples)
    held: set[int] = set()
    for group in groups:
        if len(held) < wanted and len(held) + len(group) < min(2 * wanted, len(examples)):
            held.update(group)
    if not held:
        smallest = min(groups, key=len)
        held.update(smallest)
    return (
        [example for position, example in enumerate(examples) if position not in held],
        [example for position, example in enumerate(examples) if position in held],
    )


def swap_image_sets(examples: Sequence[Example], seed: int = 0) -> list[Example]:
    """Give every question another question's set. A model that looks gets worse."""
    sets = list(dict.fromkeys(example.images for example in examples))
    if len(sets) < 2:
        raise IsvqaError("Swapping photos needs questions about at least two image sets.")
    random.Random(seed).shuffle(sets)
    other = dict(zip(sets, sets[1:] + sets[:1], strict=True))
    return [replace(example, images=other[example.images]) for example in examples]
