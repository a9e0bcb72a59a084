"""Telling weights apart by their content."""

import hashlib
from collections.abc import Iterable

import torch
from cachetools import LRUCache
from torch import Tensor
from xxhash import xxh3_128

_SAMPLES = 1024
_known: LRUCache[bytes, str] = LRUCache(64)


def weights_fingerprint(tensors: Iterable[Tensor]) -> str:
    """The same on every machine. Tensors are read once, however many models share them."""
    tensors = list(tensors)
    if (state := weights_state(tensors)) not in _known:
        digest = hashlib.sha256()
        for tensor in tensors:
            digest.update(_bytes(tensor))
        _known[state] = digest.hexdigest()[:32]
    return _known[state]


def weights_state(tensors: Iterable[Tensor]) -> bytes:
    """A quick mark, valid within this process, that changes when the tensors do.

    Fused optimizers leave a tensor's version as it is, so some of its values go in too.
    """
    digest = xxh3_128()
    for tensor in tensors:
        version = 0 if tensor.is_inference() else tensor._version
        digest.update(repr((tensor.data_ptr(), tensor.shape, version)).encode())
        count = tensor.numel()
        step = 1 if count <= _SAMPLES else 64 * count // _SAMPLES | 1
        digest.update(_bytes(tensor.detach().flatten()[::step]))
    return digest.digest()


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data
