"""Confirm or correct a model's answers about a folder of photos, on a local page."""

import argparse
from pathlib import Path
from typing import Any

from isvqa_hf.cli import listening, models, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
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
        default=0.2,
        metavar="SHARE",
        help="The share of the sets that is kept for a test (default: 0.2).",
    )
    parser.add_argument("--seed", type=int, default=0, help="The seed of the order (default: 0).")
    options.add_encoding(parser)
    listening.add_arguments(parser, port=7861)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.checklist.label_files import LabelFiles
    from isvqa_hf.checklist.questions import Checklist
    from isvqa_hf.data.photos import photo_keys
    from isvqa_hf.data.reading import Reading

    checklist = Checklist.read(
        args.photos, args.questions, Reading(encoding=args.encoding).encoding
    )
    files = LabelFiles(args.output)
    keys = photo_keys({photo: "--photos" for photos in checklist.sets.values() for photo in photos})

    def create_app() -> Any:
        from isvqa_hf.serving.label_app import create_label_app
        from isvqa_hf.serving.labelling import Labelling, labelling_order

        predictor = models.load_predictor(args, args.model, args.max_error)
        order = labelling_order(checklist, keys, files, args.test_fraction, args.seed)
        sure_from = options.doubt_threshold(args, predictor)
        return create_label_app(Labelling(checklist, files, order, predictor, sure_from))

    listening.listen(args, create_app)
