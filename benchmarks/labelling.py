"""Which image sets to label first: a table's true answers play the person who labels.

python benchmarks/labelling.py --train_file train.csv --test_file test.csv --output_dir runs/order

Every order starts from the untuned model's answers, as `isvqa label` would. Finished parts are
kept, so a repeated command goes on.
"""

import argparse
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import numpy as np

from isvqa_hf import Example, IsvqaPredictor, finetune
from isvqa_hf.auditing import drawing
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.predictions import Prediction
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.writer import write_json_lines
from isvqa_hf.metrics.wording import shown_types
from isvqa_hf.modeling.backbones.blip.weights import DEFAULT_WEIGHTS
from isvqa_hf.utils.files import read_json, write_json

_KEPT_FOR_TEST = 0.2


def doubt(pool: list[Example], found: list[Prediction]) -> list[float]:
    return [1 - (own["score"] or 0) for own in found]


def rarity(pool: list[Example], found: list[Prediction]) -> list[float]:
    """How unusual the model's answer is for its type of question."""
    pairs = [(kind, own["answer"]) for kind, own in zip(shown_types(pool), found, strict=True)]
    counts, totals = Counter(pairs), Counter(kind for kind, _ in pairs)
    return [-np.log(counts[pair] / totals[pair[0]]) for pair in pairs]


# Each gives a question's worth, and the sets with the highest mean come first.
ORDERS: dict[str, Callable[[list[Example], list[Prediction]], list[float]]] = {
    "random": lambda pool, found: [0.0] * len(pool),
    "least sure first": doubt,
    "unusual answers first": rarity,
}


def labelled(pool: list[Example], worth: list[float], labels: int, seed: int) -> list[Example]:
    """Whole sets, until there are so many labels. A random fifth is left out, as for a test."""
    rows = defaultdict(list)
    for row, example in enumerate(pool):
        rows[example.images].append(row)
    sets = random.Random(seed).sample(list(rows.values()), round(len(rows) * (1 - _KEPT_FOR_TEST)))
    sets.sort(key=lambda own: -fmean(worth[row] for row in own))
    return [pool[row] for own in sets for row in own][:labels]


def plot(curves: dict[str, np.ndarray], labels: list[int], path: Path) -> None:
    with drawing.house_style():
        figure, axes = drawing.new_figure(3)
        colors = (drawing.GREY, drawing.BLUE, drawing.ORANGE)
        for (name, runs), color in zip(curves.items(), colors, strict=False):
            axes.plot(labels, runs.mean(1), color=color, marker="o", label=name)
            axes.fill_between(labels, runs.min(1), runs.max(1), color=color, alpha=0.2, lw=0)
        axes.set(xscale="log", xlabel="labels given", ylabel="test accuracy (%)")
        axes.set_xticks(labels, [f"{count:,}" for count in labels])
        axes.minorticks_off()
        axes.legend(title="mean and range of the seeds")
        figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train_file", required=True)
    parser.add_argument("--test_file", required=True)
    parser.add_argument("--output_dir", required=True, type=Path)
    parser.add_argument("--labels", nargs="+", type=int, default=[60, 200, 600])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--orders", nargs="+", choices=ORDERS, default=list(ORDERS))
    args = parser.parse_args()
    pool, asked = read_examples(args.train_file), Questionnaire(read_examples(args.test_file), None)
    if not (suggestions := args.output_dir / "untuned.json").exists():
        write_json(suggestions, IsvqaPredictor.from_pretrained(DEFAULT_WEIGHTS).predict(pool))

    def credits(order: str, labels: int, seed: int) -> np.ndarray:
        folder = args.output_dir / f"{order.split()[0]}_{labels}_{seed}"
        if not (folder / "answers.json").exists():
            worth, model = ORDERS[order](pool, read_json(suggestions)), folder / "model"
            shutil.rmtree(model, ignore_errors=True)
            write_json_lines(table := folder / "labels.jsonl", labelled(pool, worth, labels, seed))
            finetune(
                train_file=table,
                output_dir=model,
                validation_fraction=0,
                save_strategy="no",
                seed=seed,
            )
            predictor = IsvqaPredictor.from_pretrained(model)
            write_json(folder / "answers.json", predictor.predict(asked.examples))
            shutil.rmtree(model)
        return asked.credits([found["answer"] for found in read_json(folder / "answers.json")])

    # [labels, seeds, questions] for each order
    earned = {
        order: np.array([[credits(order, n, seed) for seed in args.seeds] for n in args.labels])
        for order in dict.fromkeys(["random", *args.orders])
    }
    print("| order | labels | accuracy (each seed) | against random |\n|---|---:|---:|---:|")
    for order, runs in earned.items():
        for labels, own, base in zip(args.labels, runs, earned["random"], strict=True):
            seeds = ", ".join(f"{100 * run.mean():.1f}" for run in own)
            gain = (
                ""
                if order == "random"
                else f"{asked.resampler.difference((own - base).mean(0)):+.1f}"
            )
            print(f"| {order} | {labels:,} | {100 * own.mean():.1f} ({seeds}) | {gain} |")
    curves = {order: 100 * runs.mean(2) for order, runs in earned.items()}
    plot(curves, args.labels, args.output_dir / "labelling.orders.png")


if __name__ == "__main__":
    main()
