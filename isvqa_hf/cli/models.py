"""The flags that name a system that answers and say how it is run, and opening it."""

import argparse
import os
import re
from typing import TYPE_CHECKING, Any

from isvqa_hf.cli import options
from isvqa_hf.errors import IsvqaError

if TYPE_CHECKING:
    from isvqa_hf.inference.protocol import Predictor

MODEL_HELP = "A model folder, a Hub name, FILE.py:FUNCTION, or the name of a model at --endpoint"
_FUNCTION = re.compile(r"(.+\.py):(\w+)")
_ENDPOINT_FLAGS = ("request_options", "concurrency", "timeout", "max_requests", "reply_cache")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help=f"{MODEL_HELP}.")
    add_max_error(parser)
    add_running(parser)


def add_max_error(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max_error",
        type=options.share,
        metavar="SHARE",
        help="Leave the least confident answers to a person, so that at most this share of each "
        "question's answers is wrong (default: answer every question).",
    )


def add_running(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        default="auto",
        help="The number format to compute in: auto, fp32, bf16 or int8 "
        "(default: auto, which is bf16 where it is native).",
    )
    parser.add_argument(
        "--region_budget",
        type=options.positive,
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
    options.add_use_cpu(parser)
    parser.add_argument(
        "--revision", help="The branch, tag or commit of a model on the Hub (default: main)."
    )
    options.add_plugin(parser)
    _add_prompting(parser.add_argument_group("Chat models, servers and functions"))
    _add_endpoint(parser.add_argument_group("Servers"))


def _add_prompting(group: Any) -> None:
    group.add_argument(
        "--instruction",
        help="The sentence after each question, or none (default: as in training, or a request "
        "for a very brief answer).",
    )
    group.add_argument(
        "--image_size",
        type=options.positive,
        metavar="PIXELS",
        help="The longer side to which a photo is shrunk (default: as in training, or 1024).",
    )
    group.add_argument(
        "--image_tiles",
        action="store_const",
        const=True,
        help="Let a local model's processor cut photos into tiles "
        "(default: as in training, or off).",
    )
    group.add_argument(
        "--max_new_tokens",
        type=options.positive,
        metavar="N",
        help="The length at which a reply is cut off (default: as in training, or 32; 8,192 for a "
        "server or a model that reasons).",
    )


def _add_endpoint(group: Any) -> None:
    group.add_argument(
        "--endpoint",
        metavar="URL",
        help="An OpenAI-compatible server, such as http://localhost:8000/v1. Its key is read from "
        "ISVQA_API_KEY (default: run the model here).",
    )
    group.add_argument(
        "--concurrency",
        type=options.positive,
        metavar="N",
        help="The most requests that are open at a time (default: 4).",
    )
    group.add_argument(
        "--timeout",
        type=options.positive,
        metavar="SECONDS",
        help="How long to wait for a reply (default: 600).",
    )
    group.add_argument(
        "--max_requests",
        type=options.whole_number,
        metavar="N",
        help="Send nothing if more are needed; 0 only counts them (default: no limit).",
    )
    group.add_argument(
        "--request_options",
        metavar="JSON",
        help='Further fields for each request; null takes one out, as in {"temperature": null} '
        "(default: none).",
    )
    group.add_argument(
        "--reply_cache",
        metavar="FILE",
        help="The file that keeps a stopped job's replies (default: in the Hugging Face cache).",
    )


def short_name(name: str) -> str:
    """A page is passed around, so it shows no folders."""
    is_path = os.path.exists(name.rpartition(":")[0] or name) or os.path.isabs(name)
    return os.path.basename(os.path.abspath(name)) if is_path else name


def load_predictor(
    args: argparse.Namespace, model: str, max_error: float | None = None, is_only_one: bool = True
) -> "Predictor":
    """Of several systems, those that are folders or functions run here even with `--endpoint`."""
    predictor = _opened(args, model, max_error, is_only_one)
    predictor.doubtful_below = getattr(args, "doubtful_below", predictor.doubtful_below)
    return predictor


def _opened(
    args: argparse.Namespace, model: str, max_error: float | None, is_only_one: bool
) -> "Predictor":
    from isvqa_hf.inference.prompts import prompting_changes

    prompting, function = prompting_changes(args), _FUNCTION.fullmatch(model)
    given = {name: v for name in _ENDPOINT_FLAGS if (v := getattr(args, name)) is not None}
    if given and not args.endpoint:
        raise IsvqaError(f"--{min(given)} is for a server. Add --endpoint, or leave it out.")
    is_served = args.endpoint and (is_only_one or not (function or os.path.isdir(model)))
    if not (is_served or function):
        return _local_model(args, model, max_error, prompting)
    local = {"max_error": max_error is not None, "precision": args.precision != "auto"}
    local |= {
        n: getattr(args, n)
        for n in ("region_budget", "prior_correction", "revision", "image_tiles")
    }
    if idle := next(filter(local.get, local), None):
        raise IsvqaError(f"--{idle} is for a model that isvqa runs itself. Leave it out.")
    if is_served:
        return _served_model(args, model, prompting, given)

    from isvqa_hf.inference.writers import FunctionPredictor
    from isvqa_hf.utils.plugins import load_plugin_file

    assert function
    if not callable(found := getattr(load_plugin_file(function[1], flag=""), function[2], None)):
        raise IsvqaError(f"{function[1]} has no function {function[2]}. Check its name.")
    return FunctionPredictor(found, prompting)


def _served_model(
    args: argparse.Namespace, model: str, prompting: dict[str, Any], given: dict[str, Any]
) -> "Predictor":
    from isvqa_hf.auditing.endpoint import EndpointPredictor
    from isvqa_hf.utils.files import parse_json

    if "request_options" in given:
        given["request_options"] = parse_json(given["request_options"], "--request_options")
        if not isinstance(given["request_options"], dict):
            raise IsvqaError('--request_options is no JSON object. Give one like {"seed": 1}.')
    predictor = EndpointPredictor(args.endpoint, model, prompting=prompting, **given)
    predictor.when_done = getattr(args, "when_done", None)
    return predictor


def _local_model(
    args: argparse.Namespace, model: str, max_error: float | None, prompting: dict[str, Any]
) -> "Predictor":
    from isvqa_hf.utils import model_folder as layout

    hub_options = {"revision": args.revision} if args.revision else {}
    # A wrong path need not wait for torch to load.
    if layout.published_model_type(model, **hub_options) in (layout.MODEL_TYPE, None):
        layout.find_model_folder(model, **hub_options)

    from isvqa_hf.api import loading
    from isvqa_hf.utils import hardware

    options.hide_library_progress()
    hardware.set_cpu_threads(None)
    device = "cpu" if args.use_cpu else None
    predictor: Any = loading.load_predictor(
        model, device, args.precision, max_error, args.prior_correction, prompting, **hub_options
    )
    if args.region_budget:
        if not (predictor.has_regions and predictor.model.backbone.takes_any_regions):
            raise IsvqaError(f"{model} takes its images whole. Leave out --region_budget.")
        predictor.processor.region_budget = args.region_budget
    return predictor
