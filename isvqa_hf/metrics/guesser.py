"""The guessing baseline: the best answer that a question's wording cheaply gives."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse
from tqdm.auto import tqdm

from isvqa_hf.metrics.accuracy import credit_for, given_answers, merge_spellings, rule_for
from isvqa_hf.metrics.intervals import numbered
from isvqa_hf.metrics.wording import FEWEST_SETS, set_names
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key, words_of

# These bound the time and memory of a fit, and the size of its file.
_MOST_QUESTIONS, _MOST_TERMS, _MOST_ANSWERS, _MOST_WEIGHTS = 200_000, 3000, 500, 150_000
_ROWS_AT_ONCE = 8192

# Chosen among on held-out image sets. The first of each wins a tie.
_PENALTIES = (3.0, 10.0, 30.0)
_REPEATS = (1, 2, 3, 5, 10, 30)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 10_000

_START = "^"  # Every question has this term, which serves as the bias.


class Term(NamedTuple):
    sets: int  # How many training sets have it.
    weights: dict[str, float]  # By answer.


class Repeat(NamedTuple):
    sets: int
    answer: str


@dataclass(frozen=True)
class Guesser:
    """Ridge regression from words and word pairs to each answer's credit.

    A question that training asked often enough gets the answer that did best there instead.
    """

    terms: dict[str, Term]
    repeats: dict[str, Repeat]

    @classmethod
    def fit(cls, examples: Sequence[Example], earlier: "Guesser | None" = None) -> Self:
        """An `earlier` guesser's weights move only as far as the new questions outweigh its own."""
        if len(examples) > _MOST_QUESTIONS:
            examples = random.Random(0).sample(examples, _MOST_QUESTIONS)
        earlier = earlier or cls({}, {})
        problem = _Problem(examples, earlier)
        penalty, fewest_repeats = problem.best_settings()
        everything = np.arange(len(examples))
        terms = problem.largest(problem.solve(everything, penalty))

        repeats = dict(earlier.repeats)
        sets, best = problem.repeats(everything)
        for wording, count, answer in zip(problem.wordings, sets.tolist(), best, strict=True):
            # A few new rows must not overrule all that the earlier guesser knows.
            enough = max(fewest_repeats, FEWEST_SETS if earlier.terms else 1)
            if count >= max(enough, repeats.get(wording, (0,))[0]):
                repeats[wording] = Repeat(count, problem.answers[answer])
        return cls(terms, repeats)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        return cls(
            {name: Term(*term) for name, term in content["terms"].items()},
            {wording: Repeat(*repeat) for wording, repeat in content["repeats"].items()},
        )

    def as_dict(self) -> dict[str, Any]:
        return {"terms": self.terms, "repeats": self.repeats}

    @cached_property
    def answers(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(t.weights for t in self.terms.values())))

    @cached_property
    def _weights(self) -> NDArray[np.float32]:
        """[terms, answers]"""
        columns = {answer: column for column, answer in enumerate(self.answers)}
        weights = np.zeros((len(self.terms), len(columns)), np.float32)
        for row, term in zip(weights, self.terms.values(), strict=True):
            row[[columns[answer] for answer in term.weights]] = list(term.weights.values())
        return weights

    def __call__(self, questions: Sequence[str]) -> list[str]:
        wordings, wording_of = _wordings(questions)
        answers = self.answers
        best = _best_columns(_presence(map(_terms, wordings), self.terms), self._weights)
        guesses = [
            self.repeats[wording].answer if wording in self.repeats else answers[column]
            for wording, column in zip(wordings, best, strict=True)
        ]
        return [guesses[number] for number in wording_of]

    def expected_credits(self, questions: Sequence[str]) -> NDArray[np.float32]:
        """[questions, `answers`], in 0..1: what each answer would earn, going by the words."""
        terms = (_terms(" ".join(words_of(question))) for question in questions)
        return (_presence(terms, self.terms) @ self._weights).clip(0, 1)

    def shared(self, is_public: Callable[[str], bool]) -> "Guesser":
        """Without the wording that few image sets have, and without answers that are not public."""
        return Guesser(
            {
                name: Term(sets, {a: weight for a, weight in weights.items() if is_public(a)})
                for name, (sets, weights) in self.terms.items()
                if sets >= FEWEST_SETS
            },
            {
                w: r
                for w, r in self.repeats.items()
                if r.sets >= FEWEST_SETS and is_public(r.answer)
            },
        )


