"""Single questions to look at: their photos, and the regions that each system attended to."""

import base64
import io
import os
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

import numpy as np

from isvqa_hf.analysis.evidence import Evidence, Questionnaire
from isvqa_hf.analysis.shares import RIGHT_FROM, commonest_types
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.predictions import PlacedBox
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import AttendedRegion

_CARDS_PER_OUTCOME = 24
_MOST_BYTES = 6_000_000  # Of photos and their markup. It keeps a page under 10 MB.
_MARKUP_BYTES, _BOX_BYTES = 700, 100
_PIXELS_PER_SET = 200_000
_LONGEST_SIDE = 360


@dataclass(frozen=True)
class Thumbnail:
    view: int
    name: str
    address: str | None  # A data URL; None for a photo that is not at hand.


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


def report_cards(asked: Questionnaire, evidence: Evidence) -> list[Card]:
    """Confidently wrong answers are the surest mistakes, of those given over an even chance."""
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
    return _cards(asked, outcomes, [evidence])


def comparison_cards(asked: Questionnaire, first: Evidence, second: Evidence) -> list[Card]:
    a, b = (asked.credits(evidence.answers) >= RIGHT_FROM for evidence in (first, second))
    outcomes = {"only B is right": b & ~a, "only A is right": a & ~b, "both are wrong": ~a & ~b}
    return _cards(asked, {name: _shuffled(m) for name, m in outcomes.items()}, [first, second])


def _shuffled(chosen: np.ndarray) -> list[int]:
    positions = np.flatnonzero(chosen).tolist()
    return random.Random(0).sample(positions, len(positions))


def _in_turns(*lists: Sequence) -> list:
    return [item for item in chain.from_iterable(zip_longest(*lists)) if item is not None]


def _cards(
    asked: Questionnaire, outcomes: dict[str, list[int]], systems: list[Evidence]
) -> list[Card]:
    """The common types take turns within an outcome, and the outcomes take turns on the page."""
    types, picks = commonest_types(asked.types), []
    for outcome, positions in outcomes.items():
        by_type = defaultdict(list)
        for position in positions:
            by_type[asked.types[position]].append((outcome, position))
        picks.append(
            list(islice(_in_turns(*(by_type[name] for name in types)), _CARDS_PER_OUTCOME))
        )
    chosen = _in_turns(*picks)
    examples = [asked.examples[position] for _, position in chosen]
    if not examples:
        return []
    replies = [_replies(asked, [position for _, position in chosen], each) for each in systems]

    cards, room = [], _MOST_BYTES
    for (outcome, position), example, *given in zip(chosen, examples, *replies, strict=True):
        photos = _thumbnails(example.images)
        room -= len(systems) * sum(len(photo.address or "") + _MARKUP_BYTES for photo in photos)
        room -= _BOX_BYTES * sum(len(boxes) for reply in given for boxes in reply.objects)
        if room < 0:
            break
        truth = example.agreed_answer or ""
        cards.append(Card(outcome, asked.types[position], example.question, truth, photos, given))
    return cards


def _replies(asked: Questionnaire, positions: list[int], system: Evidence) -> list[Reply]:
    answers = [system.answers[position] for position in positions]
    examples = [asked.examples[position] for position in positions]
    regions = system.attend(examples) if system.attend else [[] for _ in answers]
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


def _thumbnails(images: Sequence[str | None]) -> list[Thumbnail]:
    paths = {view: path for view, path in enumerate(images) if path}
    side = min(int((_PIXELS_PER_SET / max(len(paths), 1)) ** 0.5), _LONGEST_SIDE)
    return [
        Thumbnail(v, os.path.basename(path), _data_url(path, side)) for v, path in paths.items()
    ]


def _data_url(path: str, side: int) -> str | None:
    try:
        photo = open_photo(path, needed_side=side)
    except IsvqaError:
        return None
    photo.thumbnail((side, side))
    photo.info.clear()  # A comment or a place of capture must not travel with the page.
    photo.save(buffer := io.BytesIO(), "JPEG", quality=78)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
