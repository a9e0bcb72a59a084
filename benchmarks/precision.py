"""Accuracy when a model is trained at one precision and answers at another.

python benchmarks/precision.py --data daquar/train.csv --questions 1000

The table's last photos give the validation questions, and its first ones the training questions.
Each precision has a store of its own, so every tower really runs at it. Where the processor
lacks bf16, its products are emulated: rounded as in bf16, and summed in fp32 as the hardware does.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from isvqa_hf import Example, IsvqaPredictor, IsvqaTrainer, IsvqaTrainingArguments
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.dataset import to_dataset
from isvqa_hf.data.sources import read_examples
from isvqa_hf.utils import hardware, kernels


def whole_sets(sets: Iterable[list[Example]], questions: int) -> list[Example]:
    found: list[Example] = []
    for own in sets:
        found += own if len(found) < questions else []
    return found


def emulate_bf16() -> None:
    """torch's own emulation gives the same roundings, and takes eight times as long."""
    packed = kernels.linear_kernel

    def rounded(tensor: Any) -> Any:
        return None if tensor is None else tensor.detach().bfloat16().float()

    def kernel(weight: Tensor, precision: str) -> Any:
        if precision != "bf16":
            return packed(weight, precision)
        weight = rounded(weight)

        @torch.autocast("cpu", enabled=False)
        def product(input: Tensor, bias: Tensor | None) -> Tensor:
            return functional.linear(rounded(input), weight, rounded(bias)).bfloat16()

        return product

    for name, value in {
        "linear_kernel": kernel,
        "_packing_is_faster": lambda precision: precision == "bf16",
    }.items():
        mock.patch.object(kernels, name, value).start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--questions", type=int, default=1000)
    parser.add_argument("--train_questions", type=int, default=250)
    parser.add_argument("--backbone", default="blip")
    parser.add_argument("--train_in", nargs="+", default=["fp32", "bf16"])
    parser.add_argument("--answer_in", nargs="+", default=["fp32", "bf16", "int8"])
    args = parser.parse_args()
    if hardware.choose_precision("auto", hardware.best_device()) != "bf16":
        emulate_bf16()
    sets = defaultdict(list)
    for example in read_examples(args.data):
        sets[example.images].append(example)
    training = whole_sets(sets.values(), args.train_questions)
    validation = whole_sets(reversed(sets.values()), args.questions)
    if {e.images for e in training} & {e.images for e in validation}:
        raise SystemExit(f"{args.data} has too few questions.")

    asked, first = Questionnaire(validation, None), None
    print(f"{len(training):,} training and {len(validation):,} validation questions\n")
    print("| trained in | answers in | accuracy | difference | answers changed |")
    print("|---|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        for trained_in in args.train_in:
            folder = Path(name, f"model_{trained_in}")
            with redirect_stdout(sys.stderr):
                trainer = IsvqaTrainer(
                    args=IsvqaTrainingArguments(
                        str(folder),
                        precision=trained_in,
                        save_strategy="no",
                        untuned_fallback=False,
                    ),
                    train_dataset=to_dataset(training),
                    backbone=args.backbone,
                    validation_fraction=0,
                    region_store=str(Path(name, trained_in)),
                )
                trainer.train()
                trainer.save_model()
            for precision in args.answer_in:
                predictor = IsvqaPredictor.from_pretrained(folder, precision=precision)
                said = [p["answer"] for p in predictor.predict(validation, Path(name, precision))]
                first = first or said
                earned = asked.credits(said)
                change = asked.resampler.difference(earned - asked.credits(first))
                changed = np.mean([own != other for own, other in zip(said, first, strict=True)])
                cells = f"{100 * earned.mean():.1f} | {change:+.1f} | {changed:.1%}"
                print(f"| {trained_in} | {precision} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
