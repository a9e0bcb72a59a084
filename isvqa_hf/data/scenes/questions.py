"""Questions about a scene, with their true answers."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations

from isvqa_hf.data.scenes.world import COLORS, SHAPES, Thing


@dataclass(frozen=True)
class Question:
    text: str
    answer: str
    evidence: tuple[Thing, ...]  # What has to be seen to answer.

    @property
    def needs_two_views(self) -> bool:
        views = [thing.views for thing in self.evidence]
        return bool(views) and not frozenset.intersection(*views)


def _counts(things: list[Thing]) -> Iterator[Question]:
    for word in (*SHAPES, *COLORS):
        found = tuple(thing for thing in things if word in (thing.shape, thing.color))
        plural = f"{word}s" if word in SHAPES else f"{word} shapes"
        yield Question(f"how many {plural} are there?", str(len(found)), found)


def _colors(things: list[Thing]) -> Iterator[Question]:
    for shape in SHAPES:
        found = tuple(thing for thing in things if thing.shape == shape)
        if len(found) == 1:
            yield Question(f"what color is the {shape}?", found[0].color, found)


def _positions(things: list[Thing]) -> Iterator[Question]:
    colors = [thing.color for thing in things]
    for thing, other in permutations(things, 2):
        is_unique = colors.count(thing.color) == colors.count(other.color) == 1
        if is_unique and abs(thing.y - other.y) > thing.radius + other.radius:
            text = f"is the {thing.color} shape above or below the {other.color} shape?"
            yield Question(text, "above" if thing.y < other.y else "below", (thing, other))


def _existence(things: list[Thing]) -> Iterator[Question]:
    for color in COLORS:
        for shape in SHAPES:
            found = tuple(thing for thing in things if (thing.color, thing.shape) == (color, shape))
            yield Question(f"is there a {color} {shape}?", "yes" if found else "no", found[:1])


@dataclass(frozen=True)
class _Kind:
    questions: Callable[[list[Thing]], Iterator[Question]]
    favoured: str
    favoured_when_reversed: str


_KINDS = (
    _Kind(_counts, "1", "2"),
    _Kind(_colors, "red", "blue"),
    _Kind(_positions, "above", "below"),
    _Kind(_existence, "yes", "no"),
)


def ask(
    things: list[Thing], per_kind: int, prior_strength: float, reverse: bool, rng: random.Random
) -> Iterator[Question]:
    """With chance `prior_strength`, a question is asked only if it has its kind's pet answer."""
    for kind in _KINDS:
        unasked = list(kind.questions(things))
        for _ in range(per_kind):
            # Choosing the answer first keeps common truths, such as "no", from dominating.
            answers = sorted({question.answer for question in unasked})
            if rng.random() < prior_strength:
                favoured = kind.favoured_when_reversed if reverse else kind.favoured
                answers = [answer for answer in answers if answer == favoured]
            if answers:
                answer = rng.choice(answers)
                question = rng.choice([q for q in unasked if q.answer == answer])
                unasked.remove(question)
                yield question
