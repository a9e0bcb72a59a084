"""An image encoder's patches, pooled into a grid, and the families of encoders that it takes."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import RegionSet
from isvqa_hf.utils.pretrained import load_config, load_model
from isvqa_hf.vision.extractors.network import IMAGENET, ImageFormat, NetworkExtractor, grid_boxes


class EncoderFamily(NamedTuple):
    model_class: str  # Its name in transformers, which imports a class only once it is asked for.
    # From the encoder and its output. The whole photo's comes first, and the patches last.
    tokens: Callable[[Any, Any], Tensor]
    options: Mapping[str, Any] = {"interpolate_pos_encoding": True}  # To read any size of photo.
    patches_per_side: int | None = None  # Of a cell. None stays near the training resolution.
    usual_format: ImageFormat | None = None  # For a checkpoint without an image processor.


def _vit_tokens(encoder: Any, output: Any) -> Tensor:
    return output.last_hidden_state


def _clip_tokens(encoder: Any, output: Any) -> Tensor:
    """CLIP normalises only its class token, and the raw patches are of another scale."""
    return encoder.post_layernorm(output.last_hidden_state)


def _siglip_tokens(encoder: Any, output: Any) -> Tensor:
    """SigLIP has no class token. Its attention pooling, where it has one, stands for the photo."""
    patches = output.last_hidden_state
    whole = patches.mean(1) if output.pooler_output is None else output.pooler_output
    return torch.cat([whole[:, None], patches], dim=1)


# DINOv2 was trained at several resolutions, so its cells need not shrink as their number grows.
_DINOV2 = EncoderFamily("AutoModel", _vit_tokens, {}, patches_per_side=3, usual_format=IMAGENET)
_CLIP = EncoderFamily("CLIPVisionModel", _clip_tokens)
_SIGLIP = EncoderFamily("SiglipVisionModel", _siglip_tokens)
_FAMILIES = {
    "dinov2": _DINOV2,
    "dinov2_with_registers": _DINOV2,
    "clip": _CLIP,
    "clip_vision_model": _CLIP,
    "siglip": _SIGLIP,
    "siglip_vision_model": _SIGLIP,
    "vit": EncoderFamily("ViTModel", _vit_tokens),
}


def family_of(encoder: PreTrainedModel) -> EncoderFamily:
    return _FAMILIES[encoder.config.model_type]


def load_encoder(name: str) -> PreTrainedModel:
    """Of an image-text model, only the vision tower. A missing tensor is an error."""
    model_type = load_config(name).model_type
    if model_type not in _FAMILIES:
        raise IsvqaError(
            f"{name} is a {model_type} model. The grid needs a DINOv2, SigLIP, CLIP or ViT encoder."
        )
    encoder, info = load_model(getattr(transformers, _FAMILIES[model_type].model_class), name)
    # ViT's pooler is not used. Classifiers' checkpoints lack it, and it would then be random.
    encoder.pooler = None
    if missing := sorted(key for key in info["missing_keys"] if not key.startswith("pooler.")):
        raise IsvqaError(f"{name} lacks weights, such as {missing[0]}. Copy or fetch it again.")
    return encoder


DEFAULT_ENCODER = "facebook/dinov2-small"
DEFAULT_CELLS = 48

_COLOR_GAIN = 4  # Three numbers have to be heard beside hundreds.


class GridExtractor(NetworkExtractor):
    """One region for the whole photo and about `cells` for its parts. Nothing is cropped away.

    Each has the encoder's features and its mean colour, which such encoders learn to ignore.
    """

    name = "grid"
    flags = ("image_encoder", "grid_cells")
    best_first = False

    def __init__(
        self,
        encoder: PreTrainedModel,
        cells: int = DEFAULT_CELLS,
        patches_per_side: int = 3,
        image_format: ImageFormat = IMAGENET,
    ) -> None:
        super().__init__(encoder)
        self.image_format = image_format
        self.cells = cells
        self.patches_per_side = patches_per_side
        self.feature_size = encoder.config.hidden_size + 3
        self._cell = patches_per_side * encoder.config.patch_size
        self.needed_side = math.ceil(math.sqrt(cells)) * self._cell

    @classmethod
    def create(cls, image_encoder: str | None = None, grid_cells: int = DEFAULT_CELLS) -> Self:
        name = image_encoder or DEFAULT_ENCODER
        encoder = load_encoder(name)
        family = family_of(encoder)
        image_format = ImageFormat.from_pretrained(name, family.usual_format)
        # As many patches in all as the encoder saw in training, or as near as whole cells allow.
        fitting = round(image_format.side / encoder.config.patch_size / math.sqrt(grid_cells))
        return cls(encoder, grid_cells, family.patches_per_side or max(fitting, 1), image_format)

    @classmethod
    def flags_of(cls, identity: Mapping[str, Any]) -> dict[str, Any]:
        return {"grid_cells": identity["cells"]}

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        sizes = settings["cells"], settings["patches_per_side"]
        return cls(load_encoder(str(folder)), *sizes, ImageFormat.from_settings(settings))

    @property
    def settings(self) -> dict[str, Any]:
        sizes = {"cells": self.cells, "patches_per_side": self.patches_per_side}
        return sizes | self.image_format.settings

    def grid_shape(self, width: int, height: int) -> tuple[int, int]:
        """Rows and columns of nearly square cells."""
        rows = min(max(round(math.sqrt(self.cells * height / width)), 1), self.cells)
        return rows, round(self.cells / rows)

    def pixels(self, photo: Image.Image) -> Tensor:
        rows, columns = self.grid_shape(*photo.size)
        size = columns * self._cell, rows * self._cell
        return self.image_format.pixels(photo.resize(size, Image.Resampling.BICUBIC))

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return (family_of(self.network).tokens(self.network, self._output(pixels)),)

    def _output(self, pixels: Tensor, **options: Any) -> Any:
        # Otherwise SigLIP's tokens come out transposed, and every layer copies them.
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        return self.network(pixels, **family_of(self.network).options, **options)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        [tokens], side = outputs, self.patches_per_side
        rows, columns = self.grid_shape(*photo.size)
        patches = tokens[-rows * columns * side**2 :].T.unflatten(1, (rows * side, columns * side))
        colors = _COLOR_GAIN * functional.avg_pool2d(pixels, self._cell)
        parts = torch.cat([functional.avg_pool2d(patches, side), colors])
        whole = torch.cat([tokens[0], colors.mean((1, 2))])

        features = torch.cat([whole[None], parts.flatten(1).T])
        boxes = np.concatenate([grid_boxes(1, 1), grid_boxes(rows, columns)])
        return RegionSet.of_photo(features.half().numpy(), boxes)
