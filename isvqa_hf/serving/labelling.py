"""Which set a person labels next, which sets are for the test, and what a save does."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain, islice
from os.path import basename
from typing import Any

from cachetools import LRUCache

from isvqa_hf.checklist.label_files import CONFIRMED, CORRECTED, ENTERED, SKIPPED, Row
from isvqa_hf.checklist.labelled_folder import LabelledFolder
from isvqa_hf.checklist.typed_answers import AnswerField
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import question_key
from isvqa_hf.serving.suggesting import LearntSet
from isvqa_hf.text import answer_key

TEST_SHARE = 0.2
FEWEST_TEST_GROUPS = 10  # With fewer, a report gives no verdict.
_MOST_TABS = 64
_SETS_AHEAD = 2
_NEWEST_LEARNT, _NEWEST_FOR_KINDS = 1000, 200
_SETS_LISTED = 50


class ChangedMeanwhile(IsvqaError):
    """The set's row, or its photos, are no longer what the person was shown."""


@dataclass(frozen=True)
class Decision:
    """What the page sends back about the set that it showed."""

    name: str
    content: str
    revision: str
    is_test: bool
    answers: dict[str, str] | None  # "" where the person cannot tell, and None to skip the set.
    suggested: dict[str, str]
    insists_on: list[str]  # The questions whose unusual answer the person has been asked about.


