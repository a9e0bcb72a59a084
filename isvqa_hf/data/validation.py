"""Reading data as training does: everything that is wrong with it, and what it holds."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from textwrap import shorten
from typing import Self

from isvqa_hf.data import checks
from isvqa_hf.data.groups import groups_of, near_copy_keys
from isvqa_hf.data.image_sets import group_key, sets_by_content, without_blanks
from isvqa_hf.data.photos import keys_by_content
from isvqa_hf.data.reading import Problems, ReadOptions
from isvqa_hf.data.sources import Source, read_good_rows
from isvqa_hf.data.splits import guessing_out_of_sample
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import kinds_of, question_key
from isvqa_hf.metrics import AnswerPriors, credits
from isvqa_hf.metrics.accuracy import (
    AnswerTargets,
    given_answers,
    merge_spellings,
    merged_spellings,
)
from isvqa_hf.metrics.wording import shown_types
from isvqa_hf.records import Example

KeyFinder = Callable[[Mapping[str, str], Problems], dict[str, str]]


@dataclass(frozen=True)
class CheckedData:
    splits: dict[str, list[Example]]  # Without the rows that could not be read.
    keys: dict[str, str]  # By path. Equal for copies of one photo.
    problems: Problems


def check_data(
    files: Mapping[str, Source | None], reading: ReadOptions, find_keys: KeyFinder = keys_by_content
) -> CheckedData:
    """`files` goes by split. Only the one named "test" may come without answers."""
    problems, splits = reading.problems, {}
    for name, source in files.items():
        if source is None:
            continue
        try:
            examples = splits[name] = read_good_rows(source, reading, usual_split=name)
        except IsvqaError as error:
            problems.error("bad file", str(error).partition(": ")[0], error)
            continue
        if name != "test" or any(example.answers for example in examples):
            checks.note_missing_answers(examples, problems)
        checks.note_repeated_ids(examples, problems)
    checks.note_few_groups(splits.get("train", []), problems)
    checks.note_choosing_on_test(splits.get("validation", []), problems)

    places = {name: checks.photo_places(examples) for name, examples in splits.items()}
    first_places = {
        path: place for part in reversed(places.values()) for path, place in part.items()
    }
    keys = find_keys(first_places, problems)
    if len(splits) > 1:
        everything = [example for examples in splits.values() for example in examples]
        _note_shared_photos(everything, places, keys, problems)
        _note_shared_groups(splits, problems)
    return CheckedData(splits, keys, problems)


def _note_shared_photos(
    examples: Sequence[Example],
    places: Mapping[str, Mapping[str, str]],
    keys: Mapping[str, str],
    problems: Problems,
) -> None:
    shots = near_copy_keys(examples, without_blanks(examples, keys))
    first: dict[str, tuple[str, str]] = {}
    for split, part in places.items():
        for path in filter(shots.__contains__, part):
            other_split, other = first.setdefault(shots[path], (split, path))
            if other_split != split:
                is_same = keys[other] == keys[path]
                what = f"a {other_split} photo too" if is_same else f"a near copy of {other}"
                problems.warning(
                    "shared photo" if is_same else "near copy",
                    part[path],
                    f"{path} is {what} ({places[other_split][other]}), which inflates the "
                    f"{split} scores. `isvqa split` keeps photos apart.",
                )


def _note_shared_groups(splits: Mapping[str, Sequence[Example]], problems: Problems) -> None:
    first: dict[str | None, tuple[str, Example]] = {}
    for split, examples in splits.items():
        for key, example in {group_key(e): e for e in reversed(examples) if e.group}.items():
            other_split, other = first.setdefault(key, (split, example))
            if other_split != split:
                problems.warning(
                    "shared group",
                    example.source,
                    f"the group {example.group!r} is in the {other_split} data too "
                    f"({other.source}), which inflates the {split} scores. `isvqa split` keeps "
                    "groups apart.",
                )


_SHOWN, _KINDS_SHOWN = 10, 30


@dataclass(frozen=True)
class Overview:
    """Accuracies run from 0 to 100, and are None for a split without answers."""

    questions: int
    image_sets: int
    photos: int
    groups: int  # Of sets that a `group`, a shared photo or a near copy links.
    largest_group: int  # In sets.
    kinds: dict[str, str]  # As they are written, for the commonest questions.
    answers: dict[str, int]  # Commonest first.
    merged_spellings: list[dict[str, int]]  # Each holds the spellings of one answer.
    question_types: dict[str, int]
    vocabulary_size: int
    reachable_accuracy: float | None  # Of a model that always picks its best answer.
    guessing_accuracy: float | None  # From the wording, on questions that the guesser has not seen.

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        priors: AnswerPriors,
        vocabulary: list[str],
        keys: Mapping[str, str],
        is_training: bool,
    ) -> Self:
        """`priors` and `vocabulary` are those of the training split. `keys` tells photos apart."""
        answered = [example for example in examples if example.answers]
        groups, sets = groups_of(examples, keys), sets_by_content(examples, keys)
        sizes = Counter(group for group, _ in set(zip(groups, sets, strict=True)))
        reachable = guessing = learnt = None
        if priors.counts:
            learnt = priors.suited_to(examples).types_of(examples)
        if answered and priors.counts:
            targets = AnswerTargets(vocabulary)
            reachable = 100 * fmean(max(targets(e).values(), default=0) for e in answered)
            guessing = (
                guessing_out_of_sample(examples, groups)
                if is_training
                else 100 * fmean(credits(priors.guess(answered), answered))
            )
        given = Counter(chain.from_iterable(given_answers(examples)))
        return cls(
            questions=len(examples),
            image_sets=len(set(sets)),
            photos=len({path for example in examples for path in example.images if path}),
            groups=len(sizes),
            largest_group=max(sizes.values(), default=0),
            kinds=_commonest_kinds(examples) if is_training else {},
            answers=dict(merge_spellings(given).most_common()),
            merged_spellings=merged_spellings(examples),
            question_types=dict(Counter(shown_types(examples, learnt)).most_common()),
            vocabulary_size=len(vocabulary),
            reachable_accuracy=reachable,
            guessing_accuracy=guessing,
        )

    def __str__(self) -> str:
        lines = [
            f"{self.questions:,} questions, {self.image_sets:,} sets, {self.photos:,} photos",
            f"  {self.groups:,} groups that a split keeps whole, of at most {self.largest_group:,} "
            + ("set" if self.largest_group == 1 else "sets"),
            f"  {len(self.question_types):,} question types: {_commonest(self.question_types)}",
        ]
        if self.reachable_accuracy is not None:
            lines += [
                f"  {len(self.answers):,} answers: {_commonest(self.answers)}",
                f"  {self.reachable_accuracy:6.2f}  the most that a classifier can score with the "
                f"vocabulary of {self.vocabulary_size:,} answers",
            ]
        if self.guessing_accuracy is not None:
            lines.append(
                f"  {self.guessing_accuracy:6.2f}  guessing from the wording, out of sample"
            )
        if self.kinds:
            lines.append("  The commonest questions, with their kinds:")
            lines += [
                f"    {q[:80]!r} {shorten(kind, 200, placeholder=' ...]')}"
                for q, kind in self.kinds.items()
            ]
        if merged := self.merged_spellings:
            lines.append(
                f"  Answers that are spelt in several ways, counted as one: {len(merged):,}"
            )
            lines += [f"    {_commonest(spellings)}" for spellings in merged[:_SHOWN]]
            lines += ["    --json lists them all."] * (len(merged) > _SHOWN)
        return "\n".join(lines)


def _commonest_kinds(examples: Sequence[Example]) -> dict[str, str]:
    """All of a checklist's questions, in order, but only a few of those that are freely worded."""
    kinds, keys = kinds_of(examples), [question_key(example.question) for example in examples]
    wordings = dict(zip(reversed(keys), (e.question for e in reversed(examples)), strict=True))
    shown = dict(Counter(keys).most_common(_KINDS_SHOWN if len(kinds) <= _KINDS_SHOWN else _SHOWN))
    return {wordings[key]: str(kind) for key, kind in kinds.items() if key in shown}


def _commonest(counts: dict[str, int]) -> str:
    shown = [f"{name[:40]!r} {count:,}" for name, count in list(counts.items())[:_SHOWN]]
    return ", ".join(shown + ["..."] * (len(counts) > _SHOWN))
