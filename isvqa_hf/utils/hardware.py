"""Choices that follow the machine: device, precision, threads and processes."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import psutil
import torch

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example

logger = logging.getLogger(__name__)

PRECISIONS = ("auto", "fp32", "bf16", "int8")


def is_switched_on(variable: str) -> bool:
    """Reads an environment variable as accelerate does."""
    return os.environ.get(variable, "").lower() in ("1", "y", "yes", "t", "true", "on")


def best_device() -> torch.device:
    """Under `accelerate launch`, this process's own GPU, or with its --cpu the processor."""
    if is_switched_on("ACCELERATE_USE_CPU"):
        return torch.device("cpu")
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    return device


def choose_precision(precision: str, device: torch.device) -> str:
    """bf16 only where the hardware has it: emulated, it is several times slower than fp32."""
    if precision not in PRECISIONS:
        choices = ", ".join(PRECISIONS)
        raise IsvqaError(f"There is no precision {precision!r}. Use: {choices}.")
    if precision == "int8" and not (device.type == "cpu" and _cpu_has("avx2")):
        raise IsvqaError("int8 is for x86 processors with AVX2. Use auto, or on one add --use_cpu.")
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(device) else "fp32"
    logger.info("Computing in %s on %s.", precision, device.type)
    return precision


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and _cpu_has("avx512_bf16", "amx_bf16")


def _cpu_has(*features: str) -> bool:
    return any(map(torch.cpu.get_capabilities().get, features))


def autocast(precision: str, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=precision == "bf16")


def set_cpu_threads(requested: int | None) -> None:
    """Undo `accelerate launch`, which leaves a process one thread unless it is given --cpu."""
    launched = "ACCELERATE_MIXED_PRECISION" in os.environ
    if requested is None and launched and torch.get_num_threads() == 1:
        allowed = (
            len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        )
        cores = min(psutil.cpu_count(logical=False) or 1, allowed or 1)
        requested = max(cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)
    if requested is not None:
        torch.set_num_threads(requested)


@cache
def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each layer pays to have them zeroed again.

    It stops that for sizes up to the largest that it has freed, to at most 32 MiB: see mallopt(3).
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8)


Result = TypeVar("Result")


def share_out(
    examples: Sequence[Example], work: Callable[[list[Example]], list[Result]], use_cpu: bool
) -> list[Result] | None:
    """Each process works on whole image sets. The first gets every result in order, others None."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return work(list(examples))

    from accelerate import PartialState
    from accelerate.utils import gather_object

    state = PartialState(cpu=use_cpu)
    numbers = {images: n for n, images in enumerate(dict.fromkeys(e.images for e in examples))}
    own = [
        row
        for row, example in enumerate(examples)
        if numbers[example.images] % state.num_processes == state.process_index
    ]
    results = work([examples[row] for row in own]) if own else []
    found = dict(gather_object(list(zip(own, results, strict=True))))
    state.destroy_process_group()
    return [found[row] for row in range(len(examples))] if state.is_main_process else None
