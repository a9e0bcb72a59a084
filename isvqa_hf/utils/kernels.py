"""The fast path of frozen networks: each wide matrix product runs on this processor's best kernel.

torch's default kernels are the best on some processors, and half as fast as oneDNN's on others.
So both are timed, once in a process. oneDNN comes with torch, and needs no compiler.
"""

import logging
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary
from transformers.activations import GELUTanh

from isvqa_hf.utils import hardware
from isvqa_hf.utils.fingerprints import weights_state

logger = logging.getLogger(__name__)

_NARROWEST = 128  # Below this, preparing the inputs costs more than the product saves.
_CLEAR_GAIN = 1.15  # So that noise does not change the choice, and a result's last bits with it.
_USUAL_ROWS, _USUAL_WIDTH, _HEAD_WIDTH = 576, 768, 64
_WEIGHT_STEPS = 63  # Without VNNI, two products of full-range numbers overflow their sum.
_INPUT_STEPS, _INPUT_ZERO = 127, 128
_GELU_SLOPE, _GELU_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715

_packed = WeakIdKeyDictionary()  # From a weight to its state, and its kernel for each precision.


@contextmanager
def fast_kernels(
    modules: Iterable[nn.Module], precision: str, device: torch.device
) -> Iterator[None]:
    """Within it, these modules compute at `precision` and without gradients, in this thread.

    They are not changed. Weights are packed at their first use, and again once they have changed.
    """
    hardware.keep_freed_memory()
    layers = [own for module in modules for own in module.modules()]
    weights = (layer.weight for layer in layers if isinstance(layer, nn.Linear))
    wide = [weight for weight in weights if min(weight.shape) >= _NARROWEST]
    has_tanh = any(isinstance(layer, GELUTanh) for layer in layers)
    is_needed = wide and device.type == "cpu" and _has_gain(precision, has_tanh)
    mode = _Kernels(wide, precision) if is_needed else nullcontext()
    with torch.no_grad(), hardware.autocast(precision, device), mode:
        yield


class _Kernels(TorchFunctionMode):
    def __init__(self, weights: list[Tensor], precision: str) -> None:
        super().__init__()
        self.precision = precision
        self.kernels: dict[int, Any] = dict.fromkeys(map(id, weights))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.linear and len(args) > 1 and id(args[1]) in self.kernels:
            return self._linear(*args, **kwargs or {})
        if func is functional.scaled_dot_product_attention:
            return self._attention(*args, **kwargs or {})
        if func is functional.multi_head_attention_forward:
            # As in SigLIP's pooling. On transposed inputs, bf16 copies the weight for every token.
            args = *(own.contiguous() for own in args[:3]), *args[3:]
        is_tanh = func is functional.gelu and kwargs == {"approximate": "tanh"}
        if is_tanh and _other_gelu_is_faster(args[0].dtype):
            return quick_tanh_gelu(args[0])
        return func(*args, **kwargs or {})

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        is_bf16 = torch.is_autocast_enabled("cpu") or weight.dtype == torch.bfloat16
        precision = "int8" if self.precision == "int8" else "bf16" if is_bf16 else "fp32"
        if not (input.numel() and (precision == "int8" or _packing_is_faster(precision))):
            return functional.linear(input, weight, bias)
        if (kernels := self.kernels[id(weight)]) is None:  # Looked at once in each context.
            if _packed.get(weight, [None])[0] != (state := weights_state([weight])):
                _packed[weight] = state, {}
            kernels = self.kernels[id(weight)] = _packed[weight][1]
        if precision not in kernels:
            kernels[precision] = linear_kernel(weight, precision)
        return kernels[precision](input, bias)

    def _attention(self, query: Tensor, key: Tensor, value: Tensor, *more: Any, **how: Any) -> Any:
        is_plain = not more and all(
            own is None or (not isinstance(own, Tensor) and not own)
            for name, own in how.items()
            if name != "scale"
        )
        is_long = query.ndim == 4 and query.shape[2] >= _NARROWEST and query.shape == key.shape
        if is_plain and is_long and _heads_are_faster(query.dtype):
            return attention_by_head(query, key, value, how.get("scale"))
        return functional.scaled_dot_product_attention(query, key, value, *more, **how)


def linear_kernel(weight: Tensor, precision: str) -> Callable[[Tensor, Tensor | None], Tensor]:
    """A function of the input and the bias, with the weight packed as oneDNN reads it."""
    if precision == "int8":
        return _int8_kernel(weight.detach().float())
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().to(dtype), _USUAL_ROWS)
    return lambda input, bias: _product(
        input.to(dtype), packed, None if bias is None else bias.to(dtype)
    )


