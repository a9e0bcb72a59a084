"""BLIP's frozen vision tower: one region for the whole photo, and one for each patch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
from transformers import BlipForQuestionAnswering, BlipVisionModel

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.blip.weights import DEFAULT_WEIGHTS, load_blip_config
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.utils.pretrained import load_whole_model
from isvqa_hf.vision.extractors import DetectorExtractor, register_extractor
from isvqa_hf.vision.extractors.network import ImageFormat, NetworkExtractor, grid_boxes

OBJECT_COLUMNS = 2
_LARGEST_IMAGE_SIZE = 1024
_LEAST_CONFIDENCE = 0.5


@register_extractor
class BlipPatchExtractor(NetworkExtractor):
    """With a detector, its objects follow the patches, and each patch gets the label of one.

    The features then have two more columns, which only an object fills: the number of its label,
    from 1, and its confidence.
    """

    name = "blip_patches"
    flags = ("image_encoder", "image_size", "detector")
    best_first = False

    def __init__(
        self,
        network: Any,
        image_size: int,
        image_format: ImageFormat,
        detector: DetectorExtractor | None = None,
    ) -> None:
        super().__init__(network)
        patch = network.config.patch_size
        if image_size % patch or image_size > _LARGEST_IMAGE_SIZE:
            raise IsvqaError(
                f"--image_size is {image_size}. Give a multiple of {patch}, up to "
                f"{_LARGEST_IMAGE_SIZE}."
            )
        self.image_size, self.image_format, self.detector = image_size, image_format, detector
        self.feature_size = network.config.hidden_size + OBJECT_COLUMNS * bool(detector)
        self.needed_side = max(image_size, detector.short_side if detector else 0)
        self.boxes = np.concatenate([grid_boxes(1, 1), grid_boxes(*[image_size // patch] * 2)])

    @classmethod
    def create(
        cls,
        image_encoder: str | None = None,
        image_size: int | None = None,
        detector: str | None = None,
    ) -> Self:
        trained_size = load_blip_config(
            name := image_encoder or DEFAULT_WEIGHTS
        ).vision_config.image_size
        return cls(
            load_whole_model(BlipForQuestionAnswering, name).vision_model,
            image_size or trained_size,
            ImageFormat.from_pretrained(name),
            DetectorExtractor.create(detector) if detector else None,
        )

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        labelling = settings.get("labelled_by")
        return cls(
            load_whole_model(BlipVisionModel, folder),
            settings["image_size"],
            ImageFormat.from_settings(settings),
            DetectorExtractor.load(folder / "detector", labelling) if labelling else None,
        )

    def save_weights(self, folder: Path) -> None:
        super().save_weights(folder)
        if self.detector:
            self.detector.save_weights(folder / "detector")

    def to(self, device: torch.device) -> Self:
        if self.detector:
            self.detector.to(device)
        return super().to(device)

    @property
    def settings(self) -> dict[str, Any]:
        labelling = {"labelled_by": self.detector.settings} if self.detector else {}
        return {"image_size": self.image_size} | self.image_format.settings | labelling

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | ({"labelled_by": self.detector.identity} if self.detector else {})

    @property
    def object_names(self) -> list[str]:
        return self.detector.object_names if self.detector else []

    @property
    def regions_per_photo(self) -> int:
        if self.detector is None:
            return len(self.boxes)
        return len(self.boxes) + min(self.detector.most, self.detector.network.config.num_queries)

    def pixels(self, photo: Image.Image) -> Tensor:
        square = photo.resize((self.image_size, self.image_size), Image.Resampling.BICUBIC)
        return self.image_format.pixels(square)

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        tower: Any = self.network
        states = tower.embeddings(pixels, interpolate_pos_encoding=True)
        for layer in tower.encoder.layers:
            states = run_layer(layer, states)
        return (tower.post_layernorm(states),)

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        return RegionSet.of_photo(outputs[0].half().numpy(), self.boxes)

    def extract_all(self, photos: Sequence[Image.Image]) -> list[RegionSet]:
        patches = super().extract_all(photos)
        if self.detector is None:
            return patches
        pairs = zip(patches, self.detector.extract_all(photos), strict=True)
        return [with_objects(own, objects, self.object_names) for own, objects in pairs]


def with_objects(patches: RegionSet, objects: RegionSet, labels: list[str]) -> RegionSet:
    found = [detection for detection in objects.detections if detection]
    features = np.pad(patches.features, ((0, len(found)), (0, OBJECT_COLUMNS)))
    features[len(patches.features) :, -OBJECT_COLUMNS:] = [
        (1 + labels.index(own.label), own.confidence) for own in found
    ]
    boxes = np.concatenate([patches.boxes, objects.boxes])
    return RegionSet.of_photo(features, boxes, [*labels_of(patches.boxes, objects), *found])


def run_layer(layer: Any, states: Tensor) -> Tensor:
    """As transformers computes it, but with fused attention, which its BLIP lacks."""
    attention = layer.self_attn
    heads = attention.qkv(layer.layer_norm1(states)).unflatten(-1, (3, attention.num_heads, -1))
    read = functional.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4))
    states = attention.projection(read.transpose(1, 2).flatten(2)).add_(states)
    return layer.mlp(layer.layer_norm2(states)).add_(states)


def labels_of(boxes: Any, objects: RegionSet) -> tuple[Detection | None, ...]:
    """`objects` come surest first. The first box, the whole photo's, gets no label."""
    centres = (boxes[1:, None, :2] + boxes[1:, None, 2:]) / 2
    inside = ((objects.boxes[:, :2] <= centres) & (centres <= objects.boxes[:, 2:])).all(-1)
    inside &= [
        bool(found and found.confidence >= _LEAST_CONFIDENCE) for found in objects.detections
    ]
    return None, *(objects.detections[row.argmax()] if row.any() else None for row in inside)
