"""The same questions again, with their photos or options changed in ways that reveal a shortcut.

A probe leaves out the questions whose right answer it would change. Those rules read English, so
the probes' figures say how many questions they rest on.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from isvqa_hf.auditing.evidence import Evidence, Probed
from isvqa_hf.data.image_sets import keys_at_hand
from isvqa_hf.data.photos import with_blank_photos
from isvqa_hf.data.splits import can_swap, swap_image_sets
from isvqa_hf.kinds import amount_of
from isvqa_hf.limits import MAX_IMAGES_PER_SET
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key, asks_for_count, asks_yes_or_no, words_of

_PHOTO = r"(?:photo(?:graph)?|image|picture|pic|view|camera|cam|frame|shot)s?"
_PLACE = (
    r"(?:first|second|third|fourth|fifth|sixth|\d+(?:st|nd|rd|th)|last|final|next|previous|earlier"
    r"|later|left|right|top|bottom|middle|front|back|rear|side)"
)
_NAMES_A_PHOTO = re.compile(
    rf"\b(?:which|what)(?: one)?(?: of)?(?: the| these)? {_PHOTO}\b|\b{_PLACE}[ -]{_PHOTO}\b"
    rf"|\b{_PHOTO}[ _#]*(?:\d|number\b|(?-i:[A-Z])\b|one\b|two\b)|\bcam_\w|\b(?:order|sequence)\b",
    re.I,
)
_SPEAKS_OF_THE_WHOLE = re.compile(
    rf"\b(?:this|the|these|both|two|three|four|five|six) {_PHOTO}\b(?! (?:with|that|which|where)\b)"
    r"|\b(?:all|every|each|only|most|least|more|fewer|less|majority|same|different|no|not|none|without|\w{3,}est)\b",
    re.I,
)
_ASKS_FOR_ANY = re.compile(r"\W*(?:is|are) there\b|.*\bany\b|\W*(?:can|do) you see\b", re.I)
_IN_ANY_PHOTO = re.compile(rf"\bany of (?:the|these) {_PHOTO}", re.I)
_NAMES_OPTIONS = re.compile(r"(?i:\b(?:above|below)\W*$)|\b[A-F](?:,| and| or| &) [A-F]\b")


def names_a_photo(example: Example) -> bool:
    """By its number or its place in the set, in the question or in an option."""
    return any(map(_NAMES_A_PHOTO.search, (example.question, *example.options)))


def survives_added_photos(example: Example) -> bool:
    """Not a count, a comparison or a question about all photos. Of yes and no, only "there is"."""
    question, truth = _IN_ANY_PHOTO.sub("any", example.question), example.agreed_answer or ""
    if names_a_photo(example) or asks_for_count(question) or _SPEAKS_OF_THE_WHOLE.search(question):
        return False
    if (key := answer_key(truth, question)) in ("yes", "no") or asks_yes_or_no(question):
        return key == "yes" and bool(_ASKS_FOR_ANY.match(question))
    return amount_of(truth) is None


def survives_rotation(example: Example) -> bool:
    """Not where an option is "all of the above" or "A and B"."""
    return bool(example.options) and not any(map(_NAMES_OPTIONS.search, example.options))


PROBE_QUESTIONS = 500
# How many unrelated photos come before a set's own, and how many after.
ADDED = {
    "added_1": (0, 1),
    "added_3_after": (0, 3),
    "added_3_around": (2, 1),
    "added_3_before": (3, 0),
}
_MOST_ADDED = 3
_CANDIDATE_SETS = 40
_COMMON_SHARE = 0.5  # A word that more image sets have says nothing of what a photo shows.

Probes = dict[str, Probed]


def plan_probes(
    examples: Sequence[Example], keys: Mapping[str, str], most: int = PROBE_QUESTIONS
) -> Probes:
    """Swapping takes every question, and each other probe up to `most`. The plan never varies."""

    def sample(is_fit: Callable[[Example], bool]) -> list[int]:
        fit = [position for position, example in enumerate(examples) if is_fit(example)]
        return sorted(random.Random(0).sample(fit, min(most, len(fit))))

    def probe(positions: Iterable[int], change: Callable[[Example], Example]) -> Probed:
        return Probed(rows := list(positions), [change(examples[row]) for row in rows])

    probes = {}
    if can_swap(examples, keys):
        probes["swapped"] = Probed([*range(len(examples))], swap_image_sets(examples, keys=keys))
    sets = sample(lambda e: e.image_count > 1)
    for view in sorted({v for row in sets for v, path in enumerate(examples[row].images) if path}):
        rows = [row for row in sets if any(examples[row].images[view : view + 1])]
        for name, only in (("without", False), ("only", True)):
            probes[f"{name}_{view + 1}"] = probe(rows, partial(_seeing, view, only))
    reorderable = sample(lambda e: e.image_count > 1 and not names_a_photo(e))
    probes["reordered"] = probe(reorderable, _reversed)
    has_room = MAX_IMAGES_PER_SET - _MOST_ADDED
    rows = sample(lambda e: len(e.images) <= has_room and survives_added_photos(e))
    unrelated = _unrelated_photos(examples, rows, keys)
    for name, (before, after) in ADDED.items():
        padded = [
            replace(
                e := examples[row], images=(*own[:before], *e.images, *own[before : before + after])
            )
            for row, own in unrelated.items()
        ]
        probes[name] = Probed(list(unrelated), padded)
    choosing = sample(survives_rotation)
    for step in range(1, max((len(examples[row].options) for row in choosing), default=0)):
        rows = [row for row in choosing if len(examples[row].options) > step]
        probes[f"rotated_{step}"] = probe(rows, partial(_rotated, step))
    return {name: found for name, found in probes.items() if found.positions}


def exported_probes(examples: Sequence[Example], most: int, folder: Path | None = None) -> Probes:
    """With the questions as they are, and with a blank photo that is written into `folder`."""
    return {
        "plain": whole(examples),
        "zeroed": whole(with_blank_photos(examples, folder)),
    } | plan_probes(examples, keys_at_hand(examples), most)


def questions_of(probes: Probes) -> list[Example]:
    """One table, whose ids name the probe and the question's row."""
    return [
        replace(example, question_id=f"{name}-{position}", source=f"{example.source} ({name})")
        for name, probe in probes.items()
        for position, example in zip(probe.positions, probe.examples, strict=True)
    ]


