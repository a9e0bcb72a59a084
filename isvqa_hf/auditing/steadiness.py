"""What the probes show: how answers move when a photo, the order or the options change."""

from collections import Counter
from dataclasses import dataclass
from string import ascii_uppercase as LETTERS
from typing import Any

import numpy as np

from isvqa_hf.auditing.evidence import TOLERANCE, Evidence, Probed, Questionnaire
from isvqa_hf.auditing.probes import ADDED
from isvqa_hf.metrics.accuracy import RIGHT_FROM
from isvqa_hf.metrics.intervals import Estimate


@dataclass(frozen=True)
class Shift:
    """On the probe's questions, in points of 100."""

    changed: Estimate  # Answers that differ from those to the questions as they were.
    before: Estimate
    after: Estimate
    difference: Estimate


@dataclass(frozen=True)
class Letters:
    accuracy: Estimate  # Over all rotations.
    always_right: Estimate  # Questions that are right in every rotation.
    keeps_option: Estimate  # After a rotation, answers with the same text as before.
    keeps_letter: Estimate  # And those with the same letter.
    unreadable: float  # Replies that pick no option.
    picked: dict[str, float]  # Each letter's share of the replies,
    expected: dict[str, float]  # and of the right answers.
    by_true_letter: dict[str, Estimate]


def set_shifts(asked: Questionnaire, evidence: Evidence) -> dict[str, Shift]:
    names = (name for name in ("reordered", *ADDED) if name in evidence.probes)
    return {name: _shift(asked, evidence.answers, evidence.probes[name]) for name in names}


def _shift(asked: Questionnaire, answers: list[str], probe: Probed) -> Shift:
    part, plain = asked.part(probe.positions), [answers[n] for n in probe.positions]
    pairs = zip(part.examples, plain, probe.answers, strict=True)
    was, now = part.breakdown.amounts(plain), part.breakdown.amounts(probe.answers)
    is_near = part.breakdown.is_measured & (np.abs(now - was) <= TOLERANCE * np.abs(was))
    changed = (
        np.array([example.key_of(a) != example.key_of(b) for example, a, b in pairs]) & ~is_near
    )
    before, after = part.merits(plain), part.merits(probe.answers)
    mean = part.resampler.accuracy
    return Shift(
        mean(changed), mean(before), mean(after), part.resampler.difference(after - before)
    )


def view_findings(asked: Questionnaire, evidence: Evidence) -> dict[str, Any] | None:
    """A set that lacks a photo keeps its answer when that photo is left out."""
    probes = evidence.probes
    views = [name.removeprefix("without_") for name in probes if name.startswith("without_")]
    if not views:
        return None
    positions = sorted({n for view in views for n in probes[f"only_{view}"].positions})
    part, plain = asked.part(positions), [evidence.answers[n] for n in positions]

    def answers(name: str, others: list[str]) -> list[str]:
        given = dict(zip(probes[name].positions, probes[name].answers, strict=True))
        return [given.get(n, other) for n, other in zip(positions, others, strict=True)]

    earned, blanks = part.merits(plain), [""] * len(plain)
    alone = np.any([part.are_right(answers(f"only_{view}", blanks)) for view in views], axis=0)
    without = {view: part.merits(answers(f"without_{view}", plain)) for view in views}
    return {
        "all": part.resampler.accuracy(earned),
        "without": {view: part.resampler.accuracy(left) for view, left in without.items()},
        "adds": {view: part.resampler.difference(earned - left) for view, left in without.items()},
        "need_several": part.resampler.accuracy(part.are_right(plain) & ~alone),
    }


def letter_findings(asked: Questionnaire, evidence: Evidence) -> Letters | None:
    rotations = [probe for name, probe in evidence.probes.items() if name.startswith("rotated_")]
    if not rotations:
        return None
    first = rotations[0].positions
    rows = [(n, asked.examples[n], evidence.answers[n]) for n in first]
    rows += [row for p in rotations for row in zip(p.positions, p.examples, p.answers, strict=True)]
    positions, examples, answers = zip(*rows, strict=True)
    every = asked.part(positions, examples)
    earned = every.credits(answers)
    picked, true = (
        [_letter(e, answer) for e, answer in zip(examples, column, strict=True)]
        for column in (answers, every.truths)
    )
    was = {n: (answer, letter) for n, answer, letter in zip(first, answers, picked, strict=False)}
    rotated = range(len(first), len(rows))
    turned = asked.part(positions[len(first) :]).resampler
    missed = {n for n, credit in zip(positions, earned, strict=True) if credit < RIGHT_FROM}
    return Letters(
        accuracy=every.resampler.accuracy(earned),
        always_right=asked.part(first).resampler.accuracy([n not in missed for n in first]),
        keeps_option=turned.accuracy(
            [bool(picked[r]) and answers[r] == was[positions[r]][0] for r in rotated]
        ),
        keeps_letter=turned.accuracy(
            [bool(picked[r]) and picked[r] == was[positions[r]][1] for r in rotated]
        ),
        unreadable=100 * picked.count("") / len(rows),
        picked=_shares(picked, true),
        expected=_shares(true, true),
        by_true_letter=dict(sorted(every.resampler.accuracies(earned, true).items())),
    )


def _letter(example: Any, answer: str | None) -> str:
    return LETTERS[example.options.index(answer)] if answer in example.options else ""


def _shares(letters: list[str], known: list[str]) -> dict[str, float]:
    counts = Counter(letters)
    return {letter: 100 * counts[letter] / len(letters) for letter in sorted(set(known))}
