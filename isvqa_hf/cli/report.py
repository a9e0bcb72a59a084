"""Show whether a model uses the images or guesses from the words, as one HTML page."""

import argparse
from pathlib import Path

from isvqa_hf.cli import models, options
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", help=f"{models.MODEL_HELP}, unless predictions are given."
    )
    parser.add_argument(
        "--predictions", help="A file of any system's answers, in place of a model (default: none)."
    )
    parser.add_argument(
        "--probe_predictions",
        help="A file of its answers to the table of `isvqa probes`, in place of a model "
        "(default: none).",
    )
    options.add_probe_questions(parser)
    for kind, hint in (("swapped", "with another set's images"), ("zeroed", "with blank images")):
        parser.add_argument(
            f"--{kind}_predictions",
            type=Path,
            help=f"A file of its answers {hint} (default: none).",
        )
    parser.add_argument(
        "--question_only",
        help="A model that sees no image, or its predictions, as a baseline (default: none).",
    )
    parser.add_argument("--output", required=True, type=Path, help="The .html file to write.")
    models.add_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.auditing.conclusions import conclusions_of
    from isvqa_hf.auditing.evidence import Questionnaire
    from isvqa_hf.auditing.findings import analyze
    from isvqa_hf.auditing.gallery import report_cards
    from isvqa_hf.auditing.pages import as_json, check_page, companions, write_report
    from isvqa_hf.auditing.verdict import BASELINE_NAMES
    from isvqa_hf.data.image_sets import SeenPhotos, keys_at_hand, photo_marks
    from isvqa_hf.metrics import AnswerPriors

    if sum(map(bool, (args.model, args.predictions, args.probe_predictions))) != 1:
        raise IsvqaError("Name a model folder, or else give --predictions FILE.")
    check_page(args.output)
    examples, training = options.read_splits(args)
    given = {
        kind: options.read_predictions(args, path, examples)[0]
        for kind in ("swapped", "zeroed")
        if (path := getattr(args, f"{kind}_predictions"))
    }
    blind = (
        models.gather(args.question_only, examples, args).answers if args.question_only else None
    )
    if args.probe_predictions:
        evidence = models.gather_probes(args.probe_predictions, examples, args)
    else:
        evidence = models.gather(args.model or args.predictions, examples, args, fully=True)
    vars(evidence).update(given)
    if training and evidence.seen is None:
        evidence.photo_keys = keys_at_hand(examples + training)
        evidence.seen = SeenPhotos(photo_marks(training, evidence.photo_keys))

    priors = AnswerPriors.from_examples(training) if training else evidence.priors
    asked = Questionnaire(examples, priors, args.accuracy_rule)
    findings = analyze(asked, evidence, blind)
    write_report(
        args.output, findings, report_cards(asked, evidence), models.short_name(args.data[0])
    )
    if args.json:
        options.print_json(as_json(findings))
        return
    print(f"{findings.verdict.headline} {findings.verdict.reason}", *findings.warnings, sep="\n")
    print(f"  {findings.accuracy:5.1f}  accuracy")
    for name, estimate in findings.baselines.items():
        print(f"  {estimate:5.1f}  {BASELINE_NAMES[name]}")
    for conclusion in conclusions_of(findings):
        print(options.printable(conclusion.text))
    print(
        "The report is {}, with its figures in {} and plots in {}".format(
            args.output, *companions(args.output)
        )
    )
