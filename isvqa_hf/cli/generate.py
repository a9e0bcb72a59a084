"""Write colour and position questions about photos, for pre-training."""

import argparse
from pathlib import Path

from isvqa_hf.cli import options, regions
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    regions.add_image_sets(parser)
    parser.add_argument("--output", required=True, type=Path, help="The new .csv file to write.")
    regions.add_extractor(parser, "detector")
    parser.add_argument(
        "--min_confidence",
        type=options.share,
        help="Ask only about objects detected with at least this confidence (default: 0.7).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.data.tables.writer import write_table
    from isvqa_hf.utils.files import require_new_file

    if args.output.suffix.lower() != ".csv":
        raise IsvqaError(f"{args.output}: the table is written as CSV. End its name in .csv.")
    require_new_file(args.output, "--output")
    examples = regions.image_sets(args, whole_folders=True)

    from isvqa_hf.vision.questions import MIN_CONFIDENCE, generate_questions

    extractors = regions.load_extractors(args, "detector")
    extractor = extractors.get("detector") or extractors["region"]
    confidence = MIN_CONFIDENCE if args.min_confidence is None else args.min_confidence
    generated = generate_questions(examples, extractor, args.region_store, confidence)
    write_table(args.output, generated)

    count, sets = len(generated), len({example.images for example in generated})
    if args.json:
        options.print_json({"count": count, "image_sets": sets, "output": str(args.output)})
    else:
        print(f"Wrote {count:,} model-labelled questions on {sets:,} sets to {args.output}")
