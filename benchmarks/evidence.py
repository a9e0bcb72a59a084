"""Whether a blend's reader looks at the objects that it is asked about.

python benchmarks/evidence.py MODEL --data FOLDER [--region_store S]

FOLDER is aircraft_glass or blood_cells, whose boxes.json no model has read. A patch is on an object
if it overlaps the object's box. Chance is the share of all patches that are.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from isvqa_hf import Example, IsvqaPredictor
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.utils.files import read_json
from isvqa_hf.vision.extractors.network import grid_boxes

# A word of the question, and the kind of box that it asks about. An empty one is any.
KINDS = {"contusion": "contusion", "scratch": "scratch", "crack": "crack", "spot": "spot"}
KINDS |= {"red cells": "red cell", "platelet": "platelet", "defects": ""}


def objects_of(example: Example, boxes: dict[str, Any]) -> list[Any]:
    """For each photo, the corners of the objects that the question is about."""
    wanted = next(kind for word, kind in KINDS.items() if word in example.question)
    found = []
    for path in map(Path, filter(None, example.images)):
        rows = boxes.get(f"images/{path.name}") or boxes[path.stem[:-1]]  # A pane has two lights.
        own = np.array([box for kind, *box in rows if wanted in kind]).reshape(-1, 4)
        found.append(np.hstack([own[:, :2] - own[:, 2:] / 2, own[:, :2] + own[:, 2:] / 2]))
    return found


def touches(patches: Any, objects: Any) -> Any:
    starts, ends = patches[:, None, :2], patches[:, None, 2:]
    return ((starts < objects[:, 2:]) & (objects[:, :2] < ends)).all(2).any(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--region_store")
    args = parser.parse_args()

    boxes, predictor = (
        read_json(args.data / "boxes.json"),
        IsvqaPredictor.from_pretrained(args.model),
    )
    examples, extractor = read_examples(args.data / "test.csv"), predictor.processor.extractor
    rows = defaultdict(list)
    for example, regions in zip(
        examples, predictor.attend(examples, args.region_store), strict=True
    ):
        if not any(map(len, objects := objects_of(example, boxes))):
            continue
        hits = [touches(np.array([own.box]), objects[own.view])[0] for own in regions]
        sizes = (open_photo(path).size for path in filter(None, example.images))
        grids = (grid_boxes(*extractor.grid_shape(*size)) for size in sizes)
        chance = np.concatenate([*map(touches, grids, objects)]).mean()
        share = np.average(hits, weights=[own.weight for own in regions])
        rows[example.question].append((hits[0], share, chance))
    print("| question | sets | heaviest patch | share of the weight | chance |")
    for question, own in rows.items():
        best, share, chance = np.array(own, dtype=float).T
        cells = (f"{SetResampler(range(len(own))).accuracy(values)}" for values in (best, share))
        print(f"| {question} | {len(own)} | {' | '.join(cells)} | {100 * chance.mean():.1f} |")


if __name__ == "__main__":
    main()
