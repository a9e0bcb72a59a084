"""Say how two models or prediction files differ, and whether that is more than noise."""

import argparse
import os
from pathlib import Path

from isvqa_hf.cli import models, options
from isvqa_hf.cli.report import add_auditing, gather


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
    add_auditing(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.auditing.comparison import compare
    from isvqa_hf.auditing.evidence import Questionnaire
    from isvqa_hf.auditing.gallery import comparison_cards
    from isvqa_hf.auditing.pages import as_json, check_page, write_comparison
    from isvqa_hf.metrics import AnswerPriors

    if args.output:
        check_page(args.output)
    examples, training = options.read_splits(args)
    first, second = (gather(name, examples, args) for name in (args.a, args.b))
    if first.name == second.name:
        first.name, second.name = _told_apart(args.a, args.b)
    # Both are measured against the same priors, or their LP scores would not compare.
    priors = AnswerPriors.from_examples(training) if training else first.priors or second.priors
    asked = Questionnaire(examples, priors, args.accuracy_rule)
    comparison = compare(asked, first, second, args.lp)
    if args.output:
        cards = comparison_cards(asked, first, second)
        write_comparison(args.output, comparison, cards, models.short_name(args.data[0]))
    if args.json:
        options.print_json(as_json(comparison))
        return

    print(f"A is {args.a} and B is {args.b}.")
    print(f"{len(examples):,} questions, {comparison.accuracy_rule} rule.")
    print(comparison.headline, *comparison.summary, sep="\n")
    if comparison.shows_lp and not priors:
        print("LP needs --train_file.")
    print(f"\n{'A':>8}{'B':>8}  {'B less A':27}{'measure':19}question or type")
    for name, row in comparison.shown.items():
        measure, paired = row.measure
        digits = ".3g" if measure == "error" else ".1f"
        gap = f"{paired.difference:+{digits}}{'' if paired.within_noise else ' *'}"
        both = f"{paired.a:8{digits}}{paired.b:8{digits}}"
        print(f"{both}  {gap:27}{measure:19}{options.printable(name)}")
    print(
        "* is clear of noise; about one row in twenty gets it by chance. Ranges are 95% intervals."
    )
    if args.output:
        print(f"The page is {args.output}")


def _told_apart(a: str, b: str) -> tuple[str, str]:
    """With as few of their folders as it takes, since the page is passed around."""
    first, second = (Path(os.path.abspath(name)).parts for name in (a, b))
    for count in range(1, max(len(first), len(second))):
        if first[-count:] != second[-count:]:
            return "/".join(first[-count:]), "/".join(second[-count:])
    return first[-1], f"{second[-1]} again"
