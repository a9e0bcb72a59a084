"""Rearranging questions by image set: holding some out, changing priors, swapping photos."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from isvqa_hf.data.groups import groups_of, members_of
from isvqa_hf.data.image_sets import keys_at_hand, sets_by_content
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors, credits
from isvqa_hf.metrics.wording import set_names, shown_types
from isvqa_hf.records import Example

_TRIES_TO_PART = 20
_FOLDS, _ENOUGH_GUESSES = 5, 5_000


def hold_out(
    examples: Sequence[Example],
    photo_keys: Mapping[str, str],
    fraction: float,
    seed: int,
    remedy: str = "Give --validation_file, or --validation_fraction 0 to train without validation.",
    groups: Sequence[int] | None = None,
) -> tuple[list[Example], list[Example]]:
    """Split into training and about `fraction` for validation, with no group on both sides.

    `photo_keys` maps each path to its content's key, so a copy under another name is caught.
    `groups` are those of `groups_of`, if they are at hand.
    """
    if not fraction:
        return list(examples), []
    members = members_of(groups_of(examples, photo_keys) if groups is None else groups)
    if len(members) < 2:
        raise IsvqaError(
            "Nothing can be held out: all questions are about the same photos, or about sets "
            f"linked by shared photos or by their `group`. {remedy}"
        )

    random.Random(seed).shuffle(members)
    wanted = fraction * len(examples)
    held: set[int] = set()
    for group in members:
        if len(held) < wanted and len(held) + len(group) < min(2 * wanted, len(examples)):
            held.update(group)
    if not held:
        smallest = min(members, key=len)
        held.update(smallest)
    return (
        [example for position, example in enumerate(examples) if position not in held],
        [example for position, example in enumerate(examples) if position in held],
    )


def guessing_out_of_sample(examples: Sequence[Example], groups: Sequence[int]) -> float | None:
    """The accuracy of guessing from the wording, with each part guessed from the other parts."""
    members = members_of(groups)
    if len(members) < _FOLDS:  # Shared photos may link all sets, and the guesser sees no photo.
        members = members_of(set_names(examples))
    random.Random(0).shuffle(members)
    earned: list[float] = []
    for fold in range(min(_FOLDS, len(members))):
        held = {position for own in members[fold::_FOLDS] for position in own}
        asked = [e for position, e in enumerate(examples) if e.answers and position in held]
        rest = [e for position, e in enumerate(examples) if e.answers and position not in held]
        if asked and (priors := AnswerPriors.from_examples(rest)).counts:
            earned += credits(priors.guess(asked), asked)
        if len(earned) >= _ENOUGH_GUESSES:
            break
    return 100 * fmean(earned) if earned else None


def can_swap(examples: Sequence[Example], keys: Mapping[str, str] | None = None) -> bool:
    """Whether there are two image sets that are not copies or reorderings of each other."""
    return len(set(sets_by_content(examples, keys))) > 1


def swap_image_sets(
    examples: Sequence[Example], seed: int = 0, keys: Mapping[str, str] | None = None
) -> list[Example]:
    """Give every question a set with other content. A model that looks gets worse.

    `keys` maps each path to its content's key, and is found from the photos if it is not given.
    """
    keys = keys_at_hand(examples) if keys is None else keys
    own = sets_by_content(examples, keys)
    images: dict[Hashable, tuple[str | None, ...]] = {}
    for name, example in zip(own, examples, strict=True):
        images.setdefault(name, example.images)
    if len(images) < 2:
        raise IsvqaError(
            "Swapping photos needs questions about at least two image sets that are not copies "
            "of each other."
        )
    sets, rng = list(images), random.Random(seed)
    rng.shuffle(sets)
    others = sets[1:] + sets[:1]

    photos = {name: {keys.get(p, p) for p in paths if p} for name, paths in images.items()}

    def overlap(first: Hashable, second: Hashable) -> bool:
        return first == second or not photos[first].isdisjoint(photos[second])

    # A set that keeps some of its photos keeps some of its answers, so trade with another.
    for here, name in enumerate(sets):
        for _ in range(_TRIES_TO_PART):
            if not overlap(name, others[here]):
                break
            there = rng.randrange(len(sets))
            if not (overlap(name, others[there]) or overlap(sets[there], others[here])):
                others[here], others[there] = others[there], others[here]
    other = dict(zip(sets, others, strict=True))
    return [replace(e, images=images[other[name]]) for e, name in zip(examples, own, strict=True)]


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
    """The same shift between two given sides, by leaving questions out, so groups stay apart.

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
