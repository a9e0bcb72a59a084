"""What several commands share: flags for data, prediction files and output."""

import argparse
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isvqa_hf.utils.flags import LoadPlugin


def add_accuracy_rule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accuracy_rule",
        default="auto",
        help="The rule by which answers earn credit; see docs/evaluation.md (default: auto).",
    )


def add_use_cpu(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--use_cpu", action="store_true", help="Use the CPU even if there is a GPU (default: off)."
    )


def add_region_store(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--region_store",
        help="The folder that keeps the regions (default: the Hugging Face cache).",
    )


def add_plugin(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--plugin", action=LoadPlugin)


def add_photo_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--region_store",
        help="A store of imported features to use in place of the photos (default: none).",
    )
    parser.add_argument(
        "--no_photos",
        action="store_true",
        help="Identify photos by their names, without opening them (default: off).",
    )


def add_probe_questions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--probe_questions",
        type=whole_number,
        default=500,
        metavar="N",
        help="The most questions in each probe of a set's photos or of options; 0 leaves those "
        "probes out (default: 500).",
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="Print one JSON object and nothing else (default: off)."
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def printable(text: str) -> str:
    """A reply must not move the cursor or add a line."""
    return "".join(c if c.isprintable() else " " for c in text)


def share(text: str) -> float:
    if not 0 <= (value := float(text)) <= 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a share from 0 to 1")
    return value


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def hide_library_progress() -> None:
    """transformers draws a bar for each load and save, though they take an instant."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"delay": 2}))


if TYPE_CHECKING:
    from isvqa_hf.data.reading import ReadOptions
    from isvqa_hf.records import Example

DATA_HELP = "One or more tables, datasets or benchmark files. For VQA, give both of its files."
# The arguments of `report` and `compare` that name either a model or its predictions.
_SYSTEM_ARGUMENTS = ("model", "question_only", "a", "b")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", nargs="+", required=True, metavar="FILE", help=DATA_HELP)
    add_reading(parser)


def add_checklist(parser: argparse.ArgumentParser, beside_data: bool = False) -> None:
    source: Any = parser.add_mutually_exclusive_group(required=True) if beside_data else parser
    if beside_data:
        source.add_argument("--data", nargs="+", metavar="FILE", help=DATA_HELP)
    source.add_argument(
        "--photos",
        type=Path,
        required=not beside_data,
        metavar="FOLDER",
        help="A folder in which each subfolder, and each single photo, is one set.",
    )
    parser.add_argument(
        "--questions",
        type=Path,
        metavar="FILE",
        help="The questions to ask of every set in --photos, one a line "
        "(default: the model's own).",
    )
    parser.add_argument(
        "--name_pattern",
        metavar="PATTERN",
        help="How the photos' names make sets and groups, as in '{group}_{set}_{camera}' "
        "(default: each subfolder is a set).",
    )
    add_doubtful_below(parser)


def add_doubtful_below(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--doubtful_below",
        type=share,
        default=0.7,
        metavar="CONFIDENCE",
        help="Mark a checklist's answers below this confidence. With --max_error, its threshold "
        "is used (default: 0.7).",
    )


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--image_root",
        help="The folder that photo paths start from (default: the data file's folder).",
    )
    parser.add_argument(
        "--columns",
        nargs="+",
        metavar="OURS=YOURS",
        help="Your table's names for our columns, as in question=Frage (default: the usual names).",
    )
    add_encoding(parser)


def add_encoding(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding", help="The text encoding of the data files, such as cp1252 (default: UTF-8)."
    )


def reading(args: argparse.Namespace, needs_photos: bool = True) -> "ReadOptions":
    from isvqa_hf.data.reading import ReadOptions

    return ReadOptions(args.image_root, args.encoding, args.columns, needs_photos=needs_photos)


def read_data(
    args: argparse.Namespace, files: list[str], split: str | None = None, needs_photos: bool = True
) -> "list[Example]":
    from isvqa_hf.data.sources import read_good_rows

    options = reading(args, needs_photos)
    examples = read_good_rows(files, options, split)
    options.problems.stop_on_errors()
    return examples


def read_splits(args: argparse.Namespace) -> "tuple[list[Example], list[Example]]":
    """The questions, and the training questions if they were given."""
    from isvqa_hf.data.checks import require_answers
    from isvqa_hf.metrics.accuracy import resolve_rule

    resolve_rule(args.accuracy_rule, 1)  # A misspelt one need not wait for the model.
    systems = filter(None, (getattr(args, name, None) for name in _SYSTEM_ARGUMENTS))
    needs_photos = not all(map(is_predictions_file, systems))
    needs_photos |= bool(getattr(args, "probe_predictions", None))
    examples = read_data(args, args.data, needs_photos=needs_photos)
    training = (
        read_data(args, args.train_file, "train", needs_photos=False) if args.train_file else []
    )
    for split in (examples, training):
        require_answers(split)
    return examples, training


def is_predictions_file(name: str) -> bool:
    from isvqa_hf.data.sources import names_a_file

    return os.path.isfile(name) or names_a_file(Path(name))
