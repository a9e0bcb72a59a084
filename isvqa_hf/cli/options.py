"""What several commands share."""

import argparse
import json
from typing import Any


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder or Hub name")
    parser.add_argument("--precision", default="auto", help="auto (default), fp32 or bf16")
    parser.add_argument("--use_cpu", action="store_true", help="even where there is a GPU")


def add_data(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        nargs="+",
        required=True,
        metavar="FILE",
        help="a CSV table, ISVQA JSON, or VQA's questions and annotations files",
    )
    parser.add_argument("--image_root", help="where photo paths start; else the data's folder")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, nothing else")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, allow_nan=False))


def hide_library_progress() -> None:
    """transformers draws a bar for each load and save, though they take an instant."""
    from transformers.utils import logging

    logging.set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **kwargs | {"delay": 2}))


def load_predictor(args: argparse.Namespace) -> Any:
    from isvqa_hf.folder import find_model_folder

    folder = find_model_folder(args.model)  # A wrong path need not wait for torch to load.

    from isvqa_hf.inference import IsvqaPredictor

    hide_library_progress()
    return IsvqaPredictor.from_pretrained(folder, "cpu" if args.use_cpu else None, args.precision)
