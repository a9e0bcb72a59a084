"""How often the boxes that a model takes for one object are one bunch of SawitMVC.

python benchmarks/matching.py --trees trees.jsonl --data_dir D MODEL [MODEL ...]

D is from study_data.py. The model has seen only counts, and never which box belongs to which bunch.
"""

import argparse
import json
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from isvqa_hf import IsvqaPredictor
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics.intervals import SetResampler


def identify(sides: list[list[dict[str, Any]]], placed: Any) -> tuple[int, int]:
    """A box's side, and its number there."""
    gaps = [np.abs(np.subtract(box["box"], placed["box"])).sum() for box in sides[placed["view"]]]
    return placed["view"], int(np.argmin(gaps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--trees", type=Path, required=True)
    parser.add_argument("--data_dir", type=Path, required=True)
    args = parser.parse_args()
    trees = {t["tree"]: t["labelled"] for t in map(json.loads, args.trees.read_text().splitlines())}
    examples = read_examples(args.data_dir / "test.csv")
    outcomes: dict[str, list[tuple[str, bool]]] = defaultdict(list)
    for model in args.models:
        found = IsvqaPredictor.from_pretrained(model).predict(examples, args.data_dir / "labelled")
        for example, prediction in zip(examples, found, strict=True):
            sides = trees[tree := Path(str(example.images[0])).stem.rpartition("_")[0]]
            groups = (
                [identify(sides, box) for box in own] for own in prediction.get("objects", [])
            )
            matched = {pair for group in groups for pair in combinations(sorted(group), 2)}
            boxes = {
                (view, number): box["bunch"]
                for view, side in enumerate(sides)
                for number, box in enumerate(side)
                if box["label"] in example.question
            }
            pairs = {(a, b) for a, b in combinations(boxes, 2) if a[0] != b[0]}
            true = {(a, b) for a, b in pairs if boxes[a] == boxes[b]}
            outcomes["matched pairs that are one bunch"] += [(tree, p in true) for p in matched]
            outcomes["any two of a class that are one bunch"] += [(tree, p in true) for p in pairs]
            outcomes["true pairs that are matched"] += [(tree, p in matched) for p in true]
    print("| pairs of boxes on two sides | percent |\n|---|---:|")
    for name, rows in outcomes.items():
        sets, hits = zip(*rows, strict=True)
        print(f"| {name} | {SetResampler(sets).accuracy(hits)} |")


if __name__ == "__main__":
    main()
