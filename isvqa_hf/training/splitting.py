"""Choosing a run's validation questions."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

from isvqa_hf.data.image_sets import SeenPhotos, photo_marks
from isvqa_hf.data.splits import hold_out
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example

logger = logging.getLogger(__name__)

ENOUGH_QUESTIONS = 100  # With fewer, an accuracy is uncertain by over ten points either way.
_USUAL_FRACTION, LARGEST_FRACTION = 0.05, 0.2

Split = tuple[list[Example], list[Example]]


def default_fraction(questions: int) -> float:
    return min(max(ENOUGH_QUESTIONS / questions, _USUAL_FRACTION), LARGEST_FRACTION)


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
    unseen = _without(examples, earlier.training, keys)
    new = _without(unseen, earlier.validation, keys)
    held = _others(unseen, new)
    if len(held) == len(examples):
        new, held = unseen, []
    with suppress(IsvqaError):  # The new photos may all belong to one set.
        held += hold_out(new, keys, fraction, seed)[1] if new else []
    while True:  # A set that shares a photo with a training set goes to training too.
        kept = _without(held, photo_marks(_others(examples, held), keys), keys)
        if len(kept) == len(held):
            return _others(examples, _others(examples, held))
        held = kept


def _without(
    examples: Sequence[Example], marks: frozenset[str], keys: Mapping[str, str]
) -> list[Example]:
    sets = {example.images: example for example in examples}
    free = {images for images, one in sets.items() if marks.isdisjoint(photo_marks([one], keys))}
    return [example for example in examples if example.images in free]


def _others(examples: Sequence[Example], some: Sequence[Example]) -> list[Example]:
    sets = {example.images for example in some}
    return [example for example in examples if example.images not in sets]