def answered(probes: Probes, answers: Iterable[str]) -> Probes:
    """`answers` are those to `questions_of(probes)`."""
    given = iter(answers)
    return {
        name: replace(probe, answers=list(islice(given, len(probe.positions))))
        for name, probe in probes.items()
    }


def add_to(evidence: Evidence, probes: Probes) -> None:
    evidence.probes = probes
    for name in probes.keys() & {"swapped", "zeroed"}:
        setattr(evidence, name, probes[name].answers)


def whole(examples: Sequence[Example]) -> Probed:
    return Probed([*range(len(examples))], list(examples))


def _seeing(view: int, only: bool, example: Example) -> Example:
    """With only that camera, or with all but it. The others keep their numbers."""
    images = (path if (slot == view) == only else None for slot, path in enumerate(example.images))
    return replace(example, images=tuple(images))


def _reversed(example: Example) -> Example:
    photos = filter(None, reversed(example.images))
    return replace(example, images=tuple(path and next(photos) for path in example.images))


def _rotated(step: int, example: Example) -> Example:
    return replace(example, options=example.options[step:] + example.options[:step])


def _unrelated_photos(
    examples: Sequence[Example], rows: Sequence[int], keys: Mapping[str, str]
) -> dict[int, list[str]]:
    """For each row that has them, photos of the other sets whose wording has least of its words."""
    words: defaultdict[tuple[str | None, ...], set[str]] = defaultdict(set)
    for example in examples if rows else ():
        words[example.images] |= _words(example)
    uses = Counter(word for own in words.values() for word in own)
    sets, rng, found = list(words), random.Random(0), {}
    # Each set keeps to a few candidates, so that its questions often get the same photos.
    candidates = {
        images: rng.sample(sets, min(_CANDIDATE_SETS, len(sets)))
        for images in dict.fromkeys(examples[row].images for row in rows)
    }
    for row in rows:
        own = examples[row]
        telling = {word for word in _words(own) if uses[word] <= _COMMON_SHARE * len(sets)}
        taken = {keys.get(path, path) for path in own.images if path}
        photos: list[str] = []
        for other in sorted(candidates[own.images], key=lambda s: len(telling & words[s])):
            paths = {keys.get(path, path): path for path in other if path}
            if len(photos) < _MOST_ADDED and taken.isdisjoint(paths):
                photos.append(next(iter(paths.values())))
                taken |= paths.keys()
        if len(photos) == _MOST_ADDED:
            found[row] = photos
    return found


def _words(example: Example) -> set[str]:
    return set(words_of(f"{example.question} {example.agreed_answer}".replace("_", " ")))
