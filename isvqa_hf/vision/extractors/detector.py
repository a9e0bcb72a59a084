"""DETR's most confident objects, with their labels and colours."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file
from scipy.linalg import block_diag
from torch import Tensor
from transformers import DetrForObjectDetection, PreTrainedConfig, PreTrainedModel, ResNetConfig
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.utils.pretrained import hub_name, load_config, load_whole_model, loading
from isvqa_hf.vision.extractors.base import RegionExtractor, largest_side
from isvqa_hf.vision.extractors.grid import GridExtractor
from isvqa_hf.vision.extractors.network import IMAGENET, ImageFormat, NetworkExtractor
from isvqa_hf.vision.naming import color_name, middle_of

_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_RESNET = re.compile(r"(model\.backbone\.conv_encoder\.model\.)(?:layer(\d)\.(\d+)\.)?(.*)\.(\w+)")
_PARTS = {"conv": "convolution", "bn": "normalization"}
_SHORTCUT = {"downsample.0": "shortcut.convolution", "downsample.1": "shortcut.normalization"}


def load_detr(name: str) -> DetrForObjectDetection:
    """A tensor that the checkpoint does not fill is an error."""
    config = load_config(name)
    if config.model_type != "detr":
        raise IsvqaError(f"{name} is a {config.model_type} model. The detector must be a DETR.")
    if config.backbone_config.model_type != "timm_backbone":
        return load_whole_model(DetrForObjectDetection, name)

    config.backbone_config = _without_timm(name, config)
    with loading(name):
        theirs = load_file(str(cached_file(name, SAFE_WEIGHTS_NAME)))
    weights = {_our_name(k): v for k, v in theirs.items() if "num_batches_tracked" not in k}
    return load_whole_model(DetrForObjectDetection, name, config=config, state_dict=weights)


def _without_timm(name: str, config: PreTrainedConfig) -> ResNetConfig:
    depths = _RESNET_DEPTHS.get(config.backbone_config.backbone)
    if depths is None or config.dilation:
        raise IsvqaError(f"{name} needs timm. Use a DETR on an undilated ResNet-50 or ResNet-101.")
    return ResNetConfig.from_dict({"depths": depths, "out_features": ["stage4"]})


def _our_name(name: str) -> str:
    if not (match := _RESNET.fullmatch(name)):
        return name
    prefix, stage, block, module, tensor = match.groups()
    if stage is None:
        return f"{prefix}embedder.embedder.{_PARTS[module[:-1]]}.{tensor}"
    inner = _SHORTCUT.get(module) or f"layer.{int(module[-1]) - 1}.{_PARTS[module[:-1]]}"
    return f"{prefix}encoder.stages.{int(stage) - 1}.layers.{block}.{inner}.{tensor}"


DEFAULT_DETECTOR = "facebook/detr-resnet-50"

_LONGEST_TO_SHORTEST = 1333 / 800  # As in DETR's training.
_GAIN = 2  # Colour and confidence are four numbers beside hundreds.


class DetectorExtractor(NetworkExtractor):
    """Each region has the detector's state for it, its mean colour and its confidence.

    Args:
        short_side: Pixels. DETR was trained on 480 to 800; time grows with the square.
    """

    name = "detector"
    flags = ("detector",)

    def __init__(
        self,
        network: PreTrainedModel,
        regions: int = 36,
        short_side: int = 480,
        *,
        image_format: ImageFormat = IMAGENET,
    ) -> None:
        super().__init__(network)
        self.image_format = image_format
        self.most = regions
        self.short_side = self.needed_side = short_side

    @property
    def feature_size(self) -> int:  # type: ignore[override]
        return int(self.network.config.d_model) + 4

    @classmethod
    def create(cls, detector: str | None = None) -> Self:
        name = detector or DEFAULT_DETECTOR
        extractor = cls(load_detr(name), image_format=ImageFormat.from_pretrained(name, IMAGENET))
        extractor.base_model = hub_name(name)
        return extractor

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        sizes = settings["regions"], settings["short_side"]
        return cls(load_detr(str(folder)), *sizes, image_format=ImageFormat.from_settings(settings))

    @property
    def object_names(self) -> list[str]:
        labels: Any = self.network.config.id2label
        return sorted(set(labels.values()))

    @property
    def settings(self) -> dict[str, Any]:
        return {"regions": self.most, "short_side": self.short_side} | self.image_format.settings

    def pixels(self, photo: Image.Image) -> Tensor:
        scale = self.short_side / max(min(photo.size), max(photo.size) / _LONGEST_TO_SHORTEST)
        width, height = (max(round(side * scale), 1) for side in photo.size)
        return self.image_format.pixels(photo.resize((width, height), Image.Resampling.BILINEAR))

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        network: Any = self.network
        states = network.model(pixels).last_hidden_state.float()
        # In bf16 a box's corners would be pixels off. The heads are too small to cost time.
        with torch.autocast(states.device.type, enabled=False):
            boxes = network.bbox_predictor(states).sigmoid()
            return network.class_labels_classifier(states), boxes, states

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        logits, all_boxes, states = outputs
        # The last class is "no object".
        confidences, classes = logits.softmax(-1)[:, :-1].max(-1)
        kept = confidences.argsort(descending=True, stable=True)[: self.most]
        centres, sizes = all_boxes[kept].split(2, dim=-1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1).clamp(0, 1)

        patches = [middle_of(photo, box) for box in boxes.tolist()]
        colors = torch.stack([IMAGENET.pixels(patch).mean((1, 2)) for patch in patches])
        extras = _GAIN * torch.cat([colors, confidences[kept, None]], dim=-1)
        features = torch.cat([states[kept], extras], dim=-1)
        labels: Any = self.network.config.id2label
        detections = [
            Detection(labels[classes[query].item()], color_name(patch), confidences[query].item())
            for query, patch in zip(kept, patches, strict=True)
        ]
        return RegionSet.of_photo(features.half().numpy(), boxes.numpy(), detections)


class ObjectExtractor(DetectorExtractor):
    """The same objects, each with only the number of its label, from 1, and its confidence."""

    name = "objects"
    feature_size = 2

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        objects, labels = super().regions(photo, pixels, outputs), self.object_names
        rows = [(1 + labels.index(own.label), own.confidence) for own in objects.detections if own]
        return replace(objects, features=np.array(rows, dtype=np.float16))


class CombinedExtractor(RegionExtractor):
    """Each kind of region has its own feature columns, so a model learns a projection for each."""

    name = "grid+detector"
    flags = (*GridExtractor.flags, *DetectorExtractor.flags)
    best_first = False

    def __init__(self, grid: GridExtractor, detector: DetectorExtractor) -> None:
        self.parts = (grid, detector)
        self.feature_size = grid.feature_size + detector.feature_size
        self.needed_side = largest_side(self.parts)
        self.base_model = grid.base_model

    @classmethod
    def create(cls, detector: str | None = None, **grid_flags: Any) -> Self:
        return cls(GridExtractor.create(**grid_flags), DetectorExtractor.create(detector))

    @classmethod
    def flags_of(cls, identity: Mapping[str, Any]) -> dict[str, Any]:
        return GridExtractor.flags_of(identity["grid"])

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        return cls(
            GridExtractor.load(folder / "grid", settings["grid"]),
            DetectorExtractor.load(folder / "detector", settings["detector"]),
        )

    def save_weights(self, folder: Path) -> None:
        for part in self.parts:
            part.save_weights(folder / part.name)

    def to(self, device: torch.device) -> Self:
        for part in self.parts:
            part.to(device)
        return self

    def set_precision(self, precision: str) -> None:
        super().set_precision(precision)
        for part in self.parts:
            part.set_precision(precision)

    @property
    def object_names(self) -> list[str]:
        return self.parts[1].object_names

    @property
    def settings(self) -> dict[str, Any]:
        return {part.name: part.settings for part in self.parts}

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name} | {part.name: part.identity for part in self.parts}

    def __call__(self, photo: Image.Image) -> RegionSet:
        return self.join(*(part(photo) for part in self.parts))

    def extract_all(self, photos: Sequence[Image.Image]) -> list[RegionSet]:
        return list(map(self.join, *(part.extract_all(photos) for part in self.parts)))

    @staticmethod
    def join(cells: RegionSet, objects: RegionSet) -> RegionSet:
        return RegionSet.of_photo(
            block_diag(cells.features, objects.features),
            np.concatenate([cells.boxes, objects.boxes]),
            [None] * len(cells.boxes) + list(objects.detections),
        )
