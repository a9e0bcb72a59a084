"""Score any system's predictions."""

import argparse
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from isvqa_hf.cli import options

_TYPES_SHOWN = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--predictions", required=True, type=Path, help="A file of any system's answers."
    )
    options.add_data(parser)
    options.add_prediction_columns(parser)
    parser.add_argument(
        "--train_file",
        nargs="+",
        metavar="FILE",
        help="The training data, which adds LP and the guessing baseline (default: none).",
    )
    options.add_accuracy_rule(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.metrics import AnswerPriors, score
    from isvqa_hf.metrics.scoring import Summary

    examples, training = options.read_splits(args)
    answers, _ = options.read_predictions(args, args.predictions, examples)
    priors = AnswerPriors.from_examples(training) if training else None
    scores = score(answers, examples, priors, args.accuracy_rule)
    if args.json:
        options.print_json(asdict(scores))
        return
    print(Summary(scores))
    for kind, row in scores.per_kind.items():
        print(f"  {row.accuracy:6.2f}  accuracy on the {row.count:,} {kind}")
    if scores.lp_ignored:
        print(f"LP leaves out {scores.lp_ignored:.1f}% of the answers: new to their question type.")
    print("\naccuracy      LP  questions  type")
    for name, row in islice(scores.per_type.items(), _TYPES_SHOWN):
        lp_score = "-" if row.lp_score is None else f"{row.lp_score:.2f}"
        print(f"{row.accuracy:8.2f}  {lp_score:>6}  {row.count:9,}  {name}")
    if len(scores.per_type) > _TYPES_SHOWN:
        print(f"--json has all {len(scores.per_type)} types.")
