"""What the wording alone gives away: each question type's training answers, and a guesser."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from isvqa_hf.kinds import question_key
from isvqa_hf.metrics.accuracy import given_answers, merge_spellings
from isvqa_hf.metrics.guesser import Guesser
from isvqa_hf.metrics.wording import (
    FEWEST_SETS,
    FEWEST_SETS_FOR_ANSWER,
    POOLED_TYPE,
    group_names,
    learn_types,
    set_names,
    types_by_beginning,
)
from isvqa_hf.records import Example
from isvqa_hf.text import UNKNOWN_ANSWER, answer_key, is_real_answer, trim_answer
from isvqa_hf.utils.files import atomic_write, read_json, write_json
from isvqa_hf.utils.model_folder import GUESSER_FILE, PRIORS_FILE, PRIVATE_PRIORS_FILE

# Where only counts are known, each question may have been answered by ten people.
_FEWEST_ANSWERS = 10 * FEWEST_SETS
_MOST_IMAGINED = 50_000
_COMMON = ("common_answers", "common_questions")

Counts = Mapping[str, Mapping[str, int]]


class AnswerPriors:
    """Counts of every person's answer, by question type: `{type: {answer: count}}`."""

    def __init__(self, counts: Counts) -> None:
        self.counts = {name: Counter(answers) for name, answers in counts.items()}
        # The types that enough image sets have for their names to be published.
        self._common = {n for n, found in self.counts.items() if found.total() >= _FEWEST_ANSWERS}
        # The keys of those that enough sets have to be published. None where that is not known.
        self.common_answers: set[str] | None = None
        self.common_questions: set[str] | None = None
        self._by_wording: Counts | None = None  # Under learnt types, where the file named its own.
        self._examples: Sequence[Example] = ()  # For the guesser, which is fitted when first used.
        self._earlier: AnswerPriors | None = None

    @classmethod
    def from_answers(cls, types: Iterable[str], answers: Iterable[Iterable[str]]) -> Self:
        real = ([trim_answer(a) for a in given if is_real_answer(a)] for given in answers)
        return cls(_tally(types, real))

    @classmethod
    def from_examples(cls, examples: Iterable[Example]) -> Self:
        """Types that the examples name are kept, and the others are learnt from the questions."""
        return cls._learn(list(examples), known_types=())

    @classmethod
    def _learn(cls, examples: Sequence[Example], known_types: Iterable[str]) -> Self:
        # The official VQA types are beginnings already, so unnamed questions can be given them.
        if all(e.question_type and e.accuracy_rule == "official" for e in examples):
            learnt = [str(example.question_type) for example in examples]
        else:
            learnt = types_by_beginning(examples, [*learn_types(examples), *known_types])
        types = [e.question_type or name for e, name in zip(examples, learnt, strict=True)]
        answers = given_answers(examples)
        priors = cls(_tally(types, answers))
        groups, questions = group_names(examples), (question_key(e.question) for e in examples)
        priors._common = _shared(zip(types, set_names(examples), strict=True), FEWEST_SETS)
        priors.common_questions = _shared(zip(questions, groups, strict=True), FEWEST_SETS)
        uses = (
            (answer_key(a), g) for own, g in zip(answers, groups, strict=True) for a in set(own)
        )
        priors.common_answers = _shared(uses, FEWEST_SETS_FOR_ANSWER)
        priors._by_wording = None if types == learnt else _tally(learnt, answers)
        priors._examples = [e for e, given in zip(examples, answers, strict=True) if given]
        return priors

    @classmethod
    def from_published(cls, counts: Counts) -> Self:
        """The content of a priors.json. Since format 3 it has a pooled type and no rare one."""
        priors = cls(counts)
        if POOLED_TYPE in counts:
            priors._common = set(counts)
        return priors

    def after(self, earlier: "AnswerPriors | None") -> "AnswerPriors":
        """For going on from an earlier model: `from_examples(new)` joined with what that knew."""
        if earlier is None or not self._examples:
            return earlier or self
        earlier_wording = earlier._by_wording or earlier.counts
        new = self._learn(self._examples, earlier_wording)
        joined = AnswerPriors(_added(earlier.counts, new.counts))
        joined._common = earlier._common | new._common
        joined.common_answers = {*(earlier.common_answers or ()), *(new.common_answers or ())}
        joined.common_questions = {*(earlier.common_questions or ()), *(new.common_questions or ())}
        if earlier._by_wording or new._by_wording:
            joined._by_wording = _added(earlier_wording, new._by_wording or new.counts)
        joined._examples, joined._earlier = self._examples, earlier
        return joined

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if (folder / PRIVATE_PRIORS_FILE).exists():
            content = read_json(folder / PRIVATE_PRIORS_FILE)
            priors = cls(content["counts"])
            priors._common, priors._by_wording = set(content["common"]), content["by_wording"]
            for name in _COMMON:
                setattr(priors, name, set(content[name]) if name in content else None)
            guesser = content["guesser"]
        elif (folder / PRIORS_FILE).exists():
            priors = cls.from_published(read_json(folder / PRIORS_FILE))
            guesser = read_json(folder / GUESSER_FILE) if (folder / GUESSER_FILE).exists() else None
        else:
            return None
        if guesser and (found := Guesser.from_dict(guesser)).answers:
            priors.guesser = found
        return priors

    def save(self, folder: Path, vocabulary: Iterable[str] | None = None) -> None:
        """Given the model's `vocabulary`, the files that are published name no other answer."""
        counts, guesser = self.shared_counts(vocabulary), self.guesser
        named = {answer_key(answer) for answers in counts.values() for answer in answers}
        write_json(folder / PRIORS_FILE, counts)
        _write_compactly(
            folder / GUESSER_FILE,
            guesser and guesser.shared(lambda answer: answer_key(answer) in named).as_dict(),
        )
        private = {
            "counts": self.counts,
            "common": sorted(self._common),
            "by_wording": self._by_wording,
            "guesser": guesser and guesser.as_dict(),
        }
        private |= {n: sorted(keys) for n in _COMMON if (keys := getattr(self, n)) is not None}
        _write_compactly(folder / PRIVATE_PRIORS_FILE, private)

    def shared_counts(self, vocabulary: Iterable[str] | None = None) -> dict[str, Counter[str]]:
        """The counts with rare types pooled, and with answers outside `vocabulary` unnamed."""
        known = set(map(answer_key, self.totals if vocabulary is None else vocabulary))
        shared: defaultdict[str, Counter[str]] = defaultdict(Counter, {POOLED_TYPE: Counter()})
        for name, answers in self.counts.items():
            for answer, count in answers.items():
                shown = answer if answer_key(answer) in known else UNKNOWN_ANSWER
                shared[name if name in self._common else POOLED_TYPE][shown] += count
        return dict(shared)

    def suited_to(self, examples: Sequence[Example]) -> "AnswerPriors":
        """These priors under learnt types, if the training file's types are not the examples'."""
        if self._by_wording is None or any(e.question_type in self.counts for e in examples):
            return self
        priors = AnswerPriors(self._by_wording)
        priors.guesser = self.guesser
        return priors

    def types_of(self, examples: Iterable[Example]) -> list[str]:
        """The type in `counts` that each question is measured against."""
        examples = list(examples)
        names = [
            e.question_type
            if e.question_type in self.counts or e.accuracy_rule == "official"
            else ""
            for e in examples
        ]
        unnamed = [example for example, name in zip(examples, names, strict=True) if not name]
        learnt = iter(types_by_beginning(unnamed, self.counts))
        return [name or next(learnt) for name in names]

    @cached_property
    def totals(self) -> Counter[str]:
        """Counts over all types, under each answer's commonest spelling."""
        total: Counter[str] = Counter()
        for answers in self.counts.values():
            total.update(answers)
        del total[UNKNOWN_ANSWER]
        return merge_spellings(total)

    def counts_by_key(
        self, question_type: str, key: Callable[[str], str] = answer_key
    ) -> dict[str, int]:
        merged = merge_spellings(self.counts.get(question_type, {}), key)
        return {key(answer): count for answer, count in merged.items()}

    @cached_property
    def guesser(self) -> Guesser | None:
        """None where only counts are known, as in model folders before format 3."""
        if not self._examples:
            return None
        if (earlier := self._earlier) is None:
            return Guesser.fit(self._examples)
        return Guesser.fit(self._examples, earlier.guesser or earlier._imagined_guesser())

    def guess(self, examples: Sequence[Example]) -> list[str]:
        """Answer without looking. With no guesser, each type gets its commonest answer."""
        guesses = self._free_guesses(examples)
        return [
            self._guessed_option(example, guess) if example.options else guess
            for example, guess in zip(examples, guesses, strict=True)
        ]

    def commonest(self, examples: Sequence[Example]) -> list[str]:
        """The commonest training answer, among a question's options if it has some."""
        [(commonest, _)] = self.totals.most_common(1)
        return [max(e.options, key=self._count_of, default=commonest) for e in examples]

    def _count_of(self, answer: str) -> int:
        return self._totals_by_key.get(answer_key(answer), 0)

    @cached_property
    def _totals_by_key(self) -> dict[str, int]:
        return {answer_key(answer): count for answer, count in self.totals.items()}

    def _guessed_option(self, example: Example, free_guess: str) -> str:
        expected = {}
        if guesser := self.guesser:
            [row] = guesser.expected_credits([example.question])
            expected = dict(zip(map(answer_key, guesser.answers), row.tolist(), strict=True))
        expected[answer_key(free_guess)] = 2.0  # Above any credit.
        return max(
            example.options, key=lambda o: (expected.get(answer_key(o), 0), self._count_of(o))
        )

    def _free_guesses(self, examples: Sequence[Example]) -> list[str]:
        if self.guesser:
            return self.guesser([example.question for example in examples])
        types, [(commonest, _)] = self.types_of(examples), self.totals.most_common(1)
        best = {}
        for name in set(types):
            ranked = merge_spellings(self.counts.get(name, {})).most_common()
            best[name] = next((answer for answer, _ in ranked if is_real_answer(answer)), commonest)
        return [best[name] for name in types]

    def _imagined_guesser(self) -> Guesser | None:
        """Fitted on questions that consist of a type's name, with answers as often as counted."""
        scale = min(_MOST_IMAGINED / max(self.totals.total(), 1), 1)
        imagined = [
            Example("", name, () if name in self._common else (name,), (answer,))
            for name, answers in self.counts.items()
            for answer, count in answers.items()
            for _ in range(round(scale * count) * is_real_answer(answer))
        ]
        return Guesser.fit(imagined) if imagined else None


def _tally(types: Iterable[str], answers: Iterable[Sequence[str]]) -> Counts:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, given in zip(types, answers, strict=True):
        counts[name].update(given)
    return {name: found for name, found in counts.items() if found}


def _shared(uses: Iterable[tuple[str, Hashable]], fewest: int) -> set[str]:
    """Of pairs of a name and a set, the names that enough sets have."""
    return {name for name, sets in Counter(name for name, _ in set(uses)).items() if sets >= fewest}


def _added(first: Counts, second: Counts) -> Counts:
    return {n: Counter(first.get(n, {})) + Counter(second.get(n, {})) for n in {**first, **second}}


def _write_compactly(path: Path, content: Any) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(content, separators=(",", ":")), encoding="utf-8")


def without_rare_types(scores: dict[str, Any]) -> dict[str, Any]:
    """A type's name is wording from the data, and may be a whole question."""
    return scores | {
        part: {name: row for name, row in scores[part].items() if row["count"] >= FEWEST_SETS}
        for part in ("per_type", "per_kind", "per_question")
        if part in scores
    }
