"""What several commands share."""

import argparse
import json
from typing import TYPE_CHECKING, Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.flag_parser import LoadPlugin

if TYPE_CHECKING:
    from isvqa_hf.inference.protocol import Predictor


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="A model folder or a Hub name.")
    parser.add_argument(
        "--max_error",
        type=share,
        metavar="SHARE",
        help="Leave the least confident questions unanswered, so that at most this share of the "
        "answers is wrong (default: answer every question).",
    )
    add_hardware(parser)


def add_accuracy_rule(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accuracy_rule",
        default="auto",
        help="The rule by which answers earn credit; see docs/evaluation.md (default: auto).",
    )


def add_hardware(parser: argparse.ArgumentParser) -> None:
    """How a model is loaded and run."""
    parser.add_argument(
        "--precision",
        default="auto",
        help="The number format to compute in: auto, fp32, bf16 or int8 "
        "(default: auto, which is bf16 where it is native).",
    )
    parser.add_argument(
        "--region_budget",
        type=positive,
        metavar="K",
        help="Keep only K regions of each set (default: as in training).",
    )
    parser.add_argument(
        "--prior_correction",
        type=float,
        default=0.0,
        metavar="STRENGTH",
        help="How strongly to subtract what the question alone would say, for data whose answers "
        "are not distributed as in training (default: 0).",
    )
    add_use_cpu(parser)
    parser.add_argument(
        "--revision", help="The branch, tag or commit of a model on the Hub (default: main)."
    )
    add_plugin(parser)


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


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--json", action="store_true", help="Print one JSON object and nothing else (default: off)."
    )


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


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


def load_predictor(
    args: argparse.Namespace, model: str, max_error: float | None = None
) -> "Predictor":
    """One of our model folders, or a published model that can answer untuned."""
    from isvqa_hf.utils import model_folder as layout

    hub_options = {"revision": args.revision} if args.revision else {}
    # A wrong path need not wait for torch to load.
    if layout.published_model_type(model, **hub_options) in (layout.MODEL_TYPE, None):
        layout.find_model_folder(model, **hub_options)

    from isvqa_hf.inference.predictor import IsvqaPredictor
    from isvqa_hf.utils import hardware

    hide_library_progress()
    hardware.set_cpu_threads(None)
    predictor = IsvqaPredictor.from_pretrained(
        model,
        "cpu" if args.use_cpu else None,
        args.precision,
        max_error,
        prior_correction=args.prior_correction,
        **hub_options,
    )
    if args.region_budget:
        if not predictor.model.backbone.takes_any_regions:
            raise IsvqaError(f"{model} takes its images whole. Leave out --region_budget.")
        predictor.processor.region_budget = args.region_budget
    return predictor
