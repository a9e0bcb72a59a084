"""The tables that the studies in benchmarks/studies read, made from public data or drawn.

python benchmarks/study_data.py scenes|daquar|coco_sets|sawit_mvc OUTPUT [--source FOLDER]
"""

import argparse
import csv
import json
from dataclasses import replace
from pathlib import Path

from isvqa_hf import cli
from isvqa_hf.data.scenes import Ring, SceneSettings, write_scenes
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.splits import with_changed_priors
from isvqa_hf.data.tables.writer import write_json_lines
from isvqa_hf.utils.files import write_json

_SPARSE = SceneSettings(train_scenes=2000, test_scenes=1000, prior_strength=0)
_BIASED = replace(_SPARSE, prior_strength=0.8)
SCENES = {
    "biased": _BIASED,
    "reversed": replace(_BIASED, train_scenes=0, reverse_test_priors=True),
    "crowded": replace(_SPARSE, things=(5, 10), ring=Ring(overlap=0.4, sway=10, stacking=True)),
    "plain": _SPARSE,
}
LABELLED_SCENES, FEW_ROWS = 100, 250
RIPENESS = ("B1", "B2", "B3", "B4")


def isvqa(*words: object) -> None:
    if cli.main([str(word) for word in words]):
        raise SystemExit(1)


def scenes(output: Path, _: Path | None) -> None:
    for name, settings in SCENES.items():
        write_scenes(output / name, settings)
    examples = read_examples(table := output / "plain" / "train.csv")
    labelled = list(dict.fromkeys(example.images for example in examples))[:LABELLED_SCENES]
    write_json_lines(table.with_name("few.jsonl"), [e for e in examples if e.images in labelled])
    flags = "--extractor", "proposals", "--output", table.with_name("generated.csv")
    isvqa("generate", "--data", table, *flags)


def daquar(output: Path, source: Path) -> None:
    """The official sides with their priors changed, and the same within training, for tuning."""
    sides = {name: read_examples(source / f"{name}.csv") for name in ("train", "test")}
    # Neighbouring photos show one room, so the last third is held out, not a random one.
    photos = sorted({example.images for example in sides["train"]}, key=_photo_number)
    held = set(photos[2 * len(photos) // 3 :])
    tuning = [[e for e in sides["train"] if (e.images in held) == side] for side in (False, True)]
    for folder, parts in {output: [*sides.values()], output / "tuning": tuning}.items():
        for name, usual, changed in zip(
            sides, parts, with_changed_priors(parts[0], parts[1]), strict=True
        ):
            write_json_lines(folder / f"{name}.jsonl", usual)
            write_json_lines(folder / f"changed_{name}.jsonl", changed)


def _photo_number(images: tuple[str | None, ...]) -> int:
    return int("".join(filter(str.isdigit, Path(str(images[0])).stem)))


def coco_sets(output: Path, source: Path) -> None:
    for name in ("train", "validation", "test"):
        write_json_lines(output / f"{name}.jsonl", read_examples(source / f"{name}.csv"))
    write_json_lines(output / "few.jsonl", read_examples(source / "train.csv")[:FEW_ROWS])


def sawit_mvc(output: Path, source: Path) -> None:
    """COCO files of the boxes, without the bunch that each belongs to, and one question a class."""
    trees = [json.loads(line) for line in (source / "trees.jsonl").read_text().splitlines()]
    for kind in ("labelled", "detected"):
        sides = {f"{t['tree']}_{n}.jpg": side for t in trees for n, side in enumerate(t[kind], 1)}
        boxes = [
            {"image_id": name, "category_id": box["label"], "score": box.get("confidence", 1)}
            | {"bbox": [x1, y1, x2 - x1, y2 - y1]}
            for name, side in sides.items()
            for box in side
            for x1, y1, x2, y2 in [box["box"]]
        ]
        images = [{"id": name, "file_name": name, "width": 1, "height": 1} for name in sides]
        categories = [{"id": name, "name": name} for name in RIPENESS]
        file = output / f"{kind}.json"
        write_json(file, {"images": images, "categories": categories, "annotations": boxes})
        isvqa("extract", "--boxes", file, "--region_store", output / kind)
    for split in {tree["split"] for tree in trees}:
        with (output / f"{split}.csv").open("w", newline="") as table:
            writer = csv.writer(table)
            writer.writerow(["images", "question", "answer"])
            for tree in (tree for tree in trees if tree["split"] == split):
                names = "|".join(
                    f"{tree['tree']}_{n + 1}.jpg" for n in range(len(tree["labelled"]))
                )
                for name, count in tree["counts"].items():
                    writer.writerow([names, f"how many {name} bunches are on the tree?", count])


def main() -> None:
    makers = {make.__name__: make for make in (scenes, daquar, coco_sets, sawit_mvc)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=makers)
    parser.add_argument("output", type=Path)
    parser.add_argument("--source", type=Path, help="the folder of the public data")
    args = parser.parse_args()
    if args.source is None and args.data != "scenes":
        parser.error("real data needs --source")
    makers[args.data](args.output, args.source)


if __name__ == "__main__":
    main()
