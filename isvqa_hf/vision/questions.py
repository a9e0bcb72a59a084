"""Colour and position questions, written from what a detector found."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from tqdm.auto import tqdm

from isvqa_hf.data.checks import photo_places
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example, RegionSet
from isvqa_hf.utils.files import PathLike
from isvqa_hf.vision.extractors import RegionExtractor
from isvqa_hf.vision.regions import pairwise_iou
from isvqa_hf.vision.store import RegionStore

MIN_CONFIDENCE = 0.7
_SAME_OBJECT_IOU = 0.5

# The axis of each direction, and its sign; y grows downward.
_DIRECTIONS: Mapping[str, tuple[int, int]] = {
    "to the left of": (0, -1),
    "to the right of": (0, 1),
    "above": (1, -1),
    "below": (1, 1),
}


class _Object(NamedTuple):
    label: str
    color: str | None
    view: int
    centre: tuple[float, float]


def generate_questions(
    examples: Sequence[Example],
    extractor: RegionExtractor,
    region_store: PathLike | None = None,
    min_confidence: float = MIN_CONFIDENCE,
) -> list[Example]:
    """New questions about the image sets of `examples`, whose own questions are not read."""
    if not (extractor.object_names and extractor.has_boxes):
        raise IsvqaError(f"The {extractor.name} extractor names no objects. Use the detector.")
    store = RegionStore.for_extractor(extractor, region_store)
    keys = store.provide(extractor, photo_places(examples))

    generated = []
    sets = dict.fromkeys(example.images for example in examples)
    for images in tqdm(sets, desc="Writing questions", unit="set", delay=1):
        regions = store.read_set([path and keys[path] for path in images], detections=True)
        for question, answer in questions_about(regions, min_confidence):
            generated.append(Example("", question, images, (answer,)))
    if not generated:
        raise IsvqaError(
            "No question could be written: the detector is sure of no object that occurs once in "
            "its set. Lower --min_confidence, or give another --detector."
        )
    return [replace(example, question_id=str(n)) for n, example in enumerate(generated)]


def questions_about(
    regions: RegionSet, min_confidence: float = MIN_CONFIDENCE
) -> Iterator[tuple[str, str]]:
    """Questions and answers. Each names an object that the whole set holds exactly once."""
    objects = _distinct_objects(regions, min_confidence)
    occurrences = Counter(found.label for found in objects)
    for found in objects:
        if occurrences[found.label] == 1 and found.color:
            yield f"what is the color of the {found.label}?", found.color
    for view in sorted({found.view for found in objects}):
        for direction, named, answer in _relations([o for o in objects if o.view == view]):
            if occurrences[named.label] == 1:
                yield f"what is {direction} the {named.label}?", answer.label


def _relations(objects: list[_Object]) -> Iterator[tuple[str, _Object, _Object]]:
    """The outermost object in each direction, with its nearest neighbour to name it by."""
    if len(objects) < 2:
        return
    for direction, (axis, sign) in _DIRECTIONS.items():
        outermost = max(objects, key=lambda found: sign * found.centre[axis])
        neighbour = min(
            (found for found in objects if found is not outermost),
            key=lambda found: math.dist(found.centre, outermost.centre),
        )
        gaps = [abs(a - b) for a, b in zip(outermost.centre, neighbour.centre, strict=True)]
        if gaps[axis] > gaps[1 - axis]:
            yield direction, neighbour, outermost


def _distinct_objects(regions: RegionSet, min_confidence: float) -> list[_Object]:
    """Of the boxes that cover one object, the most confident."""
    sure = [
        (place, found)
        for place, found in enumerate(regions.detections)
        # Labels become cells of a table, where "=..." would be a formula.
        if found and found.confidence >= min_confidence and found.label[:1].isalnum()
    ]
    kept: dict[int, _Object] = {}
    boxes = torch.tensor(regions.boxes)
    for place, found in sorted(sure, key=lambda item: -item[1].confidence):
        view = int(regions.views[place])
        rivals = [other for other, known in kept.items() if known.view == view]
        if not (pairwise_iou(boxes[[place]], boxes[rivals]) > _SAME_OBJECT_IOU).any():
            x1, y1, x2, y2 = boxes[place].tolist()
            kept[place] = _Object(found.label, found.color, view, ((x1 + x2) / 2, (y1 + y2) / 2))
    return [kept[place] for place in sorted(kept)]
