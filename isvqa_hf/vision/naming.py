"""Everyday words for what a detector finds: colours, and the labels that a question speaks of."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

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


_IRREGULAR_PLURALS = {
    "child": "children",
    "knife": "knives",
    "leaf": "leaves",
    "man": "men",
    "mouse": "mice",
    "person": "people",
    "shelf": "shelves",
    "woman": "women",
}

# What people call COCO's classes.
_EVERYDAY_NAMES = {
    "airplane": "aeroplane, aircraft, jet, plane",
    "backpack": "bag, rucksack",
    "baseball bat": "bat",
    "baseball glove": "glove",
    "bicycle": "bike",
    "boat": "ship",
    "bus": "vehicle",
    "car": "automobile, sedan, suv, taxi, van, vehicle",
    "cat": "kitten",
    "cell phone": "cellphone, mobile phone, phone, smartphone",
    "chair": "armchair, seat, stool",
    "couch": "settee, sofa",
    "cow": "bull, cattle",
    "cup": "mug",
    "dining table": "desk, table",
    "dog": "puppy",
    "donut": "doughnut",
    "fire hydrant": "hydrant",
    "hair drier": "hair dryer, hairdryer",
    "handbag": "bag, purse",
    "hot dog": "hotdog",
    "laptop": "computer",
    "microwave": "microwave oven",
    "motorcycle": "bike, motorbike, scooter, vehicle",
    "oven": "cooker, stove",
    "person": "adult, boy, child, cyclist, girl, guy, human, kid, lady, man, pedestrian, woman",
    "potted plant": "plant",
    "refrigerator": "fridge",
    "remote": "remote control",
    "scissors": "scissor",
    "sheep": "lamb",
    "sink": "basin, washbasin",
    "skis": "ski",
    "sports ball": "ball, football",
    "stop sign": "sign",
    "suitcase": "luggage",
    "teddy bear": "teddy",
    "tennis racket": "racket, racquet",
    "traffic light": "stoplight, traffic signal",
    "truck": "lorry, pickup, van, vehicle",
    "tv": "monitor, screen, television",
    "wine glass": "glass",
}


class LabelMatcher:
    """Whole words, in the singular or plural, by the label itself or an everyday name for it."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._labels_of: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
        for label in labels:
            for name in (label, *_EVERYDAY_NAMES.get(" ".join(_words(label)), "").split(",")):
                for form in _forms(_words(name)):
                    self._labels_of[form].add(label)
        self._longest = max(map(len, self._labels_of), default=1)

    @property
    def names(self) -> dict[str, set[str]]:
        """Every name that it knows, with the labels that the name can mean."""
        return {" ".join(words): labels for words, labels in self._labels_of.items()}

    def __call__(self, question: str) -> set[str]:
        words, found, start = _words(question), set(), 0
        while start < len(words):
            # The longest name wins, so a hot dog is no dog.
            phrases = (words[start : start + size] for size in range(self._longest, 0, -1))
            phrase = next(filter(self._labels_of.__contains__, phrases), ("",))
            found |= self._labels_of.get(phrase, set())
            start += len(phrase)
        return found


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", text.lower()))


def _forms(name: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    if not name:
        return
    *first, last = name
    yield name
    if last in _IRREGULAR_PLURALS:
        yield *first, _IRREGULAR_PLURALS[last]
    if re.search(r"(s|x|z|ch|sh|o)$", last):
        yield *first, f"{last}es"
    yield *first, re.sub(r"(?<=[^aeiou])y$", "ie", last) + "s"
