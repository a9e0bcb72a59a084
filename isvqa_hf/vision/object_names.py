"""Which of a detector's labels a question speaks of."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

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