class _Problem:
    """The training questions as matrices: `inputs` has their terms, and `earned` their credits."""

    def __init__(self, examples: Sequence[Example], earlier: Guesser) -> None:
        self.wordings, self.wording_of = _wordings([example.question for example in examples])
        self.set_of = numbered(set_names(examples))[1]

        given = given_answers(examples)
        commonest = merge_spellings(Counter(chain.from_iterable(given))).most_common()
        spellings = {answer_key(a): a for a in [*earlier.answers, *dict(commonest)]}
        self.answers = list(spellings.values())
        columns = {key: column for column, key in enumerate(spellings)}
        self.earned = _credit_table(examples, given, columns)
        width = min(len(earlier.answers) + _MOST_ANSWERS, len(columns))
        self.targets = self.earned[:, :width]

        terms = [_terms(wording) for wording in self.wordings]
        every_term = list(dict.fromkeys(chain(earlier.terms, *terms)))
        inputs = _presence(terms, every_term)[self.wording_of]
        sets = (_summed(inputs, self.set_of) > 0).sum(0)
        self.earlier_sets = np.zeros(len(every_term), int)
        self.earlier_sets[: len(earlier.terms)] = [term.sets for term in earlier.terms.values()]
        # The same sets may be in both, so the counts cannot be added.
        sets = np.maximum(sets, self.earlier_sets)
        chosen = np.argsort(-sets, kind="stable")[:_MOST_TERMS]
        self.terms = [every_term[column] for column in chosen]
        self.inputs, self.sets = inputs[:, chosen], sets[chosen]
        self.earlier_sets = self.earlier_sets[chosen]

        self.start = np.zeros((len(chosen), width), np.float32)
        for row, name in zip(self.start, self.terms, strict=True):
            for answer, weight in earlier.terms.get(name, Term(0, {})).weights.items():
                row[columns[answer_key(answer)]] = weight

    def solve(self, rows: NDArray[Any], penalty: float) -> NDArray[Any]:
        """[terms, answers]: the weights that fit these questions."""
        inputs = self.inputs[rows]
        products = inputs.T @ inputs
        unexplained = (inputs.T @ self.targets[rows]).toarray() - products @ self.start
        system = products.toarray().astype(float)
        system[np.diag_indices_from(system)] += penalty + self.earlier_sets
        factor = linalg.cho_factor(system.T, overwrite_a=True, check_finite=False)
        return self.start + linalg.cho_solve(factor, unexplained, check_finite=False)

    def repeats(self, rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each wording, how many sets these questions ask it of, and its best answer."""
        wording_of, count = self.wording_of[rows], len(self.wordings)
        distinct = np.unique(self.set_of[rows] * count + wording_of) % count
        totals = _summed(self.earned[rows], wording_of, count)
        return np.bincount(distinct, minlength=count), totals.argmax(axis=1)

    def best_settings(self) -> tuple[float, int]:
        """The ridge penalty, and the repeats from which a question's own answers are trusted."""
        share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(self.set_of))
        is_held = (np.random.default_rng(0).random(self.set_of.max() + 1) < share)[self.set_of]
        held, rest = np.flatnonzero(is_held), np.flatnonzero(~is_held)
        if len(set(self.set_of[held])) < FEWEST_SETS:
            return _PENALTIES[0], _REPEATS[0]
        sets, own = (values[self.wording_of[held]] for values in self.repeats(rest))
        earned = {}
        for penalty in tqdm(_PENALTIES, desc="Fitting the guessing baseline", delay=2, leave=False):
            fitted = _best_columns(self.inputs[held], self.solve(rest, penalty))
            for fewest in _REPEATS:
                guesses = np.where(sets >= fewest, own, fitted)
                earned[penalty, fewest] = self.earned[held, guesses].sum()
        return max(earned, key=earned.__getitem__)

    def largest(self, weights: NDArray[Any]) -> dict[str, Term]:
        """Only the weights that move the most guesses are kept."""
        effect = np.abs(weights) * np.sqrt(self.sets)[:, None]
        least = np.quantile(effect, max(1 - _MOST_WEIGHTS / effect.size, 0))
        found: defaultdict[int, dict[str, float]] = defaultdict(dict)
        for row, column in np.argwhere(effect >= least).tolist():
            found[row][self.answers[column]] = round(float(weights[row, column]), 4)
        return {self.terms[row]: Term(int(self.sets[row]), kept) for row, kept in found.items()}


def _wordings(questions: Sequence[str]) -> tuple[list[str], NDArray[np.int64]]:
    plain = {question: " ".join(words_of(question)) for question in set(questions)}
    return numbered([plain[question] for question in questions])


def _terms(wording: str) -> list[str]:
    words = [_START, *wording.split()]
    return list(dict.fromkeys([*words, *map(" ".join, pairwise(words))]))


def _presence(questions: Iterable[list[str]], terms: Iterable[str]) -> Any:
    """[questions, terms]: 1 where a question has the term."""
    columns = {term: column for column, term in enumerate(terms)}
    rows = [[columns[term] for term in found if term in columns] for found in questions]
    ends = np.cumsum([0, *map(len, rows)])
    indices = np.fromiter(chain.from_iterable(rows), np.int32)
    ones = np.ones(len(indices), np.float32)
    return sparse.csr_array((ones, indices, ends), (len(rows), len(columns)))


def _credit_table(
    examples: Sequence[Example], given: Sequence[Sequence[str]], columns: Mapping[str, int]
) -> Any:
    """[questions, answers]: the credit that each answer earns."""
    earned, indices, ends = [], [], [0]
    for example, answers in zip(examples, given, strict=True):
        rule = rule_for(example)
        for key, matches in Counter(map(answer_key, answers)).items():
            earned.append(credit_for(matches, len(example.answers), rule))
            indices.append(columns[key])
        ends.append(len(indices))
    return sparse.csr_array((earned, indices, ends), (len(given), len(columns)), dtype=np.float32)


def _summed(table: Any, group_of: NDArray[Any], groups: int | None = None) -> Any:
    """The table's rows, added up within each group."""
    count = len(group_of)
    entries = np.ones(count, np.float32), (group_of, np.arange(count))
    return sparse.csr_array(entries, (groups or group_of.max() + 1, count)) @ table


def _best_columns(inputs: Any, weights: NDArray[Any]) -> NDArray[Any]:
    starts = range(0, max(inputs.shape[0], 1), _ROWS_AT_ONCE)
    return np.concatenate([(inputs[n : n + _ROWS_AT_ONCE] @ weights).argmax(1) for n in starts])
