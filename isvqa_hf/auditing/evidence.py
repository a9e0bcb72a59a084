"""What a system answered, with its photos as they are and with them taken away."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isvqa_hf.data.groups import groups_of, near_copy_keys
from isvqa_hf.data.image_sets import (
    SeenPhotos,
    keys_at_hand,
    photo_marks,
    sets_by_content,
    without_blanks,
)
from isvqa_hf.data.predictions import Prediction
from isvqa_hf.metrics import AnswerPriors, credits, rule_for
from isvqa_hf.metrics.accuracy import RIGHT_FROM, merge_spellings, rule_name
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.metrics.language_prior import LpTable
from isvqa_hf.metrics.questions import NO_ANSWER, Breakdown, QuestionFigures
from isvqa_hf.metrics.wording import shown_types
from isvqa_hf.records import AttendedRegion, Example
from isvqa_hf.text import answer_key

TYPES_SHOWN = 15
TOLERANCE = 0.1  # Where a measured amount must be called right or wrong, as a share of it.
_LARGEST_GROUP = 0.25

Shares = dict[str, float]


@dataclass(frozen=True)
class Probed:
    """Some of the questions, asked again with a change."""

    positions: list[int]  # Among all questions.
    examples: list[Example]
    answers: list[str] = field(default_factory=list)


@dataclass
class Evidence:
    """Every list has one item per question. A predictions file gives only the first few."""

    name: str
    predictions: list[Prediction]
    swapped: list[str] | None = None
    zeroed: list[str] | None = None
    probes: dict[str, Probed] = field(default_factory=dict)
    attend: Callable[[list[Example]], list[list[AttendedRegion]]] | None = None
    priors: AnswerPriors | None = None
    seen: SeenPhotos | None = None
    photo_keys: dict[str, str] = field(default_factory=dict)  # As `seen` was made from.
    shared_with_training: NDArray[np.bool_] | None = None  # Where the training data is at hand.
    history: list[dict[str, Any]] = field(default_factory=list)
    calibration: Calibration | None = None
    seen_coco: str | None = None  # A sentence on what its pretrained weights saw of COCO.

    @cached_property
    def answers(self) -> list[str]:
        return [found["answer"] for found in self.predictions]

    @cached_property
    def _scores(self) -> list[float]:
        return [found["score"] for found in self.predictions if found["score"] is not None]

    @cached_property
    def confidences(self) -> list[float | None] | None:
        """None if no answer has a score, or if the scores are no probabilities."""
        if not (self._scores and 0 <= min(self._scores) <= max(self._scores) <= 1):
            return None
        return [found["score"] for found in self.predictions]

    @property
    def confidence_note(self) -> str | None:
        """Why some or all of the confidence is left out."""
        if not self._scores:
            return "Its answers come without a confidence (a number in `score` or `confidence`)."
        if self.confidences is None:
            return (
                f"Its scores run from {min(self._scores):g} to {max(self._scores):g}, so they are "
                "not used. Give the chance of being right, from 0 to 1 or from 0 to 100."
            )
        missing = sum(bool(own["answer"]) and own["score"] is None for own in self.predictions)
        if not missing:
            return None
        return f"Answers without a confidence ({missing:,}) count as the least sure."

    def learn_from(self, training: Sequence[Example], examples: Sequence[Example]) -> None:
        """Take the priors from the training data, and find what it shares with `examples`."""
        self.priors = AnswerPriors.from_examples(training)
        both = [*examples, *training]
        keys = near_copy_keys(both, without_blanks(both, keys_at_hand(both)))
        self.shared_with_training = have_marks(examples, keys, photo_marks(training, keys))


def have_marks(
    examples: Sequence[Example], keys: Mapping[str, str], marks: frozenset[str]
) -> NDArray[np.bool_]:
    """Which questions have a photo or a group that is among the `marks`."""
    keys = without_blanks(examples, keys)
    sets = {(example.images, example.group): example for example in examples}
    found = {name: not marks.isdisjoint(photo_marks([e], keys)) for name, e in sets.items()}
    return np.array([found[example.images, example.group] for example in examples])


def independent_groups(examples: Sequence[Example], keys: Mapping[str, str]) -> list[Hashable]:
    """What intervals resample: the groups that a split keeps whole.

    Sets that are drawn from one pool of photos are nearly all linked. They then count one by one.
    """
    linked: list[Hashable] = [*groups_of(examples, keys)]
    sets = sets_by_content(examples, keys)
    plain = [example.group or name for example, name in zip(examples, sets, strict=True)]
    return plain if max(Counter(linked).values()) > _LARGEST_GROUP * len(examples) else linked


class Questionnaire:
    """The questions, and what every analysis needs of them.

    Args:
        keys: Each path's content key. By default they are found from the photos at hand.
        groups: What each question belongs to, if `independent_groups` was asked already.
    """

    def __init__(
        self,
        examples: Sequence[Example],
        priors: AnswerPriors | None,
        rule: str = "auto",
        keys: Mapping[str, str] | None = None,
        groups: Sequence[Hashable] | None = None,
    ) -> None:
        self.examples, self.rule = examples, rule
        self.priors = priors.suited_to(examples) if priors and priors.totals else None
        # They differ only where this file names types that training did not.
        self.prior_types = self.priors.types_of(examples) if self.priors else shown_types(examples)
        self.types = shown_types(examples, self.prior_types)
        self.keys = keys_at_hand(examples) if keys is None else keys
        self.groups = groups or independent_groups(examples, self.keys)
        self.resampler = SetResampler(self.groups)
        self._credits: dict[tuple[str, ...], NDArray[np.float64]] = {}

    @cached_property
    def truths(self) -> list[str | None]:
        return [example.agreed_answer for example in self.examples]

    @cached_property
    def breakdown(self) -> Breakdown:
        return Breakdown(self.examples, self.rule, self.groups, self.types)

    @property
    def rule_name(self) -> str:
        return rule_name([rule_for(example, self.rule) for example in self.examples])

    def credits(self, answers: Sequence[str]) -> NDArray[np.float64]:
        """Worked out once for each list of answers, however many analyses ask."""
        if (given := tuple(answers)) not in self._credits:
            self._credits[given] = np.array(credits(answers, self.examples, self.rule))
        return self._credits[given]

    def merits(self, answers: Sequence[str]) -> NDArray[np.float64]:
        """The credits, except that a measured amount earns by how close it is."""
        return self.breakdown.merits(answers, self.credits(answers))

    def are_right(self, answers: Sequence[str]) -> NDArray[np.bool_]:
        least = np.where(self.breakdown.is_measured, 1 - TOLERANCE - 1e-9, RIGHT_FROM)
        return self.merits(answers) >= least

    def figures(
        self, evidence: Evidence, guessed: NDArray[Any] | None = None
    ) -> dict[str, QuestionFigures]:
        intervals = [found.get("interval") for found in evidence.predictions]
        earned = self.credits(evidence.answers)
        return self.breakdown.figures(evidence.answers, earned, guessed, intervals)

    def part(
        self, positions: Sequence[int], changed: Sequence[Example] | None = None
    ) -> "Questionnaire":
        """Some of the questions, as they are or as a probe `changed` them."""
        examples = changed or [self.examples[n] for n in positions]
        groups = [self.groups[n] for n in positions]
        return Questionnaire(examples, None, self.rule, self.keys, groups)

    def lp_sums(self, table: LpTable) -> tuple[Any, Any]:
        """[sets, cells]: the wrong answers and all answers, from which `table` gives LP."""
        wrong, predicted = (
            self.resampler.by_set(values, table.cell_of, table.cell_count)
            for values in (table.wrong, np.ones(len(self.examples)))
        )
        return wrong, predicted

    def lp_table(self, answers: Sequence[str]) -> LpTable | None:
        if self.priors is None:
            return None
        return LpTable.of(answers, self.examples, self.prior_types, self.priors)


def commonest_types(types: Iterable[str], most: int = TYPES_SHOWN) -> list[str]:
    return [name for name, _ in Counter(types).most_common(most)]


def top_shares(counts: Mapping[str, int], most: int) -> Shares:
    """The commonest answers' percentages of all."""
    merged = merge_spellings(counts)
    total = merged.total()
    return {answer: 100 * count / total for answer, count in merged.most_common(most)}


