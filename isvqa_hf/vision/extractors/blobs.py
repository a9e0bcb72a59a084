"""An extractor without weights, for drawings: each patch that differs from the background."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.base import RegionExtractor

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
