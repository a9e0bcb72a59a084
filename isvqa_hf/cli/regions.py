"""What the commands that run an extractor share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from isvqa_hf.cli import options
from isvqa_hf.errors import IsvqaError

if TYPE_CHECKING:
    from isvqa_hf.records import Example
    from isvqa_hf.vision.extractors.named import Extractors

EXTRACTOR_FLAGS = ("image_encoder", "detector", "grid_cells", "image_size")


def add_image_sets(parser: argparse.ArgumentParser) -> argparse._MutuallyExclusiveGroup:
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--data", nargs="+", metavar="FILE", help=options.DATA_HELP)
    source.add_argument("--photos", nargs="+", metavar="PATH", help="Photos, or folders of photos.")
    options.add_reading(parser)
    return source


def image_sets(args: argparse.Namespace, whole_folders: bool) -> "list[Example]":
    """With `whole_folders`, a folder given to --photos is one set."""
    from isvqa_hf.data.photo_paths import with_pages
    from isvqa_hf.records import Example, check_image_set

    if args.data:
        return options.read_data(args, args.data, "train" if whole_folders else None)
    finder = options.reading(args).finder(Path())
    sets = {name: with_pages(finder.photos(name)) for name in args.photos}
    for name, images in sets.items() if whole_folders else ():
        check_image_set(images, name)
    return [Example("", "", images, source="--photos") for images in sets.values()]


def add_extractor(parser: argparse.ArgumentParser, default: str) -> None:
    add = parser.add_argument
    add(
        "--extractor",
        help=f"How a photo becomes regions (default: as in the region store, or {default}).",
    )
    add(
        "--image_encoder",
        help="The grid's DINOv2, SigLIP, CLIP or ViT checkpoint (default: facebook/dinov2-small).",
    )
    add(
        "--grid_cells",
        type=options.positive,
        help="The approximate number of grid cells per photo (default: 48).",
    )
    add(
        "--image_size",
        type=options.positive,
        help="The side in pixels at which blip_patches reads a photo (default: 384).",
    )
    add("--detector", help="The detector's DETR checkpoint (default: facebook/detr-resnet-50).")
    add("--model", help="Use the extractor of this trained model (default: none).")
    add(
        "--precision",
        choices=("auto", "fp32", "bf16", "int8"),
        default="auto",
        help="How the networks compute (default: auto, which is bf16 where it is native).",
    )
    options.add_region_store(parser)
    options.add_use_cpu(parser)
    options.add_plugin(parser)


def load_extractors(args: argparse.Namespace, default: str) -> "Extractors":
    import torch

    from isvqa_hf.processing.processor import IsvqaProcessor
    from isvqa_hf.utils import hardware
    from isvqa_hf.vision.choice import choose_extractors

    options.hide_library_progress()
    hardware.set_cpu_threads(None)
    flags = {name: getattr(args, name) for name in EXTRACTOR_FLAGS}
    if args.model and (args.extractor or any(flags.values())):
        raise IsvqaError("--model brings its own extractor. Leave out the flags that choose one.")
    if args.model:
        extractors = IsvqaProcessor.from_pretrained(args.model).extractors
    else:
        extractors = choose_extractors(args.extractor, default, args.region_store, **flags)
    device = torch.device("cpu") if args.use_cpu else hardware.best_device()
    return extractors.to(device, hardware.choose_precision(args.precision, device))
