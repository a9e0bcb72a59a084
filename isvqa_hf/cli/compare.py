"""Say how two models or prediction files differ, and whether that is more than noise."""

import argparse
from itertools import islice
from pathlib import Path

from isvqa_hf.cli import models, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in "ab":
        parser.add_argument(
            name, metavar=name.upper(), help="A model, or a file of its predictions."
        )
    parser.add_argument(
        "--output",
        type=Path,
        help="An .html page to write, with the two side by side (default: none).",
    )
    models.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.auditing.comparison import compare
    from isvqa_hf.auditing.evidence import TYPES_SHOWN, Questionnaire
    from isvqa_hf.auditing.gallery import comparison_cards
    from isvqa_hf.auditing.pages import as_json, check_page, write_comparison
    from isvqa_hf.metrics import AnswerPriors

    if args.output:
        check_page(args.output)
    examples, training = options.read_splits(args)
    first, second = (models.gather(name, examples, args) for name in (args.a, args.b))
    # Both are measured against the same priors, or their LP scores would not compare.
    priors = AnswerPriors.from_examples(training) if training else first.priors or second.priors
    asked = Questionnaire(examples, priors, args.accuracy_rule)
    comparison = compare(asked, first, second)
    if args.output:
        cards = comparison_cards(asked, first, second)
        write_comparison(args.output, comparison, cards, models.short_name(args.data[0]))
    if args.json:
        options.print_json(as_json(comparison))
        return

    print(f"A is {args.a} and B is {args.b}.")
    print(f"{len(examples):,} questions, {comparison.accuracy_rule} rule.")
    print(*comparison.summary, *([] if priors else ["LP needs --train_file."]), sep="\n")
    print(f"\n{'accuracy, B less A':29}{'LP, B less A':29}type")
    for name, row in islice(comparison.per_type.items(), TYPES_SHOWN):
        cells = (
            f"{p.difference:+6.1f}{' ' if p.within_noise else ' *'}" if p else ""
            for p in row.values()
        )
        print("{:29}{:29}{}".format(*cells, name))
    print(
        "* is clear of noise; about one type in twenty gets it by chance. Ranges are 95% intervals."
    )
    if args.output:
        print(f"The page is {args.output}")
