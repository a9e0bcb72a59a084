"""Image sets from real photos: each is cut into three overlapping views.

python benchmarks/three_views.py --train_file T --test_file F --output_dir D [--seeds 0 1 2]
"""

import argparse
import csv
import sys
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from isvqa_hf import cli
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.predictions import read_predictions
from isvqa_hf.data.sources import read_examples
from isvqa_hf.text import asks_for_count

VIEW_WIDTH = 3 / 7  # Neighbours then share a third of a view.
SHARED = """--text_encoder none --language_layers 1 --cross_layers 1 --learning_rate 1e-3
--per_device_train_batch_size 64 --validation_fraction 0 --save_strategy no"""
VIEW_GRID = "--extractor grid --grid_cells 20"  # Cells about as large as the whole photo's.
# The views that each row sees, and its own flags.
ROWS = {
    "whole photo": (None, ""),
    "middle view": ([1], VIEW_GRID),
    "three views": ([0, 1, 2], VIEW_GRID),
    "three views, counting across": ([0, 1, 2], f"{VIEW_GRID} --count_across_views"),
}


def cut(path: str, folder: Path) -> list[str]:
    views = [folder / f"{Path(path).stem}_{view}.png" for view in range(3)]
    if not views[-1].exists():
        photo = open_photo(path)
        for view, start in zip(views, np.linspace(0, 1 - VIEW_WIDTH, 3), strict=True):
            left, right = (round(edge * photo.width) for edge in (start, start + VIEW_WIDTH))
            photo.crop((left, 0, right, photo.height)).save(view, compress_level=1)
    return [str(view.absolute()) for view in views]


def write_table(source: Path, views: list[int] | None, table: Path) -> Path:
    with table.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["images", "question", "answer"])
        for example in tqdm(read_examples(source), desc="Cutting photos", delay=1):
            photo = str(example.images[0])
            parts = [cut(photo, table.parent)[view] for view in views] if views else [photo]
            writer.writerow(["|".join(parts), example.question, example.answers[0]])
    return table


def isvqa(*words: object) -> None:
    with redirect_stdout(sys.stderr):
        if code := cli.main(list(map(str, words))):
            sys.exit(code)


def answer(row: str, seed: int, args: argparse.Namespace) -> Path:
    """The predictions of one run, which is skipped if they are there."""
    views, flags = ROWS[row]
    model = args.output_dir / f"{row}-{seed}".replace(" ", "_").replace(",", "")
    if not (output := model / "test.json").exists():
        train, test = (
            write_table(source, views, args.output_dir / "views" / f"{model.name}-{split}.csv")
            for split, source in (("train", args.train_file), ("test", args.test_file))
        )
        if not (model / "results.json").exists():
            settings = [*SHARED.split(), *flags.split(), "--seed", seed]
            isvqa("train", "--train_file", train, "--output_dir", model, *settings)
        isvqa("predict", model, "--data", test, "--output", output)
    return output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--train_file", "--test_file", "--output_dir"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    (args.output_dir / "views").mkdir(parents=True, exist_ok=True)

    examples = read_examples(args.test_file)
    asked, counts = Questionnaire(examples, None), [asks_for_count(e.question) for e in examples]
    earned = {}
    for row in ROWS:
        runs = [read_predictions(answer(row, seed, args), examples) for seed in args.seeds]
        earned[row] = np.mean([asked.credits(answers) for answers in runs], axis=0)
    print("| | accuracy | against three views | counts |\n|---|---:|---:|---:|")
    for row, own in earned.items():
        change = asked.resampler.difference(own - earned["three views"])
        cells = asked.resampler.accuracy(own), "" if row == "three views" else f"{change:+.1f}"
        print("| {} | {} | {} | {:.1f} |".format(row, *cells, 100 * own[counts].mean()))


if __name__ == "__main__":
    main()
