"""Whether the demo's model really joins views, on the synthetic scenes.

python benchmarks/scenes.py --output_dir D [--seed N]
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

from intervals import accuracy_with_interval

from isvqa_hf import AnswerPriors, Example, IsvqaPredictor
from isvqa_hf.api.demo import needing_two_views, run_demo
from isvqa_hf.auditing.running import Probe
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.splits import swap_image_sets


def first_view_only(example: Example) -> Example:
    return replace(example, images=(example.images[0], *[None] * (len(example.images) - 1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    start = time.perf_counter()
    run_demo(args.output_dir, args.seed)
    print(f"The demo took {(time.perf_counter() - start) / 60:.1f} minutes.\n")

    probe = Probe(IsvqaPredictor.from_pretrained(args.output_dir))
    train, test = (args.output_dir / "scenes" / f"{split}.csv" for split in ("train", "test"))
    print("| synthetic questions | count | accuracy | guessing | images swapped | one view |")
    print("|---|---:|---:|---:|---:|---:|")
    parts = {
        "all": (read_examples(train), read_examples(test)),
        "that need two views": (needing_two_views(train), needing_two_views(test)),
    }
    for name, (training, examples) in parts.items():
        # The guesser learns from questions of the same kind, which makes it harder to beat.
        guesses = AnswerPriors.from_examples(training).guess(examples)
        columns = [
            probe.answers(examples),
            guesses,
            probe.answers(swap_image_sets(examples)),
            probe.answers([first_view_only(example) for example in examples]),
        ]
        figures = " | ".join(accuracy_with_interval(found, examples) for found in columns)
        print(f"| {name} | {len(examples):,} | {figures} |")


if __name__ == "__main__":
    main()
