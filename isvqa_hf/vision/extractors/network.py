"""What the extractors around a pretrained network share."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import PreTrainedModel

from isvqa_hf.vision.extractors.base import RegionExtractor

_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406])[:, None, None]
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225])[:, None, None]


def standard_pixels(photo: Image.Image) -> Tensor:
    """[3, height, width], scaled by ImageNet's colour statistics."""
    pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255
    return (pixels - _IMAGENET_MEAN) / _IMAGENET_STD


class NetworkExtractor(RegionExtractor):
    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network.eval()

    def run(self, pixels: Tensor) -> Any:
        # Always fp32, so that a stored photo's features do not depend on who extracted them.
        with torch.autocast(self.network.device.type, enabled=False):
            return self.network(pixels[None].to(self.network.device))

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
