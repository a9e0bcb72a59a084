"""Single questions to look at: their photos, and the regions that each system attended to."""

import base64
import io
import os
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import chain, islice, zip_longest

import numpy as np
from PIL import Image

from isvqa_hf.auditing.evidence import Evidence, Questionnaire
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.predictions import PlacedBox
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import AttendedRegion
from isvqa_hf.text import is_real_answer

_CARDS_PER_OUTCOME = 24
# Together they keep a page under 10 MB.
_PHOTO_BYTES, _TEXT_BYTES = 5_500_000, 3_000_000
_MARKUP_BYTES, _BOX_BYTES = 350, 100
LONGEST_TEXT = 300
_PIXELS_PER_SET = 500_000
_LONGEST_SIDE = 448
_MOST_BOXES = 20  # More regions on one photo are drawn as a heat map.
_HEAT_SIDE, _HEAT_COLOR = 48, (255, 45, 149)


@dataclass(frozen=True)
class Thumbnail:
    view: int
    name: str
    number: int | None = None  # Among the page's pictures. None if it is not at hand.
    address: str | None = None  # A data URL, where the page first shows the picture.


@dataclass(frozen=True)
class Reply:
    answer: str
    is_right: bool
    confidence: float | None
    regions: list[AttendedRegion]  # To be drawn as boxes.
    heat: dict[int, str]  # By view, a picture to lay over the photo, as a data URL.
    shares: Sequence[float]
    photo: str  # The file's name, where the answer is a photo's number.
    objects: Sequence[list[PlacedBox]]
    interval: Sequence[float]
    note: str  # Why there is no answer, or why it is in doubt.

    @property
    def has_marks(self) -> bool:
        return bool(self.regions or self.heat or self.objects or self.shares)


@dataclass(frozen=True)
class Card:
    outcome: str
    type: str  # Or the question itself, where it is repeated.
    question: str
    truth: str
    photos: list[Thumbnail]
    replies: list[Reply]
    options: Sequence[str]
    is_measured: bool
    is_sampled: bool  # Otherwise only a filter shows it.


@dataclass(frozen=True)
class Gallery:
    cards: list[Card]
    left_out: int = 0  # Mistakes for which the page has no room.


def report_cards(asked: Questionnaire, evidence: Evidence) -> Gallery:
    """A sample of each outcome, and then every other mistake.

    Confidently wrong answers are the surest mistakes, of those given over an even chance.
    """
    is_right = asked.are_right(evidence.answers)
    is_blank = ~np.array([*map(is_real_answer, evidence.answers)])
    confidences = np.nan_to_num(np.array(evidence.confidences or [0] * len(is_right), dtype=float))
    is_bold = ~is_right & ~is_blank & (confidences > 0.5)
    outcomes = {
        "right": _shuffled(is_right),
        "wrong": _shuffled(~is_right & ~is_blank & ~is_bold),
        "confidently wrong": sorted(
            _shuffled(is_bold), key=lambda position: -confidences[position]
        ),
        "not answered": _shuffled(is_blank),
    }
    sample = _sample(asked, outcomes)
    order = ("confidently wrong", "wrong", "not answered")
    mistakes = [(name, n) for name in order for n in outcomes[name]]
    taken = set(sample)
    cards = _cards(asked, sample, [pick for pick in mistakes if pick not in taken], [evidence])
    return Gallery(cards, len(mistakes) - sum(card.outcome != "right" for card in cards))


def comparison_cards(asked: Questionnaire, first: Evidence, second: Evidence) -> Gallery:
    a, b = (asked.are_right(evidence.answers) for evidence in (first, second))
    outcomes = {"only B is right": b & ~a, "only A is right": a & ~b, "both are wrong": ~a & ~b}
    sample = _sample(asked, {name: _shuffled(chosen) for name, chosen in outcomes.items()})
    return Gallery(_cards(asked, sample, [], [first, second]))


def _shuffled(chosen: np.ndarray) -> list[int]:
    positions = np.flatnonzero(chosen).tolist()
    return random.Random(0).sample(positions, len(positions))


def _in_turns(*lists: Sequence, most: int | None = _CARDS_PER_OUTCOME) -> list:
    return list(islice(filter(None, chain.from_iterable(zip_longest(*lists))), most))


def _sample(asked: Questionnaire, outcomes: dict[str, list[int]]) -> list[tuple[str, int]]:
    """Questions take turns within an outcome, as do a question's true answers, and the outcomes."""
    picks = []
    for outcome, positions in outcomes.items():
        by_name: dict[str, defaultdict[str | None, list]] = {
            name: defaultdict(list) for name in asked.breakdown.members
        }
        for position in positions:
            by_name[asked.breakdown.names[position]][asked.truths[position]].append(
                (outcome, position)
            )
        turns = (_in_turns(*by_truth.values()) for by_truth in by_name.values())
        picks.append(_in_turns(*turns))
    return _in_turns(*picks, most=None)


