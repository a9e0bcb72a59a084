"""What the extractors around a pretrained network share."""

import hashlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import PreTrainedModel

from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.base import RegionExtractor

_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]
# A CPU gains nothing from a batch that outgrows its cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 350_000, 6_000_000


def unit_pixels(photo: Image.Image) -> Tensor:
    """[3, height, width], in 0..1."""
    return torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255


def standard_pixels(photo: Image.Image) -> Tensor:
    """Scaled by ImageNet's colour statistics."""
    return (unit_pixels(photo) - _IMAGENET_MEAN) / _IMAGENET_STD


def grid_boxes(rows: int, columns: int) -> NDArray[np.floating]:
    """Row by row."""
    corners = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
    return np.array(corners) / (columns, rows, columns, rows)


class NetworkExtractor(RegionExtractor):
    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network.eval()

    @abstractmethod
    def pixels(self, photo: Image.Image) -> Tensor:
        """[3, height, width], as the network takes it."""

    @abstractmethod
    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The network's outputs for a batch."""

    @abstractmethod
    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        """From one photo's rows of those outputs."""

    def __call__(self, photo: Image.Image) -> RegionSet:
        return self.extract_all([photo])[0]

    @torch.inference_mode()
    def extract_all(self, photos: Sequence[Image.Image]) -> list[RegionSet]:
        pixels = [self.pixels(photo) for photo in photos]
        device = self.network.device
        most = _CPU_BATCH_PIXELS if device.type == "cpu" else _GPU_BATCH_PIXELS
        found = {}
        for batch in _same_sized(pixels, most):
            # Always fp32, so that a stored photo's features do not depend on who extracted them.
            with torch.autocast(device.type, enabled=False):
                outputs = self.run(torch.stack([pixels[n] for n in batch]).to(device))
            for n, *own in zip(batch, *(output.cpu() for output in outputs), strict=True):
                found[n] = self.regions(photos[n], pixels[n], own)
        return [found[n] for n in range(len(photos))]

    def save_weights(self, folder: Path) -> None:
        self.network.save_pretrained(folder)

    def to(self, device: torch.device) -> Self:
        torch.nn.Module.to(self.network, device)
        return self

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {"weights": self._weights_hash}

    @cached_property
    def _weights_hash(self) -> str:
        digest = hashlib.sha256()
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()[:32]


def _same_sized(pixels: Sequence[Tensor], most_pixels: int) -> Iterator[list[int]]:
    """Batches of positions. Padding a photo to another's size would change its features."""
    by_size = defaultdict(list)
    for position, values in enumerate(pixels):
        by_size[values.shape[1:]].append(position)
    for size, positions in by_size.items():
        step = max(most_pixels // size.numel(), 1)
        yield from (positions[start : start + step] for start in range(0, len(positions), step))
