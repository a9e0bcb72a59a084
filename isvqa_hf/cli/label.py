"""Label a folder of photos on a local page, with suggestions that learn from each set."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from isvqa_hf.cli import listening, models, options
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        nargs="?",
        help=f"{models.MODEL_HELP}. It suggests answers until the page's own learner is better "
        "(default: none).",
    )
    options.add_checklist(parser)
    parser.add_argument(
        "--output",
        required=True,
        type=Path,
        help="The .csv table of labels. The test sets go beside it, with _test in the name.",
    )
    parser.add_argument(
        "--test_fraction",
        type=options.share,
        metavar="SHARE",
        help="The share of the sets that is kept for a test (default: 0.2, and more until the "
        "test has ten sets).",
    )
    parser.add_argument(
        "--no_learning",
        action="store_true",
        help="Do not learn from the labels, and so load no encoder (default: off).",
    )
    parser.add_argument("--seed", type=int, default=0, help="The seed of the order (default: 0).")
    options.add_encoding(parser)
    listening.add_arguments(parser, port=7861)
    models.add_max_error(parser)
    models.add_running(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.checklist.label_files import LabelFiles
    from isvqa_hf.checklist.labelled_folder import LabelledFolder
    from isvqa_hf.checklist.questions import Checklist
    from isvqa_hf.data.reading import ReadOptions
    from isvqa_hf.serving.label_app import create_label_app
    from isvqa_hf.serving.labelling import Labelling
    from isvqa_hf.serving.suggesting import Suggester

    if not args.model and (args.endpoint or args.max_error is not None):
        raise IsvqaError("--endpoint and --max_error are for a model. Name one, or leave them out.")
    encoding = ReadOptions(encoding=args.encoding).encoding
    written = args.questions and Checklist.from_file(args.questions, encoding)

    def create_learner() -> Any:
        from isvqa_hf.inference.learner import Learner

        options.hide_library_progress()
        return Learner()

    def create_app() -> Any:
        named = models.load_predictor(args, args.model, args.max_error) if args.model else None
        checklist = written or (named and named.checklist)
        if not (checklist and checklist.is_fixed):
            raise IsvqaError("Add --questions, or name a model that was trained on a checklist.")
        files = LabelFiles(args.output, checklist, encoding)
        sets = LabelledFolder(args.photos, args.name_pattern, files)
        learner = None if args.no_learning else create_learner
        suggester = Suggester(checklist, learner, named, args.doubtful_below)
        labelling = Labelling(sets, args.test_fraction, args.seed)
        return create_label_app(labelling, suggester, next_commands(args))

    listening.listen(args, create_app)


def next_commands(args: argparse.Namespace) -> list[str]:
    labels = args.output.expanduser()
    model, test = Path("runs", labels.stem), labels.with_stem(f"{labels.stem}_test")
    pattern = ["--name_pattern", args.name_pattern] if args.name_pattern else []
    commands = [
        ["train", "--train_file", labels, "--output_dir", model],
        ["report", model, "--data", test, "--output", "report.html"],
        ["predict", model, "--photos", args.photos, *pattern, "--table", "answers.xlsx"],
    ]
    if args.test_fraction == 0:
        del commands[1]
    return [shlex.join(["isvqa", *map(str, words)]) for words in commands]
