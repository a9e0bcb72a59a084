"""What questions' wording has in common: their types, and the words that a model knows."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from isvqa_hf.records import Example
from isvqa_hf.text import UNSPACED, words_of

POOLED_TYPE = "(other)"
# Wording that fewer image sets share may identify someone, and is never published.
FEWEST_SETS = 10
FEWEST_SETS_FOR_ANSWER = 3  # The same holds for an answer that fewer have.

# LP weighs all types alike, so small ones would make it noisy.
_LEAST_SHARE = 0.01
_MOST_WORDS = 16
_NEEDLESS_SPACE = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")


def set_names(examples: Sequence[Example]) -> list[Hashable]:
    """Each question's image set, by its paths. A question that names no image is its own set."""
    return [frozenset(filter(None, e.images)) or position for position, e in enumerate(examples)]


def group_names(examples: Sequence[Example]) -> list[Hashable]:
    """What each question belongs to, as far as the table says: its group, or else its set."""
    return [e.group or name for e, name in zip(examples, set_names(examples), strict=True)]


def quoted(text: str, most: int = 120) -> str:
    """Users' text within a sentence: on one line, and with nothing that steers a terminal."""
    return f'"{shortened(text, most)}"'


def listed(names: Sequence[str], most: int = 3) -> str:
    """As in "a, b and c", or "a, b, c and 2 more"."""
    parts = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else [*names]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def shortened(text: str, most: int) -> str:
    """Cut in the middle, since questions that begin alike differ at their ends."""
    if len(text) > most:
        text = f"{text[: (most - 1) // 2]}\u2026{text[len(text) - most // 2 :]}"
    return "".join(character if character.isprintable() else " " for character in text)


def learn_types(examples: Sequence[Example]) -> list[str]:
    """The longest beginnings that enough questions have, not counting those of a longer type."""
    sets, fewest_questions = set_names(examples), _LEAST_SHARE * len(examples)
    words = {q: words_of(q)[:_MOST_WORDS] for q in {example.question for example in examples}}
    types = []

    def is_enough(positions: list[int]) -> bool:
        if len(positions) < fewest_questions:
            return False
        return len({sets[position] for position in positions}) >= FEWEST_SETS

    def unclaimed(beginning: list[str], positions: list[int]) -> list[int]:
        by_next_word: defaultdict[str, list[int]] = defaultdict(list)
        left: list[int] = []
        for position in positions:
            rest = words[examples[position].question][len(beginning) :]
            (by_next_word[rest[0]] if rest else left).append(position)
        for word, group in by_next_word.items():
            left += unclaimed([*beginning, word], group) if is_enough(group) else group
        if not (beginning and is_enough(left)):
            return left
        types.append(_NEEDLESS_SPACE.sub("", " ".join(beginning)))
        return []

    unclaimed([], list(range(len(examples))))
    return types


def types_by_beginning(examples: Sequence[Example], types: Iterable[str]) -> list[str]:
    """For each question, the longest of `types` that it begins with."""
    names = {tuple(words_of(name)): name for name in types if name != POOLED_TYPE}
    lengths = sorted({len(words) for words in names if words}, reverse=True)
    found = {}
    for question in {example.question for example in examples}:
        words = tuple(words_of(question))
        found[question] = next(
            (names[words[:n]] for n in lengths if words[:n] in names), POOLED_TYPE
        )
    return [found[example.question] for example in examples]


def shown_types(examples: Sequence[Example], learnt: Sequence[str] | None = None) -> list[str]:
    """The types that the file names. The rest are `learnt`, by default from these questions."""
    if learnt is None and all(example.question_type for example in examples):
        return [str(example.question_type) for example in examples]
    learnt = learnt or types_by_beginning(examples, learn_types(examples))
    return [e.question_type or name for e, name in zip(examples, learnt, strict=True)]


_USUAL_QUESTIONS = 0.99


@dataclass(frozen=True)
class FamiliarWording:
    """It is published with the model, so it holds only words that many image sets share."""

    words: list[str]
    usual_share: float  # Of other words, in all but 1% of the training questions.

    @classmethod
    def of(cls, examples: Sequence[Example], earlier: Self | None = None) -> Self:
        questions = [words_of(example.question) for example in examples]
        uses = {
            (w, name) for own, name in zip(questions, set_names(examples), strict=True) for w in own
        }
        counts = Counter(word for word, _ in uses)
        common = {word for word, sets in counts.items() if sets >= FEWEST_SETS}
        common |= set(earlier.words if earlier else ())
        shares = [_other_share(words, common) for words in questions]
        usual = float(np.quantile(shares, _USUAL_QUESTIONS, method="higher"))
        return cls(sorted(common), max(usual, earlier.usual_share if earlier else 0.0))

    def unfamiliar(self, questions: Sequence[str]) -> list[str]:
        common = set(self.words)
        return [q for q in questions if _other_share(words_of(q), common) > self.usual_share]


def _other_share(words: list[str], common: set[str]) -> float:
    return sum(word not in common for word in words) / max(len(words), 1)