def _cards(
    asked: Questionnaire,
    sample: list[tuple[str, int]],
    others: list[tuple[str, int]],
    systems: list[Evidence],
) -> list[Card]:
    if not (chosen := [*sample, *others][: _TEXT_BYTES // _MARKUP_BYTES]):
        return []
    positions = [position for _, position in chosen]
    replies = [_replies(asked, positions, each, len(sample)) for each in systems]
    cards: list[Card] = []
    album, room = _Album(), _TEXT_BYTES
    for (outcome, position), *given in zip(chosen, *replies, strict=True):
        example, kind = asked.examples[position], asked.breakdown.names[position]
        truth = example.agreed_answer or ""
        texts = (
            example.question,
            truth,
            truth,
            kind,
            *example.options,
            *(reply.answer + reply.note for reply in given),
        )
        room -= _MARKUP_BYTES + sum(
            len(escape(text[:LONGEST_TEXT]).encode(errors="replace")) for text in texts
        )
        if room < 0:
            break
        boxes = sum(len(reply.regions) + sum(map(len, reply.objects)) for reply in given)
        markup = len(systems) * example.image_count * _MARKUP_BYTES + boxes * _BOX_BYTES
        markup += sum(len(address) for reply in given for address in reply.heat.values())
        photos, is_sampled = album.thumbnails(example.images, markup), len(cards) < len(sample)
        more = example.options, bool(asked.breakdown.is_measured[position]), is_sampled
        cards.append(Card(outcome, kind, example.question, truth, photos, given, *more))
    return cards


def _replies(
    asked: Questionnaire, positions: list[int], system: Evidence, attended: int
) -> list[Reply]:
    """Only the first `attended` get their regions, which take another pass of the model."""
    examples = [asked.examples[position] for position in positions[:attended]]
    attention = system.attend(examples) if system.attend else []
    right, replies = asked.are_right(system.answers).tolist(), []
    attention += [[]] * (len(positions) - len(attention))
    for position, regions in zip(positions, attention, strict=True):
        own, heat = system.predictions[position], _heat_maps(regions)
        replies.append(
            Reply(
                answer=own["answer"],
                is_right=right[position],
                confidence=own["score"] if system.confidences and own["answer"] else None,
                regions=[] if heat else regions,
                heat=heat,
                shares=own.get("photo_shares", ()),
                photo=own.get("answer_photo", ""),
                objects=own.get("objects", ()),
                interval=own.get("interval", ()),
                note=own.get("unusable") or own.get("declined") or own.get("unfamiliar", ""),
            )
        )
    return replies


def _heat_maps(regions: Sequence[AttendedRegion]) -> dict[int, str]:
    """By view, on one scale for the whole set. Empty where the regions are few enough for boxes."""
    counts = Counter(region.view for region in regions)
    if max(counts.values(), default=0) <= _MOST_BOXES:
        return {}
    grids = {view: np.zeros((_HEAT_SIDE, _HEAT_SIDE)) for view in counts}
    for region in regions:
        left, top, right, bottom = (round(end * _HEAT_SIDE) for end in region.box)
        cells = grids[region.view][top : max(bottom, top + 1), left : max(right, left + 1)]
        np.maximum(cells, region.weight, out=cells)
    least, most = min(map(np.min, grids.values())), max(map(np.max, grids.values()))
    maps = {}
    for view, grid in grids.items():
        steps = np.round(15 * (grid - least) / ((most - least) or 1))  # Few steps compress well.
        heat = Image.new("RGB", (_HEAT_SIDE, _HEAT_SIDE), _HEAT_COLOR)
        heat.putalpha(Image.fromarray((12 * steps).astype(np.uint8)))
        maps[view] = _embedded(heat, "png")
    return maps


class _Album:
    """The page's pictures. Each is embedded once, however many questions are about it."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}
        self.room = _PHOTO_BYTES

    def thumbnails(self, images: Sequence[str | None], markup: int) -> list[Thumbnail]:
        """None once the page is full. `markup` is the bytes that showing them takes."""
        if self.room < 0:
            return []
        self.room -= markup
        paths = {view: path for view, path in enumerate(images) if path}
        side = min(int((_PIXELS_PER_SET / max(len(paths), 1)) ** 0.5), _LONGEST_SIDE)
        return [self._thumbnail(view, path, side) for view, path in paths.items()]

    def _thumbnail(self, view: int, path: str, side: int) -> Thumbnail:
        address = None if path in self.numbers else _data_url(path, side)
        if address:
            self.numbers[path] = len(self.numbers)
            self.room -= len(address)
        return Thumbnail(view, os.path.basename(path), self.numbers.get(path), address)


def _data_url(path: str, side: int) -> str | None:
    try:
        photo = open_photo(path, needed_side=side)
    except IsvqaError:
        return None
    photo.thumbnail((side, side))
    photo.info.clear()  # A comment or a place of capture must not travel with the page.
    return _embedded(photo, "jpeg", quality=70)


def _embedded(picture: Image.Image, kind: str, **options: int) -> str:
    picture.save(buffer := io.BytesIO(), kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