def _product(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


def _int8_kernel(weight: Tensor) -> Callable[[Tensor, Tensor | None], Tensor]:
    """Each token has its own scale, so no result depends on its neighbours in a batch.

    torchao's eager int8 needs VNNI: on an AVX2 processor it is many times slower than fp32.
    """
    scales = weight.abs().amax(1).clamp(min=1e-12) / _WEIGHT_STEPS
    packed = torch.ops.onednn.qlinear_prepack(
        (weight / scales[:, None]).round().to(torch.int8), None
    )
    weights = packed, scales, torch.zeros(len(weight), dtype=torch.long)
    as_floats: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
    middle = torch.tensor(_INPUT_ZERO + 0.5)

    def kernel(input: Tensor, bias: Tensor | None) -> Tensor:
        rows = input.reshape(-1, input.shape[-1]).float()
        largest = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
        scale = largest.clamp_(min=1e-12) / _INPUT_STEPS
        rounded = torch.addcmul(middle, rows, 1 / scale).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, _INPUT_ZERO, *weights, None, *as_floats
        )
        if bias is None:
            product.mul_(scale)
        else:
            torch.addcmul(bias, product, scale, out=product)
        return product.view(*input.shape[:-1], -1).to(input.dtype)

    return kernel


def attention_by_head(query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
    """On oneDNN's fp32 products. One head's scores stay in the processor's cache.

    Scores in bf16 would be quicker, but nearly double the error of DINOv2's patches.
    """
    sets, heads, tokens, width = query.shape
    read = query.new_empty(sets, tokens, heads, value.shape[-1]).transpose(1, 2)
    for n in range(sets):
        queries, keys, values = (
            own[n].to(torch.float32, memory_format=torch.contiguous_format, copy=True)
            for own in (query, key, value)
        )
        queries.mul_(scale or width**-0.5)
        for head in range(heads):
            weights = _product(queries[head], keys[head]).softmax(1)
            read[n, head] = _product(weights, values[head].T)
    return read


def quick_tanh_gelu(x: Tensor) -> Tensor:
    """GELU's tanh form, as in SigLIP, since (1 + tanh(x)) / 2 is sigmoid(2 * x)."""
    if x.dtype == torch.bfloat16:  # The exact form is within 0.0005, as bf16's rounding is.
        return functional.gelu(x)
    factor = torch.addcmul(x.new_tensor(_GELU_SLOPE), x, x, value=_GELU_SLOPE * _GELU_CUBIC)
    return factor.mul_(x).sigmoid_().mul_(x)


def _has_gain(precision: str, has_tanh: bool) -> bool:
    if precision == "int8":
        return True
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    if has_tanh and _other_gelu_is_faster(dtype):
        return True
    return _packing_is_faster(precision) or _heads_are_faster(dtype)


@cache
def _packing_is_faster(precision: str) -> bool:
    """In bf16 a tie is enough, since autocast would convert the weight at every call."""
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    input, weight = (
        torch.ones(rows, _USUAL_WIDTH, dtype=dtype) for rows in (_USUAL_ROWS, _USUAL_WIDTH)
    )
    kernel = cache(lambda: linear_kernel(weight, precision))
    gain = _gain(lambda: functional.linear(input, weight), lambda: kernel()(input, None))
    logger.debug("oneDNN's %s products are %.2f times as fast as the default.", precision, gain)
    return gain > (_CLEAR_GAIN if precision == "fp32" else 1 / _CLEAR_GAIN)


@cache
def _heads_are_faster(dtype: torch.dtype) -> bool:
    own = torch.ones(1, 4, _USUAL_ROWS, _HEAD_WIDTH, dtype=dtype)
    fused = partial(functional.scaled_dot_product_attention, own, own, own)
    return _gain(fused, partial(attention_by_head, own, own, own, None)) > _CLEAR_GAIN


@cache
def _other_gelu_is_faster(dtype: torch.dtype) -> bool:
    own = torch.linspace(-3, 3, _USUAL_ROWS * _USUAL_WIDTH).to(dtype)
    plain = partial(functional.gelu, own, approximate="tanh")
    return _gain(plain, partial(quick_tanh_gelu, own)) > _CLEAR_GAIN


def _gain(plain: Callable[[], Tensor], other: Callable[[], Tensor]) -> float:
    """How many times as fast `other` is; 0 where this build or processor lacks it."""
    # Other programs do not count towards a thread's time, but on Windows that clock is too coarse.
    clock = time.perf_counter if sys.platform == "win32" else time.thread_time

    def seconds(work: Callable[[], Tensor]) -> float:
        start = clock()
        work()
        return max(clock() - start, 1e-9)

    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            rounds = [(seconds(other), seconds(plain)) for _ in range(5)]
    except (AttributeError, RuntimeError):
        return 0.0
    others, plains = zip(*rounds, strict=True)
    return min(plains) / min(others)
