"""Extractors without weights, for drawings: coloured patches, and a simulated detector."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from isvqa_hf.records import Detection, RegionSet
from isvqa_hf.vision.extractors.base import RegionExtractor
from isvqa_hf.vision.naming import color_name, middle_of

_LONGEST_SIDE = 256
_MIN_CONTRAST = 40  # Of 255, in the channel that differs most from the background.


class BlobExtractor(RegionExtractor):
    """The whole picture and its largest blobs, each as a small silhouette and a mean colour."""

    name = "blobs"
    needed_side = _LONGEST_SIDE

    def __init__(self, max_blobs: int = 36, silhouette_side: int = 5) -> None:
        self.max_blobs = max_blobs
        self.silhouette_side = silhouette_side
        self.feature_size = silhouette_side**2 + 3

    @property
    def settings(self) -> dict[str, Any]:
        return {"max_blobs": self.max_blobs, "silhouette_side": self.silhouette_side}

    def __call__(self, photo: Image.Image) -> RegionSet:
        small = photo.copy()
        small.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        pixels = np.asarray(small).astype(np.int16)
        background = np.median(pixels[::4, ::4], axis=(0, 1)).astype(np.int16)
        labels, _ = ndimage.label(np.abs(pixels - background).max(-1) > _MIN_CONTRAST)
        windows = ndimage.find_objects(labels)
        largest = np.argsort(-np.bincount(labels.ravel())[1:], kind="stable")[: self.max_blobs]

        features = [np.concatenate([np.zeros(self.silhouette_side**2), _colour(background)])]
        boxes = [(0, 0, *small.size)]
        for blob in largest:
            rows, columns = window = windows[blob]
            inside = labels[window] == blob + 1
            colour = _colour(pixels[window][inside].mean(0))
            features.append(np.concatenate([self._silhouette(inside), colour]))
            boxes.append((columns.start, rows.start, columns.stop, rows.stop))
        scale = (*small.size, *small.size)
        return RegionSet.of_photo(np.array(features, dtype=np.float16), np.array(boxes) / scale)

    def fill(self, features: NDArray[np.floating]) -> float:
        """The share of its box that the blob with these features covers."""
        return float(features[: self.silhouette_side**2].mean()) / 2 + 1

    def _silhouette(self, inside: NDArray[np.bool_]) -> NDArray[np.floating]:
        size = (self.silhouette_side, self.silhouette_side)
        shrunk = Image.fromarray(inside.astype(np.float32)).resize(size, Image.Resampling.BOX)
        return 2 * np.asarray(shrunk).ravel() - 2


def _colour(rgb: NDArray[Any]) -> NDArray[np.floating]:
    """Scaled so that three numbers weigh about as much as the silhouette."""
    return (rgb - 128) / 64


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
