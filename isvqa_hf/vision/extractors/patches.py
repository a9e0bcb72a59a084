"""An image encoder's patches at full resolution, and a summary of them for each photo."""

import math
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from transformers import PreTrainedModel

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.grid import DEFAULT_ENCODER, GridExtractor, family_of, load_encoder
from isvqa_hf.vision.extractors.network import IMAGENET, ImageFormat, grid_boxes

DEFAULT_SUMMARY_ENCODER = "google/siglip2-base-patch16-224"
DEFAULT_PATCHES = 576
SUMMARY_ROWS = 5
"""The encoder's own token for the photo, and its patches' mean, deviation, maximum and minimum."""


class PatchExtractor(GridExtractor):
    """`SUMMARY_ROWS` regions that cover the whole photo, and then one region for each patch."""

    name = "patches"

    def __init__(
        self,
        encoder: PreTrainedModel,
        cells: int = DEFAULT_PATCHES,
        patches_per_side: int = 1,
        image_format: ImageFormat = IMAGENET,
    ) -> None:
        if cells < 2:  # Its box would be taken for a summary's.
            raise IsvqaError("One patch is the whole photo. Give --grid_cells 2 or more.")
        super().__init__(encoder, cells, patches_per_side, image_format)
        self.feature_size = encoder.config.hidden_size

    @classmethod
    def create(cls, image_encoder: str | None = None, grid_cells: int = DEFAULT_PATCHES) -> Self:
        encoder = load_encoder(name := image_encoder or DEFAULT_ENCODER)
        image_format = ImageFormat.from_pretrained(name, family_of(encoder).usual_format)
        return cls(encoder, grid_cells, 1, image_format)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        tokens, (rows, columns) = outputs[0].float(), self.grid_shape(*photo.size)
        patches = tokens[-rows * columns :]
        # The extremes keep a small defect that a mean would lose.
        summary = tokens[0], patches.mean(0), patches.std(0), patches.amax(0), patches.amin(0)
        boxes = np.concatenate([*[grid_boxes(1, 1)] * SUMMARY_ROWS, grid_boxes(rows, columns)])
        return RegionSet.of_photo(torch.cat([torch.stack(summary), patches]).half().numpy(), boxes)


class SummaryExtractor(PatchExtractor):
    """The summary alone, of a photo that is stretched to the square that the encoder knows."""

    name = "summary"
    flags = ("image_encoder",)  # type: ignore[assignment]

    @classmethod
    def create(cls, image_encoder: str | None = None) -> Self:  # type: ignore[override]
        encoder = load_encoder(name := image_encoder or DEFAULT_SUMMARY_ENCODER)
        image_format = ImageFormat.from_pretrained(name, family_of(encoder).usual_format)
        trained = min(image_format.side, encoder.config.image_size) // encoder.config.patch_size
        return cls(encoder, trained**2, 1, image_format)

    def grid_shape(self, width: int, height: int) -> tuple[int, int]:
        return math.isqrt(self.cells), math.isqrt(self.cells)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        whole = super().regions(photo, pixels, outputs)
        return RegionSet.of_photo(whole.features[:SUMMARY_ROWS].copy(), whole.boxes[:SUMMARY_ROWS])
