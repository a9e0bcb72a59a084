"""The default model beside a linear probe, on checklists about four trades' photos.

python benchmarks/trades.py --data_root DATA --output_dir D [--plot docs/trades.png] [FLAG ...]

DATA has a folder for each trade. Further flags go to `isvqa train`. Answers are kept in D, so a
repeated command only scores them.
"""

import argparse
import shutil
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isvqa_hf import Example, IsvqaPredictor
from isvqa_hf.api.training import run_training
from isvqa_hf.auditing import drawing
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.sources import read_examples
from isvqa_hf.kinds import TEXT
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.vision.extractors.named import Extractors
from isvqa_hf.vision.extractors.patches import SummaryExtractor
from isvqa_hf.vision.features import FeatureStores

# The folder, the table, and how many of its sets are used.
ROWS = {
    "leaves_25": ("coffee_leaves", "train_100.csv", 25),
    "leaves_50": ("coffee_leaves", "train_100.csv", 50),
    "leaves_100": ("coffee_leaves", "train_100.csv", 100),
    "leaves_500": ("coffee_leaves", "train.csv", 500),
    "glass": ("aircraft_glass", "train.csv", 110),
    "blood": ("blood_cells", "train_100.csv", 100),
    "food": ("food_pairs", "train.csv", 154),
}
RESAMPLES = 1000


def first_sets(table: Path, count: int) -> list[Example]:
    examples = read_examples(table)
    wanted = set(list(dict.fromkeys(example.images for example in examples))[:count])
    return [example for example in examples if example.images in wanted]


def is_amount(example: Example) -> bool:
    return (example.kind or TEXT).name == "amount"


def probe(training: list[Example], test: list[Example], store: str | None) -> list[str]:
    """Ridge regression on SigLIP 2's pooled output, with the best leave-one-out penalty."""
    stores = FeatureStores(Extractors({"summary": SummaryExtractor.create()}), store)
    keys = stores.provide(photo_places([*training, *test]))

    def features(examples: list[Example]) -> NDArray[Any]:
        photos = ([stores["summary"][keys[str(p)]].features[0] for p in e.images] for e in examples)
        return np.array([np.mean(own, 0, dtype=float) for own in photos])

    answers: dict[Example, str] = {}
    for question in dict.fromkeys(example.question for example in test):
        own, asked = ([e for e in part if e.question == question] for part in (training, test))
        labels, x = np.array([example.answers[0] for example in own]), features(own)
        names = np.unique(labels)
        y = (labels[:, None] if is_amount(asked[0]) else labels[:, None] == names).astype(float)
        x, new = ((values - x.mean(0)) / x.std(0) for values in (x, features(asked)))
        values, vectors = np.linalg.eigh(x @ x.T)
        rotated, best = vectors.T @ (y - y.mean(0)), (np.inf, y)
        for penalty in np.logspace(0, 5, 21):
            dual = vectors @ (rotated / (values + penalty)[:, None])
            kept = 1 - 1 / len(y) - vectors**2 @ (values / (values + penalty))
            error = ((penalty * dual / kept[:, None]) ** 2).sum()
            best = min(best, (error, dual), key=lambda pair: pair[0])
        found = new @ x.T @ best[1] + y.mean(0)
        said = found[:, 0].clip(0).round() if is_amount(asked[0]) else names[found.argmax(1)]
        answers |= dict(zip(asked, map(str, said), strict=True))
    return [answers[example] for example in test]


def trained(
    training: list[Example], test: list[Example], folder: Path, flags: list[str], keeps: bool
) -> dict[str, Any]:
    if not (kept := folder.with_suffix(".json")).exists():
        data, model, args = parse_arguments([*flags, "--output_dir", str(folder)])
        start = time.process_time()
        run_training(data, model, args, train_dataset=training)
        seconds, predictor = time.process_time() - start, IsvqaPredictor.from_pretrained(folder)
        found = {"seconds": seconds, "parts": getattr(predictor.model.config, "parts", [])}
        write_json(kept, found | {"predictions": predictor.predict(test, data.region_store)})
        if not keeps:
            shutil.rmtree(folder)
    return dict(read_json(kept))


