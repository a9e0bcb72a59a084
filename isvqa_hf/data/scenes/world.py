"""A ring of overlapping cameras around coloured shapes."""

import random
from dataclasses import dataclass, replace

from PIL import Image, ImageDraw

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
