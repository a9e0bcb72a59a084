"""Write colour and position questions about photos, for pre-training."""

import argparse
from pathlib import Path

from isvqa_hf.cli import options
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", nargs="+", metavar="FILE", help="training data, for its sets")
    source.add_argument(
        "--photos", nargs="+", metavar="PATH", help="sets without questions: a photo or folder each"
    )
    parser.add_argument("--image_root", help="where photo paths start; else the data's folder")
    parser.add_argument("--output", required=True, type=Path, help="a new .csv file")
    parser.add_argument("--extractor", default="detector", help="one that names objects")
    parser.add_argument("--detector", help="a DETR model; else facebook/detr-resnet-50")
    parser.add_argument("--image_encoder", help="with --extractor grid+detector")
    parser.add_argument("--min_confidence", type=float, help="of the objects asked about; else 0.7")
    parser.add_argument("--region_store", help="where regions are kept; else the cache")
    parser.add_argument("--use_cpu", action="store_true", help="even where there is a GPU")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.data.annotations import read_examples
    from isvqa_hf.data.checks import require_photos
    from isvqa_hf.data.photo_paths import photo_path, photos_at
    from isvqa_hf.data.table_writer import require_new_table, write_table
    from isvqa_hf.records import Example, check_image_set

    if args.min_confidence is not None and not 0 <= args.min_confidence <= 1:
        raise IsvqaError(f"--min_confidence is {args.min_confidence}. Give a share from 0 to 1.")
    require_new_table(args.output)
    examples = read_examples(args.data, args.image_root) if args.data else []
    for name in args.photos or []:
        images = tuple(photos_at(photo_path(Path(args.image_root or "."), name)))
        check_image_set(images, name)
        examples.append(Example("", "", images, source="--photos"))
    require_photos(examples)

    from isvqa_hf import hardware
    from isvqa_hf.generation import MIN_CONFIDENCE, generate_questions
    from isvqa_hf.vision.extractors import create_extractor

    options.hide_library_progress()
    extractor = create_extractor(args.extractor, args.image_encoder, args.detector)
    if not args.use_cpu:
        extractor.to(hardware.best_device())
    confidence = MIN_CONFIDENCE if args.min_confidence is None else args.min_confidence
    generated = generate_questions(examples, extractor, args.region_store, confidence)
    write_table(args.output, generated)

    sets = len({example.images for example in generated})
    if args.json:
        options.print_json(
            {"count": len(generated), "image_sets": sets, "output": str(args.output)}
        )
    else:
        print(
            f"Wrote {len(generated):,} model-labelled questions on {sets:,} sets to {args.output}"
        )
