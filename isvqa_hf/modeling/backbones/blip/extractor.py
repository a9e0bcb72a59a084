"""BLIP's frozen vision tower: one region for the whole photo, and one for each patch."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import BlipForQuestionAnswering, BlipVisionModel

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.blip.weights import DEFAULT_WEIGHTS, load_blip_config
from isvqa_hf.records import RegionSet
from isvqa_hf.utils.pretrained import hub_name, load_whole_model
from isvqa_hf.vision.extractors import register_extractor
from isvqa_hf.vision.extractors.network import ImageFormat, NetworkExtractor, grid_boxes

_LARGEST_IMAGE_SIZE = 1024


@register_extractor
class BlipPatchExtractor(NetworkExtractor):
    name = "blip_patches"
    flags = ("image_encoder", "image_size")
    takes_detector_beside = True
    best_first = False

    def __init__(self, network: Any, image_size: int, image_format: ImageFormat) -> None:
        super().__init__(network)
        patch = network.config.patch_size
        if image_size % patch or image_size > _LARGEST_IMAGE_SIZE:
            raise IsvqaError(
                f"--image_size is {image_size}. Give a multiple of {patch}, up to "
                f"{_LARGEST_IMAGE_SIZE}."
            )
        self.image_size = self.needed_side = image_size
        self.image_format, self.feature_size = image_format, network.config.hidden_size
        self.boxes = np.concatenate([grid_boxes(1, 1), grid_boxes(*[image_size // patch] * 2)])

    @classmethod
    def create(cls, image_encoder: str | None = None, image_size: int | None = None) -> Self:
        name = image_encoder or DEFAULT_WEIGHTS
        image_size = image_size or load_blip_config(name).vision_config.image_size
        tower = load_whole_model(BlipForQuestionAnswering, name).vision_model
        extractor = cls(tower, image_size, ImageFormat.from_pretrained(name))
        extractor.base_model = hub_name(name)
        return extractor

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        tower = load_whole_model(BlipVisionModel, folder)
        return cls(tower, settings["image_size"], ImageFormat.from_settings(settings))

    @property
    def settings(self) -> dict[str, Any]:
        return {"image_size": self.image_size} | self.image_format.settings

    def pixels(self, photo: Image.Image) -> Tensor:
        square = photo.resize((self.image_size, self.image_size), Image.Resampling.BICUBIC)
        return self.image_format.pixels(square)

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        tower: Any = self.network
        states = tower.embeddings(pixels, interpolate_pos_encoding=True).float()
        for layer in tower.encoder.layers:
            states = run_layer(layer, states)
        return (tower.post_layernorm(states),)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        return RegionSet.of_photo(outputs[0].half().numpy(), self.boxes)


def run_layer(layer: Any, states: Tensor) -> Tensor:
    """As transformers computes it, but with fused attention, which its BLIP lacks.

    The updates are added in place, so that `states` stays in fp32 whatever they were computed in.
    """
    attention = layer.self_attn
    heads = attention.qkv(layer.layer_norm1(states)).unflatten(-1, (3, attention.num_heads, -1))
    read = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
    states.add_(attention.projection(read.transpose(1, 2).flatten(2)))
    return states.add_(layer.mlp(layer.layer_norm2(states)))
