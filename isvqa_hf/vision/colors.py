"""The everyday name of an object's colour, read from its pixels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

_SAMPLES_PER_SIDE = 16
_LEAST_SHARE = 0.4  # Below it the object has no one colour.
# Each name holds up to this hue, in degrees.
_HUES = {15: "red", 42: "orange", 70: "yellow", 170: "green", 255: "blue", 300: "purple"}
_HUES |= {340: "pink", 361: "red"}

COLOR_NAMES = (*dict.fromkeys(_HUES.values()), "brown", "black", "gray", "white")


def middle_of(photo: Image.Image, box: Sequence[float]) -> Image.Image:
    """The central half of a box given in 0..1, where the least background shows."""
    x1, y1, x2, y2 = np.multiply(box, (*photo.size, *photo.size))
    inset_x, inset_y = (x2 - x1) / 4, (y2 - y1) / 4
    left, top = min(x1 + inset_x, photo.width - 1), min(y1 + inset_y, photo.height - 1)
    window = (left, top, max(x2 - inset_x, left + 1), max(y2 - inset_y, top + 1))
    # The nearest pixel, because an average of red and white stripes would be pink.
    return photo.resize((_SAMPLES_PER_SIDE,) * 2, Image.Resampling.NEAREST, window)


def color_name(patch: Image.Image) -> str | None:
    names, counts = np.unique(_pixel_names(patch), return_counts=True)
    return str(names[counts.argmax()]) if counts.max() >= _LEAST_SHARE * counts.sum() else None


def _pixel_names(patch: Image.Image) -> NDArray[np.str_]:
    hue, saturation, value = np.asarray(patch.convert("HSV")).reshape(-1, 3).T / 255
    names = np.array(list(_HUES.values()))[np.digitize(360 * hue, list(_HUES))]
    rules = {
        "black": value < 0.2,
        "white": (saturation < 0.2) & (value > 0.72),
        "gray": saturation < 0.2,
        "brown": (names == "orange") & ((value < 0.75) | (saturation < 0.55)),
        "pink": (names == "red") & (saturation < 0.5) & (value > 0.7),
    }
    return np.select(list(rules.values()), list(rules), names)
