"""Answer every question in a data file."""

import argparse
from pathlib import Path

from isvqa_hf.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser)
    parser.add_argument("--output", required=True, type=Path, help="a .json or .csv file")
    parser.add_argument(
        "--swap_images",
        action="store_true",
        help="give each question another's photos: what is still right was guessed",
    )
    parser.add_argument(
        "--zero_features",
        action="store_true",
        help="blank every region's features and keep its box",
    )
    parser.add_argument("--region_store", help="where regions are kept; else the cache")
    parser.add_argument("--per_device_eval_batch_size", type=options.positive, metavar="N")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.data.dataset import to_dataset
    from isvqa_hf.data.predictions import check_output, write_predictions
    from isvqa_hf.data.splits import swap_image_sets

    check_output(args.output)
    examples = options.read_data(args, args.data)
    predictor = options.load_predictor(args)
    dataset = to_dataset(swap_image_sets(examples) if args.swap_images else examples)
    predictions = predictor.predict(
        dataset, args.region_store, args.per_device_eval_batch_size, args.zero_features
    )
    write_predictions(args.output, predictions)
    if args.json:
        options.print_json({"count": len(predictions), "output": str(args.output)})
    else:
        print(f"Wrote {len(predictions):,} answers to {args.output}")
