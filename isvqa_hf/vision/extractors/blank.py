"""The extractor of models that read only the question."""

from typing import Any

import numpy as np
from PIL import Image

from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.base import RegionExtractor


class BlankExtractor(RegionExtractor):
    """One empty region for any photo, which is therefore never opened and need not exist."""

    name = "none"
    reads_photos = False
    feature_size = 1

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def __call__(self, photo: Image.Image | None = None) -> RegionSet:
        return RegionSet.of_photo(np.zeros((1, 1), dtype=np.float16), np.array([[0, 0, 1, 1]]))
