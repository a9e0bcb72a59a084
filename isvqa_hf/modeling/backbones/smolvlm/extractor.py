"""A vision-language model's frozen half: the tokens that its language model reads for a photo."""

import math
from pathlib import Path
from typing import Any, Self

import torch
from PIL import Image
from torch import Tensor
from transformers import AutoModel, PreTrainedModel

from isvqa_hf.modeling.backbones.smolvlm.weights import DEFAULT_WEIGHTS, load_vlm_config
from isvqa_hf.records import RegionSet
from isvqa_hf.utils.pretrained import load_whole_model
from isvqa_hf.vision.extractors import register_extractor
from isvqa_hf.vision.extractors.network import NetworkExtractor, grid_boxes, unit_pixels


@register_extractor
class ImageTokenExtractor(NetworkExtractor):
    """The whole photo as one square tile. Each token gets the box of the cell that it came from."""

    name = "image_tokens"
    flags = ("image_encoder",)
    best_first = False

    def __init__(self, network: PreTrainedModel) -> None:
        super().__init__(network)
        self.feature_size = network.config.text_config.hidden_size
        self.needed_side = network.config.vision_config.image_size

    @classmethod
    def create(cls, image_encoder: str | None = None) -> Self:
        load_vlm_config(name := image_encoder or DEFAULT_WEIGHTS)
        network = load_whole_model(AutoModel, name)
        # The model folder holds the language model already.
        del network.text_model.layers[:]
        network.text_model.embed_tokens = torch.nn.Embedding.from_pretrained(
            torch.zeros(1, network.config.text_config.hidden_size)
        )
        network.config.text_config.update(
            {"num_hidden_layers": 0, "vocab_size": 1, "pad_token_id": None}
            | {"bos_token_id": None, "eos_token_id": None}
        )
        return cls(network)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        return cls(load_whole_model(AutoModel, folder))

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def pixels(self, photo: Image.Image) -> Tensor:
        side = self.network.config.vision_config.image_size
        return 2 * unit_pixels(photo.resize((side, side), Image.Resampling.LANCZOS)) - 1

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        network: Any = self.network
        return (network.connector(network.vision_model(pixels).last_hidden_state),)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        [tokens] = outputs
        side = math.isqrt(len(tokens))
        return RegionSet.of_photo(tokens.half().numpy(), grid_boxes(side, side))
