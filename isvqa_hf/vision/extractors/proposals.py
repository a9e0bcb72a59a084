"""A simulated detector for the built-in scenes, with a real one's faults."""

import zlib
from typing import Any

import numpy as np
from PIL import Image

from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.vision.colors import color_name, middle_of
from isvqa_hf.vision.extractors.base import RegionExtractor
from isvqa_hf.vision.extractors.blobs import BlobExtractor

# The share of its box that each shape fills.
_FILLS = {"triangle": 0.5, "circle": np.pi / 4, "square": 1.0}


class ProposalExtractor(RegionExtractor):
    """Proposes each blob one or more times, with shaken boxes, noisy features and some bad labels.

    It sees only pixels. They also seed the noise, so a photo always gives the same regions.

    Args:
        box_noise: The spread of each edge, as a share of the box's side.
    """

    name = "proposals"

    def __init__(
        self,
        most_proposals: int = 3,
        box_noise: float = 0.05,
        feature_noise: float = 0.3,
        label_error: float = 0.03,
    ) -> None:
        self.most_proposals = most_proposals
        self.box_noise = box_noise
        self.feature_noise = feature_noise
        self.label_error = label_error
        self._blobs = BlobExtractor(max_blobs=63 // most_proposals)
        self.feature_size = self._blobs.feature_size

    @property
    def object_names(self) -> list[str]:
        return list(_FILLS)

    @property
    def settings(self) -> dict[str, Any]:
        names = ("most_proposals", "box_noise", "feature_noise", "label_error")
        return {name: getattr(self, name) for name in names}

    def __call__(self, photo: Image.Image) -> RegionSet:
        blobs = self._blobs(photo)
        rng = np.random.default_rng(zlib.crc32(photo.tobytes()))
        sources, detections = [0], list[Detection | None]([None])  # The whole picture comes first.
        for blob in range(1, len(blobs.boxes)):
            fill = self._blobs.fill(blobs.features[blob])
            label = min(_FILLS, key=lambda shape: abs(_FILLS[shape] - fill))
            if rng.random() < self.label_error:
                label = str(rng.choice([shape for shape in _FILLS if shape != label]))
            color = color_name(middle_of(photo, blobs.boxes[blob]))
            copies = rng.integers(self.most_proposals) + 1
            sources += [blob] * copies
            detections += [Detection(label, color, c) for c in rng.uniform(0.7, 1, copies).tolist()]

        features, boxes = blobs.features[sources], blobs.boxes[sources]
        features += rng.normal(0, self.feature_noise, features.shape)
        sides = np.tile(boxes[1:, 2:] - boxes[1:, :2], 2)
        boxes[1:] += sides * rng.normal(0, self.box_noise, sides.shape)
        return RegionSet.of_photo(features, boxes.clip(0, 1), detections)
