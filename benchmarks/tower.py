"""Frozen towers beside transformers' classes and another checkout, from photos to features.

python benchmarks/tower.py --release ../639ba35 --threads 1

The contestants take turns. Times are processor seconds, divided by the number of threads.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from isvqa_hf import RegionSet
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.utils import hardware
from isvqa_hf.vision.extractors.grid import load_encoder
from isvqa_hf.vision.extractors.network import IMAGENET, NetworkExtractor

ENCODERS = {
    "siglip": ("google/siglip2-base-patch16-224", 224),
    "dinov2": ("facebook/dinov2-small", 336),
}
CPU = torch.device("cpu")


class Patches(NetworkExtractor):
    """The least that an extractor can be."""

    name, settings = "patches", {}

    def __init__(self, name: str, side: int) -> None:
        super().__init__(load_encoder(name))
        self.side = side

    def pixels(self, photo: Image.Image) -> Tensor:
        return IMAGENET.pixels(photo.resize((self.side, self.side), Image.Resampling.BICUBIC))

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (self.network(pixels).last_hidden_state,)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        return RegionSet.of_photo(outputs[0].half().numpy(), np.zeros((len(outputs[0]), 4)))


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return (time.process_time() - start) / torch.get_num_threads()


def matmul_rate(precision: str) -> float:
    """Operations a second, of the better of torch's default kernel and oneDNN's."""
    from isvqa_hf.utils.kernels import linear_kernel

    square = torch.randn(1536, 1536, dtype=torch.bfloat16 if precision == "bf16" else None)
    ways = [partial(linear_kernel(square, precision), square, None)]
    ways += [partial(functional.linear, square, square)] * (precision != "int8")
    return 2 * len(square) ** 3 / min(seconds(way) for way in ways * 4)


def operations(extractor: Any, tokens: int) -> float:
    """Of one photo: two for each weight of the layers and token, and attention's."""
    network = extractor.network
    layers = (own for name, own in network.named_parameters() if "encoder.layer" in name)
    attention = 4 * tokens * network.config.hidden_size * network.config.num_hidden_layers
    return float(tokens * (2 * sum(own.numel() for own in layers if own.ndim == 2) + attention))


def contest(family: str, photos: list[Image.Image], args: Any, release: Any) -> None:
    extractor: Any = BlipPatchExtractor.create() if family == "blip" else Patches(*ENCODERS[family])

    def stock(precision: str) -> object:
        with torch.inference_mode(), hardware.autocast(precision, CPU):
            return extractor.network(torch.stack(list(map(extractor.pixels, photos))))

    def ours(precision: str, forces_onednn: bool = False) -> object:
        extractor.set_precision(precision)
        with ExitStack() as stack:
            for name in ("_packing_is_faster", "_heads_are_faster") if forces_onednn else ():
                stack.enter_context(mock.patch(f"isvqa_hf.utils.kernels.{name}", return_value=True))
            return extractor.extract_all(photos)

    def other_checkout() -> float:
        print(file=release.stdin, flush=True)
        return float(release.stdout.readline())

    timers: dict[tuple[str, str], Callable[[], float]] = {}
    if release and family == "blip":
        timers["the other checkout", "fp32"] = other_checkout
    for precision in args.precisions:
        if precision != "int8":
            timers["transformers", precision] = partial(seconds, partial(stock, precision))
        timers["ours", precision] = partial(seconds, partial(ours, precision))
        if precision == "fp32" and args.onednn:
            timers["ours, forced onto oneDNN", precision] = partial(
                seconds, partial(ours, precision, True)
            )

    rounds = [
        {key: timer() / len(photos) for key, timer in timers.items()}
        for _ in range(1 + args.rounds)
    ][1:]
    extractor.set_precision("fp32")
    work, first = operations(extractor, len(extractor(photos[0]).boxes)), next(iter(timers))
    for key in timers:
        median, peer = statistics.median(own[key] for own in rounds), ("transformers", key[1])
        ratios = [
            f"{statistics.median(own[other] / own[key] for own in rounds):.2f}"
            if other in timers
            else ""
            for other in (first, peer)
        ]
        share = work / median / args.rates[key[1]]
        print(
            f"| {family} | {' | '.join(key)} | {median:.2f} | {' | '.join(ratios)} | {share:.0%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--towers", nargs="+", default=["blip", *ENCODERS])
    parser.add_argument("--precisions", nargs="+", help="Default: fp32, int8 and native bf16.")
    parser.add_argument("--release", help="Another checkout, whose BLIP tower is timed too.")
    parser.add_argument("--onednn", action="store_true", help="Also time oneDNN where it loses.")
    for flag, default in {"--photos": 6, "--rounds": 3, "--threads": 1}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    noise = np.random.default_rng(0).integers(256, size=(args.photos, 480, 640, 3), dtype=np.uint8)
    photos = list(map(Image.fromarray, noise))
    if args.worker:
        extractor = BlipPatchExtractor.create()
        for _ in sys.stdin:
            print(seconds(lambda: extractor.extract_all(photos)), flush=True)
        return

    usual = dict.fromkeys(["fp32", hardware.choose_precision("auto", CPU), "int8"])
    args.precisions = args.precisions or list(usual)
    args.rates = {own: matmul_rate(own) for own in dict.fromkeys(["fp32", *args.precisions])}
    rates = ", ".join(f"{own} {rate / 1e9:.0f}" for own, rate in args.rates.items())
    print(f"{torch.cpu.get_capabilities().get('cpu_name')}. Matmul rates in GFLOP/s: {rates}.\n")
    print("| tower | | | seconds a photo | times the first | times stock | of matmul rate |")
    print("|---|---|---|---:|---:|---:|---:|")
    with ExitStack() as stack:
        release = args.release and stack.enter_context(
            subprocess.Popen(
                [sys.executable, *sys.argv, "--worker"],
                env=os.environ | {"PYTHONPATH": args.release},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        for family in args.towers:
            contest(family, photos, args, release)


if __name__ == "__main__":
    main()
