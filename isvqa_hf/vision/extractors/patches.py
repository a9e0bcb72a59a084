"""An image encoder's patches at full resolution, and summaries of them for each photo."""

import math
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.grid import DEFAULT_ENCODER, GridExtractor, family_of, load_encoder
from isvqa_hf.vision.extractors.network import IMAGENET, ImageFormat, grid_boxes

DEFAULT_SUMMARY_ENCODER = "google/siglip2-base-patch16-224"
DEFAULT_PATCHES = 576
SUMMARY_ROWS = 5
"""The encoder's own token for the photo, and its patches' mean, deviation, maximum and minimum."""

# The last layer says what a thing is. Earlier ones keep more of its texture, size and edges.
_INNER_DEPTHS = (0.5, 0.75)


class PatchExtractor(GridExtractor):
    """Summaries of the last layer and of `inner_layers`, and then the deepest inner one's patches.

    A summary is `SUMMARY_ROWS` regions that cover the whole photo.
    """

    name = "patches"

    def __init__(
        self,
        encoder: PreTrainedModel,
        cells: int = DEFAULT_PATCHES,
        image_format: ImageFormat = IMAGENET,
    ) -> None:
        if cells < 2:  # Its box would be taken for a summary's.
            raise IsvqaError("One patch is the whole photo. Give --grid_cells 2 or more.")
        super().__init__(encoder, cells, 1, image_format)
        self.feature_size = encoder.config.hidden_size
        layers = {int(depth * encoder.config.num_hidden_layers) for depth in _INNER_DEPTHS}
        self.inner_layers = sorted(layers - {0})
        self.summary_count = 1 + len(self.inner_layers)

    @classmethod
    def create(cls, image_encoder: str | None = None, grid_cells: int = DEFAULT_PATCHES) -> Self:
        encoder = load_encoder(name := image_encoder or DEFAULT_ENCODER)
        image_format = ImageFormat.from_pretrained(name, family_of(encoder).usual_format)
        return cls(encoder, grid_cells, image_format)

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        own = cls(load_encoder(str(folder)), settings["cells"], ImageFormat.from_settings(settings))
        if settings.get("inner_layers") != own.inner_layers:
            raise IsvqaError(f"{folder} was made to read other layers. Train the model again.")
        return own

    @property
    def settings(self) -> dict[str, Any]:
        return {"cells": self.cells, "inner_layers": self.inner_layers} | self.image_format.settings

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        output = self._output(pixels, output_hidden_states=True)
        inner = (output.hidden_states[layer].float() for layer in self.inner_layers)
        # Only the last layer's output has been normalised, and long tokens would swamp the rest.
        normed = (functional.layer_norm(tokens, tokens.shape[-1:]) for tokens in inner)
        return family_of(self.network).tokens(self.network, output), *normed

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        rows, columns = self.grid_shape(*photo.size)
        summaries = _summaries(outputs, rows * columns)
        features = torch.cat([summaries, outputs[-1][-rows * columns :]])
        boxes = np.concatenate([*[grid_boxes(1, 1)] * len(summaries), grid_boxes(rows, columns)])
        return RegionSet.of_photo(features.half().numpy(), boxes)


def _summaries(layers: list[Tensor], patch_count: int) -> Tensor:
    """The extremes keep a small defect that a mean would lose."""
    rows: list[Tensor] = []
    for tokens in layers:
        mean = (patches := tokens[-patch_count:]).mean(0)
        whole = tokens[0] if len(tokens) > patch_count else mean
        # torch's own `std` is ten times slower down a column.
        deviation = ((patches - mean).square().sum(0) / (patch_count - 1)).sqrt()
        rows += whole, mean, deviation, patches.amax(0), patches.amin(0)
    return torch.stack(rows)


class SummaryExtractor(PatchExtractor):
    """The summaries alone, of a photo that is stretched to the square that the encoder knows."""

    name = "summary"
    flags = ("image_encoder",)  # type: ignore[assignment]

    @classmethod
    def create(cls, image_encoder: str | None = None) -> Self:  # type: ignore[override]
        encoder = load_encoder(name := image_encoder or DEFAULT_SUMMARY_ENCODER)
        image_format = ImageFormat.from_pretrained(name, family_of(encoder).usual_format)
        trained = min(image_format.side, encoder.config.image_size) // encoder.config.patch_size
        return cls(encoder, trained**2, image_format)

    def grid_shape(self, width: int, height: int) -> tuple[int, int]:
        return math.isqrt(self.cells), math.isqrt(self.cells)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        rows = _summaries(outputs, math.isqrt(self.cells) ** 2)
        return RegionSet.of_photo(rows.half().numpy(), grid_boxes(1, 1).repeat(len(rows), 0))