def figures(runs: list[list[str]], test: list[Example]) -> dict[str, NDArray[Any]]:
    """Means over the runs: on the test as it is, and then on each resample of its groups."""
    _, groups = np.unique([str(e.group or e.images) for e in test], return_inverse=True)
    count = groups.max() + 1
    drawn = np.random.default_rng(0).multinomial(count, [1 / count] * count, RESAMPLES)
    weights = np.vstack([np.ones(count), drawn])[:, groups]
    rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for row, example in enumerate(test):
        rows[example.question][example.answers[0]].append(row)
    earned = np.array(
        [
            [
                abs(float(said) - float(e.answers[0])) if is_amount(e) else said == e.answers[0]
                for said, e in zip(answers, test, strict=True)
            ]
            for answers in runs
        ]
    ).mean(0)

    def mean(own: list[int]) -> NDArray[Any]:
        with np.errstate(invalid="ignore"):  # A resample may lack a rare answer.
            return np.asarray(weights[:, own] @ earned[own] / weights[:, own].sum(1))

    found, chosen, balanced = {}, [], []
    for question, by_answer in rows.items():
        if is_amount(test[(own := [row for rs in by_answer.values() for row in rs])[0]]):
            found[f"error: {question}"] = mean(own)
        else:
            chosen += own
            balanced.append(np.nanmean([mean(rs) for rs in by_answer.values()], 0))
    return {"accuracy": 100 * mean(chosen), "balanced": 100 * np.mean(balanced, 0)} | found


def shown(values: NDArray[Any]) -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    digits = 1 if abs(values[0]) >= 10 else 2
    return f"{values[0]:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def plot(curves: dict[str, dict[int, dict[str, NDArray[Any]]]], path: Path) -> None:
    from matplotlib.figure import Figure

    with drawing.house_style():
        figure = Figure(figsize=(8, 3), layout="constrained")
        for axes, name in zip(figure.subplots(1, 2), ("accuracy", "balanced"), strict=True):
            for (system, curve), color in zip(
                curves.items(), (drawing.BLUE, drawing.ORANGE), strict=True
            ):
                values = np.array([found[name] for found in curve.values()])
                axes.plot(list(curve), values[:, 0], "o-", color=color, label=system)
                bounds = np.percentile(values[:, 1:], [2.5, 97.5], axis=1)
                axes.fill_between(list(curve), *bounds, color=color, alpha=0.12, linewidth=0)
            axes.set(xscale="log", xlabel="labelled leaves")
            axes.set_ylabel("accuracy" if name == "accuracy" else "balanced accuracy")
            axes.set_xticks(list(curve), list(map(str, curve)))
            axes.minorticks_off()
        axes.legend()
        figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data_root", type=Path, required=True)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--scored_on", default="test.csv", help="validation.csv, to choose flags.")
    parser.add_argument("--region_store")
    parser.add_argument("--plot", type=Path)
    args, flags = parser.parse_known_args()
    flags += ["--region_store", args.region_store] if args.region_store else []

    curves: dict[str, dict[int, Any]] = {"default": {}, "probe": {}}
    for name in args.rows:
        folder, table, sets = ROWS[name]
        training = first_sets(args.data_root / folder / table, sets)
        test = Checklist.of(training).applied_to(
            read_examples(args.data_root / folder / args.scored_on)
        )
        runs = [
            trained(
                training,
                test,
                args.output_dir / f"{name}_{seed}",
                [*flags, f"--seed={seed}"],
                not seed,
            )
            for seed in args.seeds
        ]
        answers = [[own["answer"] for own in run["predictions"]] for run in runs]
        ours, theirs = (
            figures(answers, test),
            figures([probe(training, test, args.region_store)], test),
        )
        for measure, values in ours.items():
            each = ", ".join(f"{figures([own], test)[measure][0]:.2f}" for own in answers)
            cells = shown(theirs[measure]), shown(values), shown(values - theirs[measure]), each
            print("|", " | ".join([name, measure, *cells]), "|")
        held = [
            own["interval"][0] <= float(example.answers[0]) <= own["interval"][1]
            for run in runs
            for own, example in zip(run["predictions"], test, strict=True)
            if "interval" in own
        ]
        coverage = f"; {np.mean(held):.1%} of intervals hold" if held else ""
        print(f"{name}: {[(round(r['seconds']), *r['parts']) for r in runs]}{coverage}", flush=True)
        if folder == "coffee_leaves":
            curves["default"][sets], curves["probe"][sets] = ours, theirs
    if args.plot:
        plot(curves, args.plot)


if __name__ == "__main__":
    main()
