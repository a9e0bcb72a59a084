"""What `report` and `compare` share: a system is a model, or a file of its predictions."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from isvqa_hf.cli import options

if TYPE_CHECKING:
    from isvqa_hf.analysis.evidence import Evidence
    from isvqa_hf.records import Example


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument(
        "--train_file", nargs="+", metavar="FILE", help="for LP and guessing; else the model's own"
    )
    options.add_accuracy_rule(parser)
    parser.add_argument("--region_store", help="where regions are kept; else the cache")
    options.add_hardware(parser)
    options.add_json(parser)


def read_splits(args: argparse.Namespace) -> "tuple[list[Example], list[Example]]":
    """The questions, and the training questions if they were given."""
    from isvqa_hf.data.checks import require_answers
    from isvqa_hf.metrics.accuracy import resolve_rule

    resolve_rule(args.accuracy_rule, 1)  # A misspelt one need not wait for the model.
    examples = options.read_data(args, args.data)
    training = options.read_data(args, args.train_file, "train") if args.train_file else []
    for split in (examples, training):
        require_answers(split)
    return examples, training


def is_predictions_file(name: str) -> bool:
    return os.path.isfile(name) or name.lower().endswith((".json", ".csv", ".gz"))


def short_name(name: str) -> str:
    """A page is passed around, so it shows no folders."""
    return (
        os.path.basename(os.path.abspath(name)) if os.path.exists(name.partition(":")[0]) else name
    )


def gather(
    name: str, examples: "list[Example]", args: argparse.Namespace, fully: bool = False
) -> "Evidence":
    if is_predictions_file(name):
        from isvqa_hf.analysis.evidence import Evidence
        from isvqa_hf.data.predictions import read_with_confidence

        return Evidence(short_name(name), *read_with_confidence(Path(name), examples))

    predictor = options.load_any_predictor(args, name)

    from isvqa_hf.probing import Probe

    probe = Probe(predictor, args.region_store)
    if fully:
        return probe.fully(short_name(name), examples)
    return probe.plainly(short_name(name), examples)
