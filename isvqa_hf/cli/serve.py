"""Serve a local page and a JSON service that answer a checklist, or any one question."""

import argparse
from pathlib import Path

from isvqa_hf.cli import listening, models, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    parser.add_argument(
        "--questions",
        type=Path,
        metavar="FILE",
        help="The checklist to answer, one question a line (default: the model's own).",
    )
    options.add_doubtful_below(parser)
    options.add_encoding(parser)
    listening.add_arguments(parser, port=7860)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.checklist.questions import Checklist
    from isvqa_hf.data.reading import ReadOptions
    from isvqa_hf.serving.app import create_app

    encoding = ReadOptions(encoding=args.encoding).encoding
    checklist = args.questions and Checklist.from_file(args.questions, encoding)
    name = models.short_name(args.model)
    listening.listen(
        args,
        lambda: create_app(
            models.load_predictor(args, args.model, args.max_error), name, checklist
        ),
    )
