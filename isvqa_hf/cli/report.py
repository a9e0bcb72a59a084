"""Show whether a model uses the photos or guesses from the words, as one HTML page."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from isvqa_hf.cli import models, options
from isvqa_hf.cli.score import add_scoring, read_predictions
from isvqa_hf.errors import IsvqaError

if TYPE_CHECKING:
    from isvqa_hf.auditing.evidence import Evidence
    from isvqa_hf.records import Example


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
    for kind, hint in (("swapped", "with another set's photos"), ("zeroed", "with blank photos")):
        parser.add_argument(
            f"--{kind}_predictions",
            type=Path,
            help=f"A file of its answers {hint} (default: none).",
        )
    parser.add_argument(
        "--question_only",
        help="A model that sees no photo, or its predictions, as a baseline (default: none).",
    )
    parser.add_argument("--output", required=True, type=Path, help="The .html file to write.")
    add_auditing(parser)


def add_auditing(parser: argparse.ArgumentParser) -> None:
    """What `compare` takes too."""
    add_scoring(
        parser,
        "The training data, for LP and guessing (default: what the model folder keeps of it).",
    )
    options.add_region_store(parser)
    models.add_running(parser)
    options.add_json(parser)


def gather(
    name: str, examples: "list[Example]", args: argparse.Namespace, fully: bool = False
) -> "Evidence":
    """A model's answers, with the probes if `fully`, or those of a file."""
    if options.is_predictions_file(name):
        from isvqa_hf.auditing.evidence import Evidence

        return Evidence(models.short_name(name), read_predictions(args, name, examples))

    predictor = models.load_predictor(args, name, is_only_one=fully)

    from isvqa_hf.auditing.running import Probe

    probe = Probe(predictor, args.region_store)
    if fully:
        return probe.fully(models.short_name(name), examples, args.probe_questions)
    return probe.plainly(models.short_name(name), examples)


def _gather_probes(file: str, examples: "list[Example]", args: argparse.Namespace) -> "Evidence":
    """From the answers to the table of `isvqa probes`, which is planned again here."""
    from isvqa_hf.auditing import probes
    from isvqa_hf.auditing.evidence import Evidence

    plan = probes.exported_probes(examples, args.probe_questions)
    found = read_predictions(args, file, probes.questions_of(plan))
    evidence = Evidence(models.short_name(file), found[: len(examples)])
    probes.add_to(evidence, probes.answered(plan, (own["answer"] for own in found)))
    return evidence


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.auditing.conclusions import conclusions_of
    from isvqa_hf.auditing.evidence import Questionnaire
    from isvqa_hf.auditing.findings import analyze
    from isvqa_hf.auditing.gallery import report_cards
    from isvqa_hf.auditing.pages import as_json, check_page, companions, write_report
    from isvqa_hf.auditing.verdict import BASELINE_NAMES

    if sum(map(bool, (args.model, args.predictions, args.probe_predictions))) != 1:
        raise IsvqaError("Name a model folder, or else give --predictions FILE.")
    check_page(args.output)
    examples, training = options.read_splits(args)
    given = {
        kind: [own["answer"] for own in read_predictions(args, path, examples)]
        for kind in ("swapped", "zeroed")
        if (path := getattr(args, f"{kind}_predictions"))
    }
    blind = gather(args.question_only, examples, args).answers if args.question_only else None
    if args.probe_predictions:
        evidence = _gather_probes(args.probe_predictions, examples, args)
    else:
        evidence = gather(args.model or args.predictions, examples, args, fully=True)
    vars(evidence).update(given)
    if training:
        evidence.learn_from(training, examples)

    asked = Questionnaire(examples, evidence.priors, args.accuracy_rule)
    findings = analyze(asked, evidence, blind, args.lp)
    write_report(
        args.output, findings, report_cards(asked, evidence), models.short_name(args.data[0])
    )
    if args.json:
        options.print_json(as_json(findings))
        return
    verdict = f"{findings.verdict.headline} {findings.verdict.reason}"
    print(verdict, *findings.alerts, *findings.warnings, sep="\n")
    title = "score (with credit for close amounts)" if findings.closeness else "accuracy"
    for name, own in (
        findings.closeness or {"model": findings.accuracy} | findings.baselines
    ).items():
        print(f"  {own:5.1f}  {BASELINE_NAMES.get(name, title)}")
    for conclusion in conclusions_of(findings):
        print(options.printable(conclusion.text))
    print(
        "The report is {}, with its figures in {} and plots in {}".format(
            args.output, *companions(args.output)
        )
    )
