"""Ask a model one question about some photos."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

from isvqa_hf.cli import models, options

if TYPE_CHECKING:
    from isvqa_hf.inference.protocol import Explanation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    parser.add_argument("question", help="The question, in quotes.")
    parser.add_argument(
        "photos",
        nargs="+",
        metavar="photo",
        help="The photos in camera order, or a folder of them.",
    )
    parser.add_argument(
        "--top_k",
        type=options.positive,
        default=5,
        help="The number of answers to show (default: 5).",
    )
    parser.add_argument(
        "--options",
        nargs="+",
        default=[],
        metavar="OPTION",
        help="The answers to pick among (default: any answer).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.data.photo_paths import photos_at, with_pages

    photos = with_pages([photo for path in args.photos for photo in photos_at(path)])
    predictor = models.load_predictor(args, args.model, args.max_error)
    found = predictor.explain(args.question, photos, args.top_k, args.options)
    names = [os.path.basename(photo or "") for photo in photos]
    if args.json:
        reply = {
            "question": args.question,
            "answers": found.answers,
            "unfamiliar": found.unfamiliar or False,
        }
        reply |= {name: why for name in ("unusable", "declined") if (why := getattr(found, name))}
        reply |= {"photo_shares": found.photo_shares} if found.photo_shares else {}
        options.print_json(
            reply | ({} if found.photo is None else {"answer_photo": names[found.photo]})
        )
        return
    if not found.answers:
        print(options.printable(f"No answer. {_why_none(found)}"))
        return
    for rank, answer in enumerate(found.answers):
        photo = "" if rank or found.photo is None else f" ({names[found.photo]})"
        score = "" if answer["score"] is None else f"{answer['score']:.3f}  "
        span = " ({:g} to {:g})".format(*answer["interval"]) if "interval" in answer else ""
        print(options.printable(f"{score}{answer['answer']}{span}{photo}"))
    if found.photo_shares:  # Not on standard output, where every line is an answer.
        sys.stdout.flush()
        print("\nEach photo's share in the answer:", file=sys.stderr)
        for number, (share, name) in enumerate(zip(found.photo_shares, names, strict=True), 1):
            print(f"{share:5.0%}  {number}. {name}", file=sys.stderr)


def _why_none(found: "Explanation") -> str:
    if found.unusable:
        remedy = " Raise --max_new_tokens." * (found.unusable == "cut off")
        return f"The reply was {found.unusable}.{remedy}"
    return found.declined or found.unfamiliar or "The model is not sure enough for --max_error."
