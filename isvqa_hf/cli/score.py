"""Score any system's predictions."""

import argparse
from dataclasses import asdict
from itertools import islice
from pathlib import Path

from isvqa_hf.cli import options

_TYPES_SHOWN = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--predictions", required=True, type=Path, help="a .json or .csv file")
    options.add_data(parser)
    parser.add_argument(
        "--train_file", nargs="+", metavar="FILE", help="adds LP and the guessing baseline"
    )
    parser.add_argument(
        "--accuracy_rule", default="auto", help="auto (default), exact, isvqa, simple or official"
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.data.checks import require_answers
    from isvqa_hf.data.predictions import read_predictions
    from isvqa_hf.metrics import AnswerPriors, score
    from isvqa_hf.metrics.summary import Summary

    examples = options.read_data(args, args.data)
    require_answers(examples)
    answers = read_predictions(args.predictions, examples)
    priors = None
    if args.train_file:
        training = options.read_data(args, args.train_file, "train")
        require_answers(training)
        priors = AnswerPriors.from_examples(training)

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