class Labelling:
    """Its methods run one at a time. A set goes by its name below the folder of photos.

    Args:
        test_share: By default a fifth, and more at first, until the test can give a verdict.
    """

    def __init__(
        self, sets: LabelledFolder, test_share: float | None = None, seed: int = 0
    ) -> None:
        self.sets, self.checklist = sets, sets.files.checklist
        self.test_share, self._seed = test_share, seed
        self._in_tabs: Any = LRUCache(_MOST_TABS)  # The set that each shows, and its side.
        self._ordered: tuple[Mapping[str, str], list[str]] = {}, []
        self._states: dict[str, str] = {}  # By revision.
        self._not_reworded: set[str] = set()

    def next_set(self, tab: str) -> str | None:
        """One that no other tab shows, while there is any."""
        self._in_tabs.pop(tab, None)
        for is_last_try in (False, True):
            with self.sets.up_to_date():
                while name := next(chain(self._free(), self._open()), None):
                    if self.sets.look_at(name) and self.state_of(self.sets.row(name)) == "open":
                        return name
            if not is_last_try:  # Photos may have been added or mended.
                self.sets.scan()
        return None

    def saved_before(self, name: str | None) -> str:
        """The set that was first saved before this one, or else the newest."""
        with self.sets.up_to_date():
            names = list(self.sets.rows())
        if not (earlier := names[: names.index(name)] if name in names else names):
            raise IsvqaError("No set was saved before this one.")
        return earlier[-1]

    def view(self, name: str, tab: str) -> dict[str, Any]:
        """What the page shows of a set. Other tabs are no longer given it."""
        with self.sets.up_to_date():
            self._require(name)
            row, former = self.sets.row(name), self.sets.former_row(name)
            is_test = self._side_of(name)
        self._in_tabs[tab] = name, is_test
        questions = [
            {
                "question": field.question,
                "kind": field.kind.to_json(),
                "is_written": field.is_written,
                "choices": field.choices,
                "has_number_keys": field.has_number_keys,
                "given": (row if row.number else former).given(field.question),
            }
            for field in self.fields()
        ]
        return {
            "name": name,
            "photos": [path and basename(path) for path in self.sets.folder.sets[name].photos],
            "content": self.sets.contents[name],
            "revision": row.revision,
            "is_test": is_test,
            "state": self.state_of(row),
            "has_other_photos": not row.number and former.absence == "other photos",
            "questions": questions,
        }

    def photo(self, name: str, content: str, view: int) -> str:
        self._require(name, content)
        photos = self.sets.folder.sets[name].photos
        if not (0 <= view < len(photos) and (path := photos[view])):
            raise IsvqaError("The set has no such photo.")
        return path

    def save(self, decision: Decision) -> None:
        """Skipping a set that came back keeps the answers that it has."""
        questions, answers = self.checklist.questions, decision.answers
        if answers is not None and answers.keys() != set(questions):
            raise IsvqaError("The questions have changed since this page was opened. Reload it.")
        with self.sets.up_to_date():
            self._require(name := decision.name, decision.content)
            row = old = self.sets.row(name)
            answers = answers or dict.fromkeys(questions, "") | self._fitting_answers(row)
            for field in self.fields():
                row = _with_decision(row, field, answers[field.question], decision)
            if row.cells == old.cells:  # Such as a save whose reply was lost.
                return
            if old.revision != decision.revision:
                raise ChangedMeanwhile(
                    "This set was changed in another tab or in the file. Nothing was overwritten."
                )
            is_test = self.has_answers(row) and self._side_of(name, decision.is_test)
            self.sets.save(name, replace(row, is_test=is_test or old.is_test))

    def rewording(self) -> dict[str, Any] | None:
        """A question without answers, and those no longer asked that it may be a rewording of."""
        rows = self.sets.files.rows.values()
        for question in self.checklist.questions:
            if question not in self._not_reworded and all(r.given(question) is None for r in rows):
                unasked = self.sets.files.unasked_questions()
                return {"new": question, "old": unasked} if unasked else None
        return None

    def reword(self, old: str | None, new: str) -> None:
        """Without `old`, the question is really new."""
        with self.sets.up_to_date():
            offered = self.rewording()
            if not offered or new != offered["new"] or old not in (None, *offered["old"]):
                raise IsvqaError(
                    "The questions have changed since this page was opened. Reload it."
                )
            if old:
                self.sets.files.reword(old, new)
            self._not_reworded.add(new)

    def search(self, words: str) -> dict[str, Any]:
        """The newest saved sets whose name, answers or state hold all of the words."""
        with self.sets.up_to_date():
            rows = self.sets.rows()
        listed = [(name, "left out", [why]) for name, why in self.sets.problems.items()]
        for name, row in rows.items():
            side = "test" if row.is_test else "training"
            state = state if (state := self.state_of(row)) != "saved" else side
            listed.append((name, state, [row.answer(q) or "?" for q in self.checklist.questions]))
        wanted = words.casefold().split()
        found = [
            {"name": name, "state": state, "answers": answers}
            for name, state, answers in reversed(listed)
            if all(word in " ".join((name, state, *answers)).casefold() for word in wanted)
        ]
        return {"count": len(found), "sets": found[:_SETS_LISTED]}

    def fields(self) -> list[AnswerField]:
        rows = list(islice(reversed(self.sets.files.rows.values()), _NEWEST_FOR_KINDS))
        kinds = self.checklist.kinds
        return [
            AnswerField.of(q, kinds.get(question_key(q)), (row.answer(q) for row in rows))
            for q in self.checklist.questions
        ]

    def state_of(self, row: Row) -> str:
        """Saved, skipped, or open, as it is again if a question is new or its list has changed."""
        if row.revision not in self._states:
            is_done = all(
                self.checklist.kind_of(question).spelling_of(answer)
                if (answer := row.answer(question))
                else row.status(question) == SKIPPED
                for question in self.checklist.questions
            )
            state = "open" if not is_done else "saved" if self.has_answers(row) else "skipped"
            self._states[row.revision] = state
        return self._states[row.revision]

    def has_answers(self, row: Row) -> bool:
        return any(map(row.answer, self.checklist.questions))

    def sides(self) -> dict[int, bool]:
        """For each group that has answers, whether it is for the test."""
        rows = reversed(self.sets.rows().items())
        return {self.sets.groups[name]: row.is_test for name, row in rows if self.has_answers(row)}

    def lessons(self) -> list[LearntSet]:
        """The newest training sets. No answer about a test set ever reaches a model."""
        rows = reversed(self.sets.rows().items())
        names = (name for name, row in rows if not row.is_test and self.has_answers(row))
        return list(map(self.learnt_set, islice(names, _NEWEST_LEARNT)))

    def upcoming(self) -> list[LearntSet]:
        """The sets that tabs show with suggestions, and the next few."""
        shown = [name for name, is_test in self._in_tabs.values() if not is_test]
        still_open = [name for name in shown if self.state_of(self.sets.row(name)) == "open"]
        names = chain(still_open, islice(self._free(), _SETS_AHEAD))
        return [self.learnt_set(name) for name in names if name in self.sets.contents]

    def to_suggest(self, name: str, tab: str) -> LearntSet | None:
        """None for a test set, since a suggestion is easily accepted and would flatter a model."""
        is_shown_for_training = self._in_tabs.get(tab) == (name, False)
        return self.learnt_set(name) if is_shown_for_training and self.sets.look_at(name) else None

    def learnt_set(self, name: str) -> LearntSet:
        sets, answers = self.sets, self._fitting_answers(self.sets.row(name))
        photos = sets.folder.sets[name].photos
        return LearntSet(photos, sets.contents[name], sets.groups[name], answers)

    def _fitting_answers(self, row: Row) -> dict[str, str]:
        answers = {q: own for q in self.checklist.questions if (own := row.answer(q))}
        if self.state_of(row) != "open":
            return answers
        return {q: own for q, own in answers.items() if self.checklist.kind_of(q).spelling_of(own)}

    def _require(self, name: str, content: str | None = None) -> None:
        if not self.sets.look_at(name):
            why = self.sets.problems.get(name, "That set is not in the folder of photos.")
            raise ChangedMeanwhile(why)
        if content not in (None, self.sets.contents[name]):
            raise ChangedMeanwhile("This set's photos have changed. Look at them again.")

    def _side_of(self, name: str, as_shown: bool | None = None) -> bool:
        """A side is settled only by saved answers, so a skipped set uses up no place."""
        for row in (self.sets.row(name), self.sets.former_row(name)):
            if any(map(row.given, self.checklist.questions)):
                return row.is_test
        groups, sides = self.sets.groups, self.sides()
        if groups[name] in sides or as_shown is not None:
            return sides.get(groups[name], bool(as_shown))
        for other, is_test in self._in_tabs.values():
            if groups.get(other) == groups[name]:
                return bool(is_test)
        return sum(sides.values()) + 0.5 <= self._test_groups_among(len(sides) + 1)

    def _test_groups_among(self, labelled: int) -> float:
        if self.test_share is not None:
            return self.test_share * labelled
        needed = FEWEST_TEST_GROUPS / (max(self.sets.groups.values()) + 1)
        early_share = max(needed, 1 / 3) if needed <= 1 / 2 else 0
        return max(TEST_SHARE * labelled, min(early_share * labelled, FEWEST_TEST_GROUPS))

    def _open(self) -> Iterator[str]:
        """At random, and in the same order on every start."""
        if (contents := self.sets.contents) is not self._ordered[0]:
            chance = {
                n: hashlib.sha256(f"{self._seed} {c}".encode()).digest()
                for n, c in contents.items()
            }
            self._ordered = contents, sorted(contents, key=chance.__getitem__)
        return (name for name in self._ordered[1] if self.state_of(self.sets.row(name)) == "open")

    def _free(self) -> Iterator[str]:
        shown = {name for name, _ in self._in_tabs.values()}
        return (name for name in self._open() if name not in shown)


def _with_decision(row: Row, field: AnswerField, typed: str, decision: Decision) -> Row:
    question = field.question
    answer = field.checked(typed, question in decision.insists_on or typed == row.answer(question))
    if answer and answer == row.answer(question):
        return row
    # When a set is mended, the answer is judged against what was suggested at first.
    suggestion = row.suggestion(question) or decision.suggested.get(question, "")
    if not answer:
        status = SKIPPED
    elif suggestion:
        is_same = answer_key(answer, question) == answer_key(suggestion, question)
        status = CONFIRMED if is_same else CORRECTED
    else:
        status = CORRECTED if row.status(question) in (CONFIRMED, CORRECTED) else ENTERED
    return row.with_answer(question, answer, status, suggestion)
