"""The main job as a user runs it, from an empty region store, scored on a test table.

python benchmarks/accuracy.py --train_file T --test_file F --output_dir D [training flags]
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from intervals import accuracy_with_interval

from isvqa_hf.data.annotations import read_examples
from isvqa_hf.data.predictions import read_predictions
from isvqa_hf.metrics import AnswerPriors, score
from isvqa_hf.metrics.summary import Summary

RECIPE = Path(__file__).parent.parent / "recipes" / "finetune.py"


def run(module: str, *words: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, words)], check=True, stdout=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for flag in ("--train_file", "--test_file", "--output_dir"):
        parser.add_argument(flag, type=Path, required=True)
    args, training_flags = parser.parse_known_args()
    model = args.output_dir

    with tempfile.TemporaryDirectory() as store:
        flags = ["--train_file", args.train_file, "--output_dir", model, "--region_store", store]
        start = time.perf_counter()
        run("accelerate.commands.launch", RECIPE, *flags, *training_flags)
        minutes = (time.perf_counter() - start) / 60
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    gigabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e9

    examples = read_examples(args.test_file)
    answers = {}
    for name, flags in {"test": [], "test_swapped": ["--swap_images"]}.items():
        output = model / f"{name}.json"
        run("isvqa_hf", "predict", model, "--data", args.test_file, "--output", output, *flags)
        answers[name] = read_predictions(output, examples)

    scores = score(
        answers["test"], examples, AnswerPriors.from_examples(read_examples(args.train_file))
    )
    backbone = json.loads((model / "config.json").read_text())["backbone"]
    print(f"{Summary(scores).heading}\n")
    print("| backbone | accuracy | photos swapped | guessing by type | LP | minutes | peak GB |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    accuracies = " | ".join(accuracy_with_interval(found, examples) for found in answers.values())
    print(
        f"| {backbone} | {accuracies} | {scores.guessing_accuracy:.1f} | {scores.lp_score:.1f} "
        f"| {minutes:.1f} | {gigabytes:.1f} |"
    )


if __name__ == "__main__":
    main()