def side_by_side(counts: Mapping[str, Mapping[str, int]], most: int) -> dict[str, Shares]:
    """Each source's percentages of the same answers: those that are commonest over all sources."""
    pooled: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    by_key: dict[str, Shares] = {}
    for source, answers in counts.items():
        shares = top_shares(answers, len(answers))
        by_key[source] = {answer_key(answer): share for answer, share in shares.items()}
        pooled.update(by_key[source])
        for answer in shares:
            spellings.setdefault(answer_key(answer), answer)
    return {
        source: {spellings[key]: shares.get(key, 0.0) for key, _ in pooled.most_common(most)}
        for source, shares in by_key.items()
        if shares
    }


def priors_beside_mistakes(
    asked: Questionnaire, systems: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, Shares]]:
    """For each common type, its training answers and each system's wrong ones."""
    counts: dict[str, dict[str, Counter[str]]] = {
        name: {"training": asked.priors.counts.get(name, Counter())} if asked.priors else {}
        for name in commonest_types(asked.prior_types)
    }
    for system, answers in systems.items():
        earned = asked.credits(answers)
        for name, answer, credit in zip(asked.prior_types, answers, earned, strict=True):
            if name in counts and credit < RIGHT_FROM:
                counts[name].setdefault(system, Counter())[answer or NO_ANSWER] += 1
    return {name: shares for name, found in counts.items() if (shares := side_by_side(found, 6))}


def answer_frequencies(asked: Questionnaire, priors: AnswerPriors) -> list[str]:
    """For each question, whether its answer is a "frequent" or a "rare" one for its type.

    The frequent ones are the commonest that together make up half of the type's answers.
    """
    frequent = defaultdict(set)
    for name in set(asked.prior_types):
        counts = Counter(priors.counts_by_key(name))
        covered, total = 0, counts.total()
        for key, count in counts.most_common():
            if 2 * covered >= total:
                break
            frequent[name].add(key)
            covered += count
    return [
        "frequent" if answer_key(truth or "") in frequent[name] else "rare"
        for name, truth in zip(asked.prior_types, asked.truths, strict=True)
    ]
