"""What the extractors around a pretrained network share."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from transformers import AutoImageProcessor, PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from isvqa_hf.records import RegionSet
from isvqa_hf.utils.checksums import save_weights
from isvqa_hf.utils.fingerprints import weights_fingerprint
from isvqa_hf.utils.kernels import fast_kernels
from isvqa_hf.utils.model_folder import WEIGHTS_FILE
from isvqa_hf.utils.pretrained import hub_name, loading
from isvqa_hf.vision.extractors.base import RegionExtractor

# A CPU gains nothing from a batch that outgrows its cache.
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 350_000, 6_000_000


def unit_pixels(photo: Image.Image) -> Tensor:
    """[3, height, width], in 0..1."""
    return torch.from_numpy(np.array(photo)).permute(2, 0, 1) / 255


@dataclass(frozen=True)
class ImageFormat:
    """The image size and colour statistics that a network was trained on (default: ImageNet's).

    An extractor merges `settings` into its own, and its `load` hands them to `from_settings`.
    A model folder thus needs no image processor, and a store notices other statistics.
    """

    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    side: int = 224  # Pixels. It guides an extractor's own size settings, and is not saved.

    @classmethod
    def from_pretrained(cls, name: str, default: Self | None = None) -> Self:
        """That of the checkpoint's image processor. Without one, `default` or else an error."""
        with loading(name):
            try:
                processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            except OSError:
                if default is None:
                    raise
                return default
        size = processor.crop_size if processor.do_center_crop else processor.size
        mean, std = (
            (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        )
        # Ours is (value / 255 - mean) / std, so another rescaling goes into the statistics.
        scale = 255 * (processor.rescale_factor if processor.do_rescale else 1)
        mean, std = (tuple((np.broadcast_to(x, 3) / scale).round(8).tolist()) for x in (mean, std))
        return cls(mean, std, size.get("shortest_edge") or size.get("height") or cls.side)

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        mean, std = settings.get("image_mean", cls.mean), settings.get("image_std", cls.std)
        return cls(tuple(mean), tuple(std))

    @property
    def settings(self) -> dict[str, Any]:
        """Empty for ImageNet's statistics, which is how stores and model folders record those."""
        if (self.mean, self.std) == (IMAGENET.mean, IMAGENET.std):
            return {}
        return {"image_mean": list(self.mean), "image_std": list(self.std)}

    def pixels(self, photo: Image.Image) -> Tensor:
        """[3, height, width], normalised. The photo is not resized."""
        mean, std = torch.tensor([self.mean, self.std])[..., None, None]
        return (unit_pixels(photo) - mean) / std


IMAGENET = ImageFormat()


def grid_boxes(rows: int, columns: int) -> NDArray[np.floating]:
    """Row by row."""
    corners = [(x, y, x + 1, y + 1) for y in range(rows) for x in range(columns)]
    return np.array(corners) / (columns, rows, columns, rows)


class NetworkExtractor(RegionExtractor):
    def __init__(self, network: PreTrainedModel) -> None:
        self.network = network.eval()
        self.base_model = hub_name(network.config.name_or_path)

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
            with fast_kernels([self.network], self.precision, device):
                outputs = self.run(torch.stack([pixels[n] for n in batch]).to(device))
            for n, *own in zip(batch, *(_plain(output) for output in outputs), strict=True):
                found[n] = self.regions(photos[n], pixels[n], own)
        return [found[n] for n in range(len(photos))]

    def save_weights(self, folder: Path) -> None:
        """As `save_pretrained` would, whose file has no room for a checksum."""
        network = self.network
        tied = network.all_tied_weights_keys
        tensors = {name: own for name, own in network.state_dict().items() if name not in tied}
        network.config.save_pretrained(folder)
        save_weights(revert_weight_conversion(network, tensors), folder / WEIGHTS_FILE)

    def to(self, device: torch.device) -> Self:
        torch.nn.Module.to(self.network, device)
        return self

    @property
    def identity(self) -> dict[str, Any]:
        weights = weights_fingerprint(self.network.state_dict().values())
        return super().identity | {"weights": weights}


def _plain(output: Tensor) -> Tensor:
    return (output.float() if output.is_floating_point() else output).cpu()


def _same_sized(pixels: Sequence[Tensor], most_pixels: int) -> Iterator[list[int]]:
    """Batches of positions. Padding a photo to another's size would change its features."""
    by_size = defaultdict(list)
    for position, values in enumerate(pixels):
        by_size[values.shape[1:]].append(position)
    for size, positions in by_size.items():
        step = max(most_pixels // size.numel(), 1)
        yield from (positions[start : start + step] for start in range(0, len(positions), step))
