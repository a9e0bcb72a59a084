"""Choosing a run's validation questions: one part that is held out, or folds."""

import logging
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress

from isvqa_hf.data.groups import groups_of
from isvqa_hf.data.image_sets import SeenPhotos, photo_marks
from isvqa_hf.data.splits import hold_out
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.sources import GivenModel, ModelSource

logger = logging.getLogger(__name__)

_ENOUGH_QUESTIONS = 100  # With fewer, an accuracy is uncertain by over ten points either way.
_USUAL_FRACTION, _LARGEST_FRACTION = 0.05, 0.2
_FOLDS = 5

Split = tuple[list[Example], list[Example]]
Fold = list[list[Example]]  # Its questions, in groups that belong together.


def default_fraction(questions: int) -> float:
    return min(max(_ENOUGH_QUESTIONS / questions, _USUAL_FRACTION), _LARGEST_FRACTION)


def split_for_validation(
    training: list[Example],
    validation: list[Example] | None,
    keys: Mapping[str, str],
    fraction: float,
    seed: int,
    earlier: SeenPhotos | None,
) -> Split:
    """Training and validation. No validation photo is one that an `earlier` model trained on."""
    if earlier is None:
        return (
            hold_out(training, keys, fraction, seed)
            if validation is None
            else (training, validation)
        )
    if validation is not None:
        unseen = _without(validation, earlier.training, keys)
        if left_out := len(validation) - len(unseen):
            logger.warning(
                "%d of the %d validation questions are left out, because the earlier model was "
                "trained on their photos.",
                left_out,
                len(validation),
            )
        return training, unseen
    held = _hold_out_unseen(training, keys, fraction, seed, earlier) if fraction else []
    if fraction and not held:
        logger.warning(
            "Training without validation: too few photos are new to the earlier model. "
            "Give --validation_file with other photos."
        )
    return _others(training, held), held


def _hold_out_unseen(
    examples: list[Example],
    keys: Mapping[str, str],
    fraction: float,
    seed: int,
    earlier: SeenPhotos,
) -> list[Example]:
    """What the earlier model was validated on, and the usual share of what is new to it."""
    groups = _grouped(examples, keys)
    unseen = [own for own in groups if earlier.training.isdisjoint(photo_marks(own, keys))]
    is_new = [earlier.validation.isdisjoint(photo_marks(own, keys)) for own in unseen]
    new = questions_in([*compress(unseen, is_new)])
    held = _others(questions_in(unseen), new)
    if len(held) == len(examples):
        new, held = held, []
    with suppress(IsvqaError):  # The new photos may all belong together.
        held += (
            hold_out(_others(examples, _others(examples, new)), keys, fraction, seed)[1]
            if new
            else []
        )
    return _others(examples, _others(examples, held))


def _grouped(examples: Sequence[Example], keys: Mapping[str, str]) -> Fold:
    members = defaultdict(list)
    for example, group in zip(examples, groups_of(examples, keys), strict=True):
        members[group].append(example)
    return list(members.values())


def _without(
    examples: Sequence[Example], marks: frozenset[str], keys: Mapping[str, str]
) -> list[Example]:
    sets = {example.images: example for example in examples}
    free = {images for images, one in sets.items() if marks.isdisjoint(photo_marks([one], keys))}
    return [example for example in examples if example.images in free]


def _others(examples: Sequence[Example], some: Sequence[Example]) -> list[Example]:
    sets = {example.images for example in some}
    return [example for example in examples if example.images not in sets]


def choose_folds(
    examples: Sequence[Example],
    keys: Mapping[str, str],
    source: ModelSource,
    args: IsvqaTrainingArguments,
) -> list[Fold]:
    """None where one part is held out instead."""
    data = source.data
    is_open = data.folds is None and data.validation_fraction is None and args.max_steps < 0
    is_small = len(examples) * _LARGEST_FRACTION < _ENOUGH_QUESTIONS
    if not (data.folds or (is_open and is_small and source.folds_by_default)):
        return []
    groups, count = _grouped(examples, keys), data.folds or _FOLDS
    random.Random(args.order_seed).shuffle(groups)
    folds: list[Fold] = [[] for _ in range(min(count, len(groups)))]
    for own in sorted(groups, key=len, reverse=True):
        min(folds, key=lambda fold: sum(map(len, fold))).append(own)
    obstacles = {
        "each part needs a new model, which only a name can give": isinstance(source, GivenModel),
        "it runs in one process": args.world_size > 1,
        "an earlier model has seen some of the photos": source.seen_before is not None,
        "each part needs two image sets that belong to no other": len(groups) < 2 * count,
        "the other parts need two different answers": not all(
            can_teach(other_folds(folds, fold)) for fold in folds
        ),
    }
    if (reason := next(filter(obstacles.get, obstacles), None)) and data.folds:
        raise IsvqaError(f"--folds {data.folds} cannot be used here, since {reason}. Leave it out.")
    return [] if reason else folds


def other_folds(folds: list[Fold], fold: Fold) -> Fold:
    return [group for other in folds if other is not fold for group in other]


def half_of(groups: Fold, seed: int) -> Fold:
    return random.Random(seed).sample(groups, (len(groups) + 1) // 2)


def questions_in(groups: Fold) -> list[Example]:
    return [example for group in groups for example in group]


def can_teach(groups: Fold) -> bool:
    return len({e.key_of(e.agreed_answer or "") for e in questions_in(groups)} - {""}) > 1
