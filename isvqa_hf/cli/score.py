"""Score any system's predictions."""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from isvqa_hf.cli import options

if TYPE_CHECKING:
    from isvqa_hf.data.predictions import Prediction
    from isvqa_hf.records import Example

_TYPES_SHOWN = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--predictions", required=True, type=Path, help="A file of any system's answers."
    )
    add_scoring(
        parser, "The training data, which adds LP and the guessing baseline (default: none)."
    )
    options.add_json(parser)


def add_scoring(parser: argparse.ArgumentParser, training_help: str) -> None:
    """What `report` and `compare` take too."""
    options.add_data(parser)
    parser.add_argument(
        "--prediction_columns",
        nargs="+",
        metavar="OURS=YOURS",
        help="The predictions file's names for our columns, as in answer=response "
        "(default: the usual names).",
    )
    parser.add_argument("--train_file", nargs="+", metavar="FILE", help=training_help)
    parser.add_argument(
        "--lp", action="store_true", help="Show the LP score for a checklist too (default: off)."
    )
    options.add_accuracy_rule(parser)


def read_predictions(
    args: argparse.Namespace, file: str | Path, examples: "list[Example]"
) -> "list[Prediction]":
    from isvqa_hf.data.predictions import read_prediction_file
    from isvqa_hf.data.sources import column_cells

    reading = options.reading(args)
    return read_prediction_file(
        Path(file),
        examples,
        args.prediction_columns,
        data_names=reading.renamed,
        data_column=lambda name: column_cells(args.data, reading, name),
    )


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.auditing.evidence import independent_groups
    from isvqa_hf.metrics import AnswerPriors, score
    from isvqa_hf.metrics.scoring import Summary, question_table

    examples, training = options.read_splits(args)
    found = read_predictions(args, args.predictions, examples)
    priors = AnswerPriors.from_examples(training) if training else None
    scores = score(found, examples, priors, args.accuracy_rule, independent_groups(examples, {}))
    if args.json:
        options.print_json(asdict(scores))
        return
    print(Summary(scores, shows_lp=args.lp))
    if scores.is_checklist and not args.lp:
        return
    for kind, row in scores.per_kind.items():
        print(f"  {row.accuracy:6.2f}  accuracy on the {row.count:,} {kind}")
    if scores.lp_ignored:
        print(f"LP leaves out {scores.lp_ignored:.1f}% of the answers: new to their question type.")
    if types := [own for own in scores.per_question.values() if own.is_type]:
        print(*question_table(types[:_TYPES_SHOWN], "type"), sep="\n")
    if len(types) > _TYPES_SHOWN:
        print(f"--json has all {len(types)} types.")
    if lp_scores := {
        n: row.lp_score for n, row in scores.per_type.items() if row.lp_score is not None
    }:
        print("\n      LP  type")
        for name, lp_score in list(lp_scores.items())[:_TYPES_SHOWN]:
            print(f"{lp_score:8.2f}  {options.printable(name)}")
