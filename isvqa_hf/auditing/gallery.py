"""Single questions to look at: their photos, and the regions that each system attended to."""

import base64
import io
import os
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import chain, islice, zip_longest

import numpy as np

from isvqa_hf.auditing.evidence import Evidence, Questionnaire, commonest_types
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.predictions import PlacedBox
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics.accuracy import RIGHT_FROM
from isvqa_hf.records import AttendedRegion

_CARDS_PER_OUTCOME = 24
# Together they keep a page under 10 MB.
_PHOTO_BYTES, _TEXT_BYTES = 5_500_000, 3_000_000
_MARKUP_BYTES, _BOX_BYTES = 350, 100
LONGEST_TEXT = 300
_PIXELS_PER_SET = 500_000
_LONGEST_SIDE = 448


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
    regions: list[AttendedRegion]
    shares: Sequence[float] = ()
    photo: str = ""  # The file's name, where the answer is a photo's number.
    objects: Sequence[list[PlacedBox]] = ()


@dataclass(frozen=True)
class Card:
    outcome: str
    type: str
    question: str
    truth: str
    photos: list[Thumbnail]
    replies: list[Reply]
    options: Sequence[str] = ()
    is_sampled: bool = True  # Otherwise only a filter shows it.


@dataclass(frozen=True)
class Gallery:
    cards: list[Card]
    left_out: int = 0  # Mistakes for which the page has no room.


def report_cards(asked: Questionnaire, evidence: Evidence) -> Gallery:
    """A sample of each outcome, and then every other mistake.

    Confidently wrong answers are the surest mistakes, of those given over an even chance.
    """
    is_right = asked.credits(evidence.answers) >= RIGHT_FROM
    confidences = np.array(evidence.confidences or [0] * len(is_right))
    is_bold = ~is_right & (confidences > 0.5)
    outcomes = {
        "right": _shuffled(is_right),
        "wrong": _shuffled(~is_right & ~is_bold),
        "confidently wrong": sorted(
            _shuffled(is_bold), key=lambda position: -confidences[position]
        ),
    }
    sample = _sample(asked, outcomes)
    mistakes = [(name, n) for name in ("confidently wrong", "wrong") for n in outcomes[name]]
    taken = set(sample)
    cards = _cards(asked, sample, [pick for pick in mistakes if pick not in taken], [evidence])
    return Gallery(cards, len(mistakes) - sum(card.outcome != "right" for card in cards))


def comparison_cards(asked: Questionnaire, first: Evidence, second: Evidence) -> Gallery:
    a, b = (asked.credits(evidence.answers) >= RIGHT_FROM for evidence in (first, second))
    outcomes = {"only B is right": b & ~a, "only A is right": a & ~b, "both are wrong": ~a & ~b}
    sample = _sample(asked, {name: _shuffled(chosen) for name, chosen in outcomes.items()})
    return Gallery(_cards(asked, sample, [], [first, second]))


def _shuffled(chosen: np.ndarray) -> list[int]:
    positions = np.flatnonzero(chosen).tolist()
    return random.Random(0).sample(positions, len(positions))


def _in_turns(*lists: Sequence) -> list:
    return [item for item in chain.from_iterable(zip_longest(*lists)) if item is not None]


def _sample(asked: Questionnaire, outcomes: dict[str, list[int]]) -> list[tuple[str, int]]:
    """The common types take turns within an outcome, and the outcomes take turns on the page."""
    types, picks = commonest_types(asked.types), []
    for outcome, positions in outcomes.items():
        by_type = defaultdict(list)
        for position in positions:
            by_type[asked.types[position]].append((outcome, position))
        picks.append(
            list(islice(_in_turns(*(by_type[name] for name in types)), _CARDS_PER_OUTCOME))
        )
    return _in_turns(*picks)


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
        example, kind = asked.examples[position], asked.types[position]
        truth = example.agreed_answer or ""
        texts = (
            example.question,
            truth,
            kind,
            *example.options,
            *(reply.answer for reply in given),
        )
        room -= _MARKUP_BYTES + sum(
            len(escape(text[:LONGEST_TEXT]).encode(errors="replace")) for text in texts
        )
        if room < 0:
            break
        boxes = sum(len(reply.regions) + sum(map(len, reply.objects)) for reply in given)
        markup = len(systems) * example.image_count * _MARKUP_BYTES + boxes * _BOX_BYTES
        photos, is_sampled = album.thumbnails(example.images, markup), len(cards) < len(sample)
        cards.append(
            Card(outcome, kind, example.question, truth, photos, given, example.options, is_sampled)
        )
    return cards


def _replies(
    asked: Questionnaire, positions: list[int], system: Evidence, attended: int
) -> list[Reply]:
    """Only the first `attended` get their regions, which take another pass of the model."""
    answers = [system.answers[position] for position in positions]
    examples = [asked.examples[position] for position in positions[:attended]]
    regions = system.attend(examples) if system.attend else []
    regions += [[] for _ in answers[len(regions) :]]
    sure = [system.confidences[position] if system.confidences else None for position in positions]
    right = (asked.credits(system.answers)[positions] >= RIGHT_FROM).tolist()
    replies = list(map(Reply, answers, right, sure, regions))
    if system.predictions is None:
        return replies
    return [
        replace(
            reply,
            shares=own.get("photo_shares", ()),
            photo=own.get("answer_photo", ""),
            objects=own.get("objects", ()),
        )
        for reply, own in zip(replies, map(system.predictions.__getitem__, positions), strict=True)
    ]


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
    photo.save(buffer := io.BytesIO(), "JPEG", quality=70)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
