"""Test accuracy against the number of labels, for the default model and the small LXMERT.

python benchmarks/labels.py --train_file T --few_file S --test_file F --output_dir D [--plot P.png]

A model folder that is finished is only scored, and its answers are kept beside it.
"""

import argparse
import random
import time
from pathlib import Path

import numpy as np

from isvqa_hf import Example, IsvqaPredictor, finetune
from isvqa_hf.auditing import drawing
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.writer import write_json_lines
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.modeling.backbones.blip import BlipBackbone
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.utils.model_folder import CARD_FILE

SOME = 1000
SYSTEMS = {"default": drawing.BLUE, "lxmert": drawing.ORANGE, "guessing": drawing.GREY}


def whole_sets(examples: list[Example], count: int) -> list[Example]:
    """All the questions about sets drawn at random, until there are `count`."""
    sets = list(dict.fromkeys(example.images for example in examples))
    chosen: list[Example] = []
    for images in random.Random(0).sample(sets, len(sets)):
        if len(chosen) < count:
            chosen += [example for example in examples if example.images == images]
    return chosen


class Scorer:
    def __init__(self, test: list[Example], folder: Path) -> None:
        self.test, self.folder, self.asked = test, folder, Questionnaire(test, None)

    def trained(self, system: str, table: Path, size: str, seed: int) -> list[str]:
        model = self.folder / f"{system}_{size}_{seed}"
        if not (model / CARD_FILE).exists() and not model.with_suffix(".json").exists():
            start, backbone = time.process_time(), None if system == "default" else system
            finetune(train_file=table, output_dir=model, seed=seed, backbone=backbone)
            print(f"{model.name}: {(time.process_time() - start) / 60:.1f} processor minutes")
        return self.answers(str(model), model.with_suffix(".json"))

    def answers(self, model: str, kept: Path) -> list[str]:
        if not kept.exists():
            write_json(kept, IsvqaPredictor.from_pretrained(model).predict(self.test))
        return [prediction["answer"] for prediction in read_json(kept)]

    def accuracy(self, runs: list[list[str]]) -> tuple[Estimate, str]:
        """The mean over the runs, and a table's cell that also shows each run."""
        earned = np.array([self.asked.credits(answers) for answers in runs])
        mean = self.asked.resampler.accuracy(earned.mean(0))
        each = ", ".join(f"{100 * run.mean():.1f}" for run in earned)
        return mean, f"{mean}; seeds {each}" if len(runs) > 1 else f"{mean}"


def plot(path: Path, results: dict[str, dict[int, Estimate]]) -> None:
    sizes = list(results["default"])
    with drawing.house_style():
        figure, axes = drawing.new_figure(3)
        for system, row in results.items():
            places, estimates = [sizes.index(size) for size in row], list(row.values())
            values, whiskers = (
                [estimate.value for estimate in estimates],
                drawing.whiskers(estimates),
            )
            axes.errorbar(places, values, whiskers, color=SYSTEMS[system], marker="o", label=system)
        axes.set_xticks(range(len(sizes)), [f"{size:,}" for size in sizes])
        axes.set(xlabel="labelled questions", ylabel="test accuracy (%)", ylim=(0, None))
        axes.legend()
        figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--train_file", "--few_file", "--test_file", "--output_dir"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--sizes", nargs="+", default=["none", "few", "some", "all"])
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    tables = {"few": args.few_file, "some": args.output_dir / "some.jsonl", "all": args.train_file}
    write_json_lines(tables["some"], whole_sets(read_examples(args.train_file), SOME))
    scorer = Scorer(read_examples(args.test_file), args.output_dir)

    results: dict[str, dict[int, Estimate]] = {system: {} for system in args.systems}
    for size in args.sizes:
        training = read_examples(tables[size]) if size in tables else []
        for system in args.systems if training else {"default"} & {*args.systems}:
            if not training:
                untuned = str(BlipBackbone.default_weights)
                runs = [scorer.answers(untuned, args.output_dir / "untuned.json")]
            elif system == "guessing":
                runs = [AnswerPriors.from_examples(training).guess(scorer.test)]
            else:
                seeds = (0, 1, 2) if (size, system) == ("few", "default") else (42,)
                runs = [scorer.trained(system, tables[size], size, seed) for seed in seeds]
            results[system][len(training)], cell = scorer.accuracy(runs)
            print(f"| {len(training):,} | {system} | {cell} |", flush=True)
    if args.plot:
        plot(args.plot, results)


if __name__ == "__main__":
    main()
