"""The built-in scenes: a ring of overlapping cameras around coloured shapes, with true answers."""

import csv
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path

from PIL import Image, ImageDraw
from tqdm.auto import tqdm

from isvqa_hf.data.photos import fingerprint

SHAPES = ("circle", "square", "triangle")
COLORS = {
    "red": (215, 45, 45),
    "green": (40, 160, 70),
    "blue": (45, 85, 220),
    "yellow": (235, 200, 30),
    "purple": (150, 55, 190),
}
VIEW_SIZE = 96
_BACKGROUND = (238, 238, 238)
_RADII = range(7, 11)
_GAP = 3  # Pixels between neighbours, so that shapes never touch.


@dataclass(frozen=True)
class Thing:
    shape: str
    color: str
    x: int  # Along the ring.
    y: int
    radius: int
    views: frozenset[int]  # The cameras that see it, always whole.


@dataclass(frozen=True)
class Ring:
    views: int = 4
    overlap: float = 0.25  # The share of a view that the next one also shows.
    sway: int = 0  # Pixels by which each camera may be turned, anew in every scene.
    stacking: bool = False  # Whether shapes may stand above one another, which fits more in.
    turns: tuple[int, ...] = ()  # Of one scene's cameras.

    def aimed(self, rng: random.Random) -> "Ring":
        if not self.sway:
            return self
        turns = tuple(rng.randint(-self.sway, self.sway) for _ in range(self.views))
        return replace(self, turns=turns)

    @property
    def stride(self) -> int:
        return round(VIEW_SIZE * (1 - self.overlap))

    @property
    def length(self) -> int:
        return self.views * self.stride

    def offset(self, x: int, view: int) -> int:
        """How far `x` lies to the right of the view's left edge, from -`_RADII.stop` on."""
        origin = view * self.stride + (self.turns[view] if self.turns else 0)
        return (x - origin + _RADII.stop) % self.length - _RADII.stop

    def scatter(self, count: int, rng: random.Random) -> list[Thing]:
        """Up to `count` things, from left to right."""
        things: list[Thing] = []
        for _ in range(50 * count):
            x, radius = rng.randrange(self.length), rng.choice(_RADII)
            centres = [self.offset(x, view) for view in range(self.views)]
            is_cut = any(abs(c - edge) <= radius for c in centres for edge in (0, VIEW_SIZE))
            views = frozenset(view for view, centre in enumerate(centres) if 0 < centre < VIEW_SIZE)
            near = [t for t in things if self.distance(x, t.x) <= radius + t.radius + _GAP]
            if is_cut or not views or (near and not self.stacking):
                continue
            y = rng.randrange(radius + 1, VIEW_SIZE - radius - 1)
            if any(abs(y - t.y) <= radius + t.radius + _GAP for t in near):
                continue
            things.append(Thing(rng.choice(SHAPES), rng.choice(list(COLORS)), x, y, radius, views))
            if len(things) == count:
                break
        return sorted(things, key=lambda thing: thing.x)

    def distance(self, x: int, other: int) -> int:
        return min((x - other) % self.length, (other - x) % self.length)

    def photograph(self, things: list[Thing], view: int) -> Image.Image:
        photo = Image.new("RGB", (VIEW_SIZE, VIEW_SIZE), _BACKGROUND)
        pen = ImageDraw.Draw(photo)
        for thing in things:
            if view not in thing.views:
                continue
            x, y, radius = self.offset(thing.x, view), thing.y, thing.radius
            left, top, right, bottom = x - radius, y - radius, x + radius, y + radius
            if thing.shape == "triangle":
                pen.polygon([(x, top), (right, bottom), (left, bottom)], COLORS[thing.color])
            else:
                draw = pen.ellipse if thing.shape == "circle" else pen.rectangle
                draw((left, top, right, bottom), COLORS[thing.color])
        return photo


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


@dataclass(frozen=True)
class SceneSettings:
    train_scenes: int = 3000
    test_scenes: int = 400
    ring: Ring = field(default_factory=Ring)
    things: tuple[int, int] = (3, 6)  # Fewest and most in a scene.
    questions_per_kind: int = 2
    prior_strength: float = 0.2  # At 1, the wording alone gives every answer.
    reverse_test_priors: bool = False
    new_test_views: bool = False  # Whether to draw again a test scene with a view from training.
    seed: int = 0


def write_scenes(folder: Path, settings: SceneSettings) -> tuple[Path, Path]:
    """Draw the photos, and return the training and the test table.

    The tables have a `needs_two_views` column: whether no one camera sees all the evidence.
    """
    (folder / "images").mkdir(parents=True)
    tables = folder / "train.csv", folder / "test.csv"
    seen: set[bytes] = set()
    for table in tables:
        with table.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["images", "question", "answer", "needs_two_views"])
            writer.writerows(_draw_split(folder, table.stem, settings, seen))
    return tables


def _draw_split(
    folder: Path, split: str, settings: SceneSettings, seen: set[bytes]
) -> Iterator[list[str]]:
    """`seen` gathers the training views that show something."""
    count = settings.train_scenes if split == "train" else settings.test_scenes
    reverse = split == "test" and settings.reverse_test_priors
    for number in tqdm(range(count), desc=f"Drawing {split} scenes", unit="scene"):
        rng = random.Random(f"{settings.seed}/{split}/{number}")
        while True:
            ring = settings.ring.aimed(rng)
            things = ring.scatter(rng.randint(*settings.things), rng)
            photos = [ring.photograph(things, view) for view in range(ring.views)]
            own = {fingerprint(photos[view]) for view in set().union(*(t.views for t in things))}
            if split == "train" or not settings.new_test_views or seen.isdisjoint(own):
                break
        seen |= own if split == "train" else set()
        names = [f"images/{split}_{number}_{view}.png" for view in range(ring.views)]
        for photo, name in zip(photos, names, strict=True):
            photo.save(folder / name)
        for question in ask(
            things, settings.questions_per_kind, settings.prior_strength, reverse, rng
        ):
            two_views = "yes" if question.needs_two_views else "no"
            yield ["|".join(names), question.text, question.answer, two_views]
