"""The main job as a user runs it, scored on a test table. A finished model is only scored.

python benchmarks/accuracy.py --train_file T --test_file F --output_dir D [--recipe R] [flags]
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from intervals import accuracy_with_interval

from isvqa_hf import Example, IsvqaPredictor
from isvqa_hf.data.predictions import read_predictions
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics import AnswerPriors, score
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.utils.model_folder import CARD_FILE

SCRIPT = Path(__file__).parent.parent / "recipes" / "finetune.py"
TIMED_SETS = 9


def run(module: str, *words: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, words)], check=True, stdout=sys.stderr)


def latencies(model: Path, examples: Sequence[Example]) -> list[float]:
    """Median milliseconds for a question about new photos, and for a further one about them."""
    predictor, rounds = IsvqaPredictor.from_pretrained(model), []
    for example in list({e.images: e for e in examples}.values())[:TIMED_SETS]:
        marks = [time.perf_counter()]
        for _ in range(2):
            predictor(example.question, example.images)
            marks.append(time.perf_counter())
        rounds.append((marks[1] - marks[0], marks[2] - marks[1]))
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for flag in ("--train_file", "--test_file", "--output_dir"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--recipe", nargs=1, default=[])
    args, training_flags = parser.parse_known_args()
    model = args.output_dir

    if not (model / CARD_FILE).exists():
        start, files = time.perf_counter(), ["--train_file", args.train_file, "--output_dir", model]
        run("accelerate.commands.launch", SCRIPT, *args.recipe, *files, *training_flags)
        print(f"Training took {(time.perf_counter() - start) / 60:.1f} minutes.")

    examples = read_examples(args.test_file)
    answers = []
    for name, flags in {"test": [], "test_swapped": ["--swap_images"]}.items():
        if not (output := model / f"{name}.json").exists():
            run("isvqa_hf", "predict", model, "--data", args.test_file, "--output", output, *flags)
        answers.append(read_predictions(output, examples))

    scores = score(answers[0], examples, AnswerPriors.from_examples(read_examples(args.train_file)))
    cells = [
        *(accuracy_with_interval(found, examples) for found in answers),
        *(f"{figure:.1f}" for figure in (scores.guessing_accuracy, scores.lp_score)),
        *(f"{milliseconds:,.0f}" for milliseconds in latencies(model, examples)),
    ]
    print(f"{Summary(scores).heading}\n")
    print("| accuracy | photos swapped | guessing | LP | first answer, ms | further, ms |")
    print(f"|{'---:|' * len(cells)}\n| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
