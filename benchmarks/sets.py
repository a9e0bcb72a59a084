"""What a study does not measure on COCO sets: a detector with rules, the shares, and the time.

python benchmarks/sets.py rules --source FOLDER
python benchmarks/sets.py shares --source FOLDER --models MODEL [MODEL ...]
python benchmarks/sets.py time --source FOLDER --models MODEL
"""

import argparse
import time
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from isvqa_hf import Example, IsvqaPredictor
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.utils.files import read_json
from isvqa_hf.vision.extractors import DetectorExtractor
from isvqa_hf.vision.naming import LabelMatcher
from isvqa_hf.vision.store import RegionStore

CONFIDENCES, AREAS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95), (0, 0.003, 0.006, 0.01)
SET_SIZES = (6, 60)


class Rules:
    """One rule for each template, with thresholds that are tuned for each on the training table."""

    def __init__(self, examples: Sequence[Example]) -> None:
        extractor = DetectorExtractor.create()
        store, self.named_in = (
            RegionStore.for_extractor(extractor),
            LabelMatcher(extractor.object_names),
        )
        self.found = {
            path: [
                (own.label, own.confidence, np.prod(box[2:] - box[:2]))
                for own, box in zip(store[key].detections, store[key].boxes, strict=True)
                if own
            ]
            for path, key in store.provide(extractor, photo_places(examples)).items()
        }

    def confidences(self, example: Example, words: str, area: float) -> list[list[float]]:
        labels = self.named_in(words)
        return [
            [
                sure
                for label, sure, size in self.found[str(path)]
                if label in labels and size >= area
            ]
            for path in example.images
        ]

    def answer(self, example: Example, least: float, area: float) -> str:
        thing, _, anchor = example.question.partition(" in the photo with ")
        seen = self.confidences(example, thing, area)
        counts = [sum(sure >= least for sure in photo) for photo in seen]
        where = self.confidences(example, anchor or thing, area)
        best = int(np.argmax([max(photo, default=0) for photo in where]))
        return {
            "exists": "yes" if any(counts) else "no",
            "same photo": "yes" if counts[best] else "no",
            "which photo": str(best + 1),
            "count photos": str(max(sum(map(bool, counts)), 1)),
            "count objects": str(max(sum(counts), 1)),
        }[str(example.question_type)]


def rules(source: Path, _: list[str]) -> None:
    train, test = (read_examples(source / f"{name}.csv") for name in ("train", "test"))
    detector, tuned = Rules(train + test), {}
    for kind in {example.question_type for example in train}:
        own = [example for example in train if example.question_type == kind]
        right = {
            limits: sum(detector.answer(e, *limits) == e.agreed_answer for e in own)
            for limits in product(CONFIDENCES, AREAS)
        }
        tuned[kind] = max(right, key=right.__getitem__)
    asked = Questionnaire(test, None)
    earned = asked.credits([detector.answer(e, *tuned[e.question_type]) for e in test])
    print(f"| all | {asked.resampler.accuracy(earned)} |")
    for kind, accuracy in asked.resampler.accuracies(earned, asked.types).items():
        print(f"| {kind} | {accuracy} | confidence and area from {tuned[kind]}")


def shares(source: Path, models: list[str]) -> None:
    """On the questions whose object is in exactly one photo. Of two objects, the last is meant."""
    labels = {
        str((source / name).absolute()): {box["label"] for box in boxes}
        for name, boxes in read_json(source / "boxes.json").items()
    }
    named_in, test = LabelMatcher(set().union(*labels.values())), read_examples(source / "test.csv")
    holders = {}
    for row, example in enumerate(test):
        named = named_in(example.question.rpartition(" in the photo with ")[2])
        if (
            len(own := [n for n, path in enumerate(example.images) if named & labels[str(path)]])
            == 1
        ):
            holders[row] = own[0]
    examples, hits = [test[row] for row in holders], []
    for model in models:
        found = IsvqaPredictor.from_pretrained(model).predict(examples)
        hits.append(
            np.equal([np.argmax(own["photo_shares"]) for own in found], [*holders.values()])
        )
    resampler, mean = SetResampler([example.images for example in examples]), np.mean(hits, axis=0)
    print(f"| all {len(examples)} | {resampler.accuracy(mean)} |")
    for kind, share in resampler.accuracies(mean, [e.question_type for e in examples]).items():
        print(f"| {kind}, {share.count} | {share} |")


def timing(source: Path, models: list[str]) -> None:
    """One question about new photos, and a further one, in processor seconds."""
    predictor = IsvqaPredictor.from_pretrained(models[0], cache_bytes=2**32)
    photos = iter(sorted((source / "images").iterdir()))
    predictor("is there a dog?", next(photos))
    for size in SET_SIZES:
        own, marks = [next(photos) for _ in range(size)], [time.process_time()]
        for question in ("which photo shows a kite?", "which photo shows a bus?"):
            predictor(question, own, top_k=1)
            marks.append(time.process_time())
        print("| {} | {:.1f} | {:.2f} |".format(size, *np.diff(marks)))


def main() -> None:
    tasks = {"rules": rules, "shares": shares, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("--source", type=Path, required=True, help="the folder of COCO sets")
    parser.add_argument("--models", nargs="+", default=["Salesforce/blip-vqa-base"])
    args = parser.parse_args()
    tasks[args.task](args.source, args.models)


if __name__ == "__main__":
    main()
