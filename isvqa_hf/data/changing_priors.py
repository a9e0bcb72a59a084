"""A split in which each question type favours other answers in training than in the test."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from isvqa_hf.metrics.question_types import shown_types
from isvqa_hf.records import Example

PRIOR_SHIFT = 0.8


def changing_priors_split(
    examples: Sequence[Example], shift: float = PRIOR_SHIFT, seed: int = 0
) -> tuple[list[Example], list[Example]]:
    """Training and test. Image sets may be on both sides.

    A type's answers are ranked by frequency. The first, third, ... send the share `shift` of their
    questions to training, and the others the rest. At 1 no answer is on both sides, as in VQA-CP;
    below it, every common answer can still be learnt.
    """
    rng = random.Random(seed)
    training: set[int] = set()
    for is_favoured, positions in _ranked(examples):
        training.update(_sample(rng, positions, shift if is_favoured else 1 - shift))
    return (
        [example for position, example in enumerate(examples) if position in training],
        [example for position, example in enumerate(examples) if position not in training],
    )


def with_changed_priors(
    training: Sequence[Example], test: Sequence[Example], shift: float = PRIOR_SHIFT, seed: int = 0
) -> tuple[list[Example], list[Example]]:
    """The same shift between two given sides, by leaving questions out, so photos stay apart.

    A side keeps all the questions of the answers that it favours, and few of the others.
    """
    examples, rng = [*training, *test], random.Random(seed)
    kept: set[int] = set()
    for is_favoured, positions in _ranked(examples):
        for is_training in (True, False):
            own = [position for position in positions if (position < len(training)) == is_training]
            share = shift if is_favoured == is_training else 1 - shift
            kept.update(_sample(rng, own, share / max(shift, 1 - shift)))
    return (
        [example for position, example in enumerate(training) if position in kept],
        [example for position, example in enumerate(test, len(training)) if position in kept],
    )


def _ranked(examples: Sequence[Example]) -> Iterator[tuple[bool, list[int]]]:
    """For each type and answer: whether training favours it, and its questions."""
    for groups in _positions(examples, shown_types(examples)).values():
        ranked = sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
        yield from ((rank % 2 == 0, positions) for rank, (_, positions) in enumerate(ranked))


def _sample(rng: random.Random, positions: list[int], share: float) -> list[int]:
    return rng.sample(positions, math.floor(share * len(positions) + 0.5 + 1e-9))


def prior_distance(training: Sequence[Example], test: Sequence[Example]) -> float:
    """How far the priors moved, 0 to 1: the total variation between a type's answers on the two
    sides, averaged over the test questions. A type that training lacks counts as 1."""
    types = shown_types([*training, *test])
    before, total = _positions(training, types[: len(training)]), 0.0
    for name, groups in _positions(test, types[len(training) :]).items():
        asked = sum(map(len, groups.values()))
        trained = Counter({key: len(positions) for key, positions in before.get(name, {}).items()})
        seen = max(trained.total(), 1)
        shared = sum(
            min(len(positions) / asked, trained[key] / seen) for key, positions in groups.items()
        )
        total += asked * (1 - shared)
    return total / len(test)


def _positions(
    examples: Sequence[Example], types: Sequence[str]
) -> dict[str, dict[str, list[int]]]:
    """By type, and then by agreed answer."""
    groups: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, example in enumerate(examples):
        groups[types[position]][example.key_of(example.agreed_answer or "")].append(position)
    return groups
