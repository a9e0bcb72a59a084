"""Choosing a run's validation questions: one part that is held out, or folds."""

import logging
import random
from collections import Counter
from collections.abc import Mapping
from typing import Any

from isvqa_hf.data.groups import groups_of, members_of
from isvqa_hf.data.image_sets import SeenPhotos, photo_marks
from isvqa_hf.data.splits import hold_out
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import question_key
from isvqa_hf.records import Example
from isvqa_hf.training import checkpoints
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.sources import GivenModel, ModelSource

logger = logging.getLogger(__name__)

_ENOUGH_QUESTIONS = 100  # With fewer, an accuracy is uncertain by over ten points either way.
_USUAL_FRACTION, _LARGEST_FRACTION = 0.05, 0.2
_FOLDS = 5

Fold = list[list[Example]]  # Its questions, in groups that belong together.


def choose_validation(
    examples: list[Example],
    given: list[Example] | None,
    keys: Mapping[str, str],
    source: ModelSource,
    args: IsvqaTrainingArguments,
) -> tuple[list[Example], list[Example], list[Fold]]:
    """Training, validation and folds. What it chose is left in the source's data arguments."""
    data, seed, earlier = source.data, args.order_seed, source.seen_before
    # A resumed run ends as it began. Before format version 4, only shared photos tied sets.
    began = checkpoints.run_of(source.checkpoint) if source.checkpoint else {}
    by_photo_only = bool(source.checkpoint and checkpoints.version_of(source.checkpoint) < 4)
    if data.validation_fraction is None and not (data.folds or began.get("folds")):
        data.validation_fraction = began.get("validation_fraction")

    splits = given is None and (data.folds or data.validation_fraction != 0)
    numbers = groups_of(examples, keys, by_photo_only) if splits else []
    groups = [[examples[n] for n in own] for own in members_of(numbers)]
    folds = choose_folds(groups, source, args) if groups else []
    data.folds = len(folds)
    if data.validation_fraction is None:
        usual = min(max(_ENOUGH_QUESTIONS / len(examples), _USUAL_FRACTION), _LARGEST_FRACTION)
        data.validation_fraction = 0.0 if folds else usual

    if given is not None:
        return examples, _unseen(given, earlier, keys) if earlier else given, []
    if not (fraction := data.validation_fraction):
        return examples, [], folds
    if earlier is None:
        return *hold_out(examples, keys, fraction, seed, groups=numbers), []
    held = set(hold_out_unseen(groups, keys, fraction, seed, earlier))
    if not held:
        logger.warning(
            "Training without validation: too few photos are new to the earlier model. "
            "Give --validation_file with other photos."
        )
    return [e for e in examples if e not in held], [e for e in examples if e in held], []


def _unseen(examples: list[Example], earlier: SeenPhotos, keys: Mapping[str, str]) -> list[Example]:
    unseen = [e for e in examples if earlier.training.isdisjoint(photo_marks([e], keys))]
    if left_out := len(examples) - len(unseen):
        logger.warning(
            "%d of the %d validation questions are left out, because the earlier model was "
            "trained on their photos or groups.",
            left_out,
            len(examples),
        )
    return unseen


def hold_out_unseen(
    groups: Fold, keys: Mapping[str, str], fraction: float, seed: int, earlier: SeenPhotos
) -> list[Example]:
    """What the earlier model was validated on, and the usual share of what is new to it."""
    held: Fold = []
    new: Fold = []
    for own in groups:
        if earlier.training.isdisjoint(marks := photo_marks(own, keys)):
            (new if earlier.validation.isdisjoint(marks) else held).append(own)
    if len(held) == len(groups):
        new, held = held, []
    if len(new) > 1:
        numbers = [number for number, own in enumerate(new) for _ in own]
        held.append(hold_out(questions_in(new), keys, fraction, seed, groups=numbers)[1])
    return questions_in(held)


def choose_folds(groups: Fold, source: ModelSource, args: IsvqaTrainingArguments) -> list[Fold]:
    """None where one part is held out instead."""
    data = source.data
    is_open = data.folds is None and data.validation_fraction is None and args.max_steps < 0
    is_small = sum(map(len, groups)) * _LARGEST_FRACTION < _ENOUGH_QUESTIONS
    if not (data.folds or (is_open and is_small and source.folds_by_default)):
        return []
    folds = dealt(groups, args.order_seed, count := data.folds or _FOLDS, source.spreads_answers)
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


def grouped(examples: list[Example], keys: Mapping[str, str]) -> Fold:
    return [[examples[n] for n in own] for own in members_of(groups_of(examples, keys))]


def dealt(groups: Fold, seed: int, count: int = _FOLDS, by_answer: bool = False) -> list[Fold]:
    """Folds of about equal size, or fewer where there are fewer groups.

    Args:
        by_answer: Whether to spread the groups of each rare answer, so that every fit has some.
    """
    groups = list(groups)
    random.Random(seed).shuffle(groups)
    answers = [_classes_in(own) if by_answer else set() for own in groups]
    counts = Counter(answer for own in answers for answer in own)
    rarest = [min(((counts[a], a) for a in own), default=(0, ())) for own in answers]
    folds: list[Fold] = [[] for _ in range(min(count, len(groups)))]
    sizes, held = [0] * len(folds), [Counter[Any]() for _ in folds]
    for n in sorted(range(len(groups)), key=lambda n: (rarest[n][0], -len(groups[n]))):
        best = min(range(len(folds)), key=lambda fold: (held[fold][rarest[n][1]], sizes[fold]))
        folds[best].append(groups[n])
        sizes[best] += len(groups[n])
        held[best].update(answers[n])
    return folds


def _classes_in(examples: list[Example]) -> set[tuple[str, str]]:
    chosen = (e for e in examples if not (e.kind and e.kind.name == "amount"))
    return {(question_key(e.question), e.key_of(e.agreed_answer or "")) for e in chosen}


def other_folds(folds: list[Fold], fold: Fold) -> Fold:
    return [group for other in folds if other is not fold for group in other]


def half_of(groups: Fold, seed: int) -> Fold:
    return random.Random(seed).sample(groups, (len(groups) + 1) // 2)


def questions_in(groups: Fold) -> list[Example]:
    return [example for group in groups for example in group]


def can_teach(groups: Fold) -> bool:
    return len({e.key_of(e.agreed_answer or "") for e in questions_in(groups)} - {""}) > 1
