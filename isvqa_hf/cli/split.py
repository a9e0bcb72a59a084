"""Split data into training, validation and test: by group, or by changing priors."""

import argparse
from pathlib import Path
from statistics import fmean

from isvqa_hf.cli import options
from isvqa_hf.errors import IsvqaError

_PARTS = ("train", "validation", "test")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    options.add_photo_source(parser)
    parser.add_argument(
        "--output_dir", required=True, type=Path, help="The folder for the three .jsonl tables."
    )
    parser.add_argument(
        "--by",
        choices=["image_set", "changing_priors"],
        default="image_set",
        help="How the test questions are chosen (default: image_set).",
    )
    parser.add_argument(
        "--validation_fraction",
        type=options.share,
        default=0.1,
        metavar="SHARE",
        help="The share of the questions for validation (default: 0.1).",
    )
    parser.add_argument(
        "--test_fraction",
        type=options.share,
        metavar="SHARE",
        help="The share of the questions for the test, before priors are changed (default: 0.2).",
    )
    parser.add_argument(
        "--prior_shift",
        type=options.share,
        metavar="SHARE",
        help="With --by changing_priors, the share of an answer's questions that goes to "
        "the side that favours it (default: 0.8).",
    )
    parser.add_argument(
        "--photos_apart",
        nargs="?",
        type=str.lower,
        choices=["true", "false"],
        const="true",
        default="true",
        help="With --by changing_priors, keep each group and photo on one side, which leaves out "
        "over a third of the questions. VQA-CP does not (default: true).",
    )
    parser.add_argument("--seed", type=int, default=0, help="The random seed (default: 0).")
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.data.groups import groups_of
    from isvqa_hf.data.image_sets import sets_by_content
    from isvqa_hf.data.splits import (
        PRIOR_SHIFT,
        changing_priors_split,
        guessing_out_of_sample,
        hold_out,
        prior_distance,
        with_changed_priors,
    )
    from isvqa_hf.data.tables.writer import write_json_lines
    from isvqa_hf.data.validation import check_data
    from isvqa_hf.metrics import AnswerPriors, credits
    from isvqa_hf.utils.files import require_new_file
    from isvqa_hf.vision.keys import key_finder

    by_priors = args.by == "changing_priors"
    by_photos = args.photos_apart == "true"
    if not by_priors and (args.prior_shift is not None or not by_photos):
        flag = "--prior_shift" if by_photos else "--photos_apart false"
        raise IsvqaError(f"{flag} is not for --by {args.by}. Change one of them.")
    if not by_photos and args.test_fraction is not None:
        raise IsvqaError("--test_fraction is not for --photos_apart false. Change one of them.")
    test_fraction = 0.2 if args.test_fraction is None else args.test_fraction
    if args.validation_fraction + (test_fraction if by_photos else 0) >= 1:
        raise IsvqaError("Nothing would be left for training. Lower the fractions.")
    paths = {name: args.output_dir / f"{name}.jsonl" for name in _PARTS}
    for path in paths.values():
        require_new_file(path, "--output_dir")
    find_keys = key_finder(args.region_store, not args.no_photos)
    data = check_data({"train": args.data}, options.reading(args), find_keys)
    data.problems.stop_on_errors()

    examples, share = data.splits["train"], args.validation_fraction
    shift = PRIOR_SHIFT if args.prior_shift is None else args.prior_shift
    if by_photos:
        rest, test = hold_out(
            examples, data.keys, test_fraction, args.seed, "Add other photos or groups."
        )
        share = min(share * len(examples) / len(rest), 1)
        if by_priors:
            rest, test = with_changed_priors(rest, test, shift, args.seed)
    else:
        rest, test = changing_priors_split(examples, shift, args.seed)
    if by_priors and not (rest and test):
        raise IsvqaError("One side would be empty. Add questions, or change --prior_shift.")
    train, validation = hold_out(rest, data.keys, share, args.seed, "Give --validation_fraction 0.")

    priors, figures = AnswerPriors.from_examples(train), {}
    for name, part in zip(_PARTS, (train, validation, test), strict=True):
        if part:
            write_json_lines(paths[name], part)
            groups = groups_of(part, data.keys)
            figures[name] = {
                "file": str(paths[name]),
                "questions": len(part),
                "image_sets": len(set(sets_by_content(part, data.keys))),
                "groups": len(set(groups)),
                "prior_distance": prior_distance(train, part),
                "guessing_accuracy": guessing_out_of_sample(part, groups)
                if part is train
                else 100 * fmean(credits(priors.guess(part), part)),
            }
    if args.json:
        options.print_json(figures)
        return
    print("questions  image sets  groups  priors moved  guessing  file")
    line = "{questions:9,}  {image_sets:10,}  {groups:6,}  {prior_distance:12.3f}  {0:>8}  {file}"
    for row in figures.values():
        guessing = row["guessing_accuracy"]
        print(line.format("" if guessing is None else f"{guessing:.2f}", **row))
    print("Priors moved: the distance of a type's answers from those in training, from 0 to 1.")
