"""Asking a model the same questions with its images swapped, zeroed and left out."""

import logging
import random
from collections.abc import Sequence
from dataclasses import replace

from isvqa_hf.analysis.evidence import Evidence, ViewProbes
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.problems import Problems
from isvqa_hf.data.splits import can_swap, swap_image_sets
from isvqa_hf.inference.protocol import Predictor
from isvqa_hf.records import Example
from isvqa_hf.vision.keys import key_finder

logger = logging.getLogger(__name__)

# Each question of the sample is answered twice for every image of its set.
_VIEW_ANSWERS = 24_000


class Probe:
    def __init__(self, predictor: Predictor, region_store: str | None = None) -> None:
        self.predictor, self.region_store = predictor, region_store

    def answers(self, examples: Sequence[Example], zero_features: bool = False) -> list[str]:
        found = self.predictor.predict(examples, self.region_store, None, zero_features)
        return [prediction["answer"] for prediction in found]

    def plainly(self, name: str, examples: Sequence[Example]) -> Evidence:
        found, record = self.predictor.predict(examples, self.region_store), self.predictor.record
        find_keys = key_finder(self.region_store, self.predictor.reads_photos)
        return Evidence(
            name,
            answers=[prediction["answer"] for prediction in found],
            confidences=[prediction["score"] for prediction in found],
            predictions=found,
            attend=lambda some: self.predictor.attend(some, self.region_store),
            priors=record.priors,
            seen=record.seen,
            photo_keys=find_keys(photo_places(examples), Problems()),
            history=record.history,
            temperature=record.temperature,
            seen_coco=record.seen_coco,
        )

    def fully(self, name: str, examples: Sequence[Example]) -> Evidence:
        evidence = self.plainly(name, examples)
        logger.info("Again, with the images zeroed and swapped.")
        evidence.zeroed = self.answers(examples, zero_features=True)
        if can_swap(examples, evidence.photo_keys):
            evidence.swapped = self.answers(swap_image_sets(examples, keys=evidence.photo_keys))
        evidence.views = self._views(examples)
        return evidence

    def _views(self, examples: Sequence[Example]) -> ViewProbes | None:
        positions = [n for n, example in enumerate(examples) if example.image_count > 1]
        if not positions:
            return None
        cameras = sorted(
            {v for n in positions for v, path in enumerate(examples[n].images) if path}
        )
        most = min(_VIEW_ANSWERS // (2 * len(cameras)), len(positions))
        positions = sorted(random.Random(0).sample(positions, most))
        sample = [examples[position] for position in positions]
        logger.info("Again, with each image left out, and with each alone.")

        # One run each, because a run's fixed costs would otherwise come once for every camera.
        without = iter(self.answers([_seeing(e, view, False) for view in cameras for e in sample]))
        alone = iter(
            self.answers([_seeing(e, v, True) for v in cameras for e in sample if _has(e, v)])
        )
        return ViewProbes(
            positions,
            without={view: [next(without) for _ in sample] for view in cameras},
            alone={v: [next(alone) if _has(e, v) else None for e in sample] for v in cameras},
        )


def _has(example: Example, view: int) -> bool:
    return view < len(example.images) and example.images[view] is not None


def _seeing(example: Example, view: int, only: bool) -> Example:
    """With only that camera, or with all but it. The others keep their numbers."""
    images = (path if (slot == view) == only else None for slot, path in enumerate(example.images))
    return replace(example, images=tuple(images))
