"""Answer every question in a data file, or a list of questions about every set in a folder."""

import argparse
from pathlib import Path

from isvqa_hf.cli import models, options
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    options.add_checklist(parser, beside_data=True)
    options.add_reading(parser)
    parser.add_argument(
        "--output",
        type=Path,
        help="Write ids, answers and scores to this .json or .csv file (default: none).",
    )
    parser.add_argument(
        "--table",
        type=Path,
        help="Write your table with the answers added, or for --photos a row for each set, as .csv "
        "or .xlsx (default: none).",
    )
    parser.add_argument(
        "--submission",
        type=Path,
        help="Write a .json file for VQA's evaluation server (default: none).",
    )
    parser.add_argument(
        "--swap_images",
        action="store_true",
        help="Give each question another set's photos, to see what the wording alone gets right "
        "(default: off).",
    )
    parser.add_argument(
        "--zero_features",
        action="store_true",
        help="Set every region's features to zero and keep its box. A chat model, server or "
        "function gets blank photos (default: off).",
    )
    options.add_region_store(parser)
    parser.add_argument(
        "--per_device_eval_batch_size",
        type=options.positive,
        metavar="N",
        help="The number of questions in a batch (default: 64, or 16 for a chat model).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.checklist.questions import Checklist
    from isvqa_hf.data import predictions
    from isvqa_hf.data.predictions import answered_table
    from isvqa_hf.data.sources import open_tables
    from isvqa_hf.data.splits import swap_image_sets
    from isvqa_hf.utils.hardware import share_out

    outputs = {n: path for n in ("output", "table", "submission") if (path := getattr(args, n))}
    if not outputs:
        raise IsvqaError("Say where the answers should go: add --output, --table or --submission.")
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise IsvqaError("Two of --output, --table and --submission are one file. Change one.")
    if args.output:
        predictions.check_output(args.output)
    if bool(args.photos) != bool(args.questions):
        raise IsvqaError("--photos and --questions go together. Give both, or only --data.")
    checklist = args.photos and Checklist.read(
        args.photos, args.questions, options.reading(args).encoding
    )
    examples = checklist.examples if checklist else options.read_data(args, args.data)
    if args.table:
        answered_table.check_answered_table(
            args.table, len(checklist.sets if checklist else examples)
        )
    if args.table and not checklist:
        tables = open_tables(args.data, options.reading(args))
        table = answered_table.table_to_answer(tables, examples)
    if args.submission:
        predictions.check_submission(args.submission, examples)

    predictor = models.load_predictor(args, args.model, args.max_error)
    sure_from = options.doubt_threshold(args, predictor) if checklist and args.table else 0.0
    how = args.region_store, args.per_device_eval_batch_size, args.zero_features
    found = share_out(
        swap_image_sets(examples) if args.swap_images else examples,
        lambda part: predictor.predict(part, *how),
        use_cpu=predictor.device.type == "cpu",
    )
    if found is None:
        return
    if args.output:
        predictions.write_predictions(args.output, found, examples)
    if args.submission:
        predictions.write_submission(args.submission, found)
    doubts = {}
    if args.table and checklist:
        doubts["doubtful"] = answered_table.write_checklist(args.table, checklist, found, sure_from)
    elif args.table:
        answered_table.write_answered_table(args.table, table, found, examples)

    abstained = sum(not prediction["answer"] for prediction in found)
    if args.json:
        counts = {"count": len(found)} | (
            {} if args.max_error is None else {"abstained": abstained}
        )
        options.print_json(counts | doubts | {name: str(path) for name, path in outputs.items()})
        return
    print(f"Wrote {len(found):,} answers to {', '.join(map(str, outputs.values()))}")
    if doubts:
        print(f"{doubts['doubtful']:,} are marked as doubtful. Correct the table to train on it.")
    if abstained and args.max_error is not None:
        print(f"{abstained:,} are blank: the model is not sure enough for --max_error.")
