"""Read data as training would, and say what is in it and what is wrong with it."""

import argparse
from dataclasses import asdict

from isvqa_hf.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("train_file", nargs="+", metavar="FILE", help=options.DATA_HELP)
    for split in ("validation", "test"):
        parser.add_argument(
            f"--{split}_file",
            nargs="+",
            metavar="FILE",
            help=f"The {split} data, to check as well (default: none).",
        )
    options.add_reading(parser)
    options.add_photo_source(parser)
    parser.add_argument(
        "--max_answers",
        type=options.positive,
        metavar="N",
        help="The size of the answer vocabulary, as in training (default: 3000).",
    )
    parser.add_argument(
        "--min_answer_count",
        type=options.positive,
        metavar="N",
        help="How often an answer must occur to be kept, as in training "
        "(default: 2, but the 200 commonest always stay).",
    )
    parser.add_argument(
        "--answer_vocabulary",
        metavar="FILE",
        help="A file that lists the answers (default: the commonest training answers).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from isvqa_hf.data.answers import MAX_ANSWERS, choose_answers
    from isvqa_hf.data.validation import Overview, check_data
    from isvqa_hf.metrics import AnswerPriors
    from isvqa_hf.vision.keys import key_finder

    files = {split: getattr(args, f"{split}_file") for split in ("train", "validation", "test")}
    reading = options.reading(args)
    data = check_data(files, reading, key_finder(args.region_store, not args.no_photos))
    splits = {"train": data.splits.get("train", [])} | data.splits
    priors = AnswerPriors.from_examples(splits["train"])
    listed = args.answer_vocabulary if priors.counts else None
    answers = choose_answers(priors, args.max_answers or MAX_ANSWERS, args.min_answer_count, listed)
    overviews = {
        name: Overview.of(examples, priors, answers, data.keys, name == "train")
        for name, examples in splits.items()
    }

    errors = len(data.problems.errors)
    if args.json:
        figures = {name: asdict(overview) for name, overview in overviews.items()}
        problems = [problem.as_dict() for problem in data.problems]
        found = {"columns": list(map(asdict, reading.column_uses)), "problems": problems}
        options.print_json(figures.pop("train") | figures | found)
    else:
        for use in reading.column_uses:
            if use.questions or use.left:
                print(f"{use}\n")
        for name in data.splits:
            print(f"{name}: {overviews[name]}\n")
        for problem in sorted(data.problems, key=lambda problem: problem.is_error):
            print(problem)  # Errors last, where the eye lands.
        print(
            f"Errors, which stop training: {errors:,}. Warnings: {len(data.problems) - errors:,}."
        )
    return 1 if errors else 0
