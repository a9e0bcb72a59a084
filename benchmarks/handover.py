"""How often `--max_error` breaks its promise, in simulations whose true error is known.

    python benchmarks/handover.py [RUNS]

A run calibrates on fresh validation data. It breaks the promise if, for any question, the answers
that it would keep are wrong more often than allowed. That is measured on 50,000 further sets.
"""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from isvqa_hf import Example, IsvqaError
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.metrics.questions import Breakdown

MAX_ERROR = 0.1
_NEW_SETS = 50_000


class Sample(NamedTuple):
    """Each is [sets, questions]."""

    truths: Any
    answers: Any
    confidences: Any


class World(NamedTuple):
    draw: Callable[[np.random.Generator, int], Sample]
    sets: int
    sets_in_group: int = 1
    is_checklist: bool = True


def hard_sets(questions: int, sets_in_group: int = 1) -> Callable[..., Sample]:
    """A hard group is hard for all of its questions, which the confidence shows only in part."""

    def draw(rng: np.random.Generator, sets: int) -> Sample:
        ease = rng.normal(0, 2.5, sets // sets_in_group).repeat(sets_in_group)[:, None]
        shown = rng.normal(0, 1, (sets, questions)) + 0.2 * ease
        chance = special.expit(np.linspace(2.5, 4.5, questions) + shown + 0.8 * ease)
        truths = rng.random(chance.shape) < 0.5
        return Sample(truths, truths ^ (rng.random(chance.shape) > chance), special.expit(shown))

    return draw


def just_over(rng: np.random.Generator, sets: int) -> Sample:
    """The worst case: each question's error is a hair over the limit at every confidence."""
    truths = rng.random((sets, 6)) < 0.5
    wrong = rng.random(truths.shape) < 1.05 * MAX_ERROR
    return Sample(truths, truths ^ wrong, rng.random(truths.shape))


def rare_cracks(rng: np.random.Generator, sets: int) -> Sample:
    """2% of positives, which it finds for one question and never for another, and a hard third."""
    truths = rng.random((sets, 3)) < [0.02, 0.02, 0.5]
    logits = rng.normal(0, 1, truths.shape) + truths * np.array([4, 0, 2]) - [3, 9, 1]
    return Sample(truths, logits > 0, special.expit(np.abs(logits)))


WORLDS = {
    "six correlated questions, 200 sets": World(hard_sets(6), 200),
    "the same, 1,000 sets": World(hard_sets(6), 1000),
    "the same, 1,000 sets in groups of five": World(hard_sets(6, 5), 1000, 5),
    "twenty correlated questions, freely worded, 200 sets": World(hard_sets(20), 200, 1, False),
    "an error just over the limit, 500 sets": World(just_over, 500),
    "2% of positives, 500 sets": World(rare_cracks, 500),
}


def calibrated(world: World, sample: Sample) -> Calibration:
    examples = [
        Example(
            "",
            f"Is it {column}?" if world.is_checklist else f"Is it {column} of {row}?",
            (f"{row}.jpg",),
            ("yes" if truth else "no",),
            group=f"group {row // world.sets_in_group}",
        )
        for (row, column), truth in np.ndenumerate(sample.truths)
    ]
    answers = np.where(sample.answers, "yes", "no").ravel().tolist()
    asked = Breakdown(examples, types=["is it"] * len(examples))
    return Calibration.at(1.0, sample.confidences.ravel(), answers, asked)


def simulate(world: World, runs: int, seed: int = 0) -> tuple[float, Any]:
    """The share of runs that break the promise, and the mean share answered of each question."""
    rng = np.random.default_rng(seed)
    new = world.draw(rng, _NEW_SETS)
    is_wrong, columns = new.truths != new.answers, range(new.truths.shape[1])
    broken, answered = 0, np.zeros(len(columns))
    for _ in range(runs):
        try:
            handover = calibrated(world, world.draw(rng, world.sets)).handover(MAX_ERROR)
        except IsvqaError:
            continue  # It promises nothing, and answers nothing.
        kept = new.confidences >= [handover.threshold(f"Is it {column}?") for column in columns]
        axis = 0 if world.is_checklist else None
        broken += bool(np.any((kept & is_wrong).sum(axis) > MAX_ERROR * kept.sum(axis)))
        answered += kept.mean(0)
    return broken / runs, answered / runs


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(f"| --max_error {MAX_ERROR}, {runs} runs | Promise broken | Questions answered |")
    print("|---|---:|---:|")
    for name, world in WORLDS.items():
        broken, answered = simulate(world, runs)
        print(f"| {name} | {broken:.1%} | {answered.mean():.0%} |", flush=True)
