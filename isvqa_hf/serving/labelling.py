"""Which set a person labels next, and what their answers do to the label files."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from cachetools import LRUCache

from isvqa_hf.checklist.label_files import CONFIRMED, CORRECTED, SKIPPED, UNDONE, LabelFiles, Row
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.splits import linked_groups
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.protocol import Answer, Predictor
from isvqa_hf.text import answer_key

_MOST_TABS = 64
_CHOICES_SHOWN = 9


def _chance(*parts: object) -> float:
    """From 0 to 1, and the same on every start."""
    return int(hashlib.sha256(repr(parts).encode()).hexdigest()[:8], 16) / 16**8


def labelling_order(
    checklist: Checklist, keys: Mapping[str, str], files: LabelFiles, test_share: float, seed: int
) -> dict[str, bool]:
    """The sets at random, each with whether it is for the test.

    Sets that share a photo are on one side. Test sets come at even steps, so that the two files
    grow in proportion.
    """
    paths = list(checklist.sets)
    groups = [
        [paths[n] for n in group]
        for group in linked_groups([checklist.about(p)[0] for p in paths], keys)
    ]
    groups.sort(
        key=lambda group: _chance(
            seed, min(keys[p] for path in group for p in checklist.sets[path])
        )
    )
    earlier = {path: files.find(os.path.realpath(path))[1] for path in paths}
    order = {path: side for path, side in earlier.items() if side is not None}
    tests = sum(order.values())
    for group in groups:
        sides = [earlier[path] for path in group if earlier[path] is not None]
        is_test = bool(sides[0]) if sides else tests + 0.5 <= test_share * (len(order) + 1)
        new = [path for path in group if path not in order]
        order |= dict.fromkeys(new, is_test)
        tests += is_test * len(new)
    return order


class Labelling:
    """Its methods run one at a time. A set goes by its name below the folder of photos."""

    def __init__(
        self,
        checklist: Checklist,
        files: LabelFiles,
        order: Mapping[str, bool],
        predictor: Predictor,
        sure_from: float,
    ) -> None:
        self.checklist, self.files, self.predictor = checklist, files, predictor
        self.is_test, self.sure_from = order, sure_from
        self.paths = {checklist.name_of(path): path for path in order}
        self._real = {name: os.path.realpath(path) for name, path in self.paths.items()}
        self._suggested: dict[str, list[Answer]] = {}
        self._in_tabs: Any = LRUCache(_MOST_TABS)

    def path_of(self, name: object) -> str:
        if not isinstance(name, str) or name not in self.paths:
            raise IsvqaError("That set is not in the folder of photos. Reload the page.")
        return self.paths[name]

    def next_set(self, tab: str) -> str | None:
        """One that no other tab shows, while there is any."""
        self.files.refresh()
        self._in_tabs.pop(tab, None)
        name = next(chain(self._free(), self._open()), None)
        self._in_tabs[tab] = name
        return name

    def upcoming(self) -> str | None:
        return next(self._free(), None)

    def suggestions(self, name: str) -> list[Answer]:
        if name not in self._suggested:
            found = self.predictor.predict(self.checklist.about(self.path_of(name)))
            self._suggested[name] = [Answer(answer=p["answer"], score=p["score"]) for p in found]
        return self._suggested[name]

    def view(self, name: str | None, suggestions: Sequence[Answer] = ()) -> dict[str, Any]:
        """What the page shows of a set, or with None only the progress."""
        rows = {own: self._row(own) for own in self.paths}
        done = [own for own in self.paths if self._is_done(rows[own])]
        found: dict[str, Any] = {
            "sets": len(self.paths),
            "done": len(done),
            "done_for_test": sum(self.is_test[self.paths[own]] for own in done),
            "files": [path.name for path in self.files.paths],
        }
        if name is None:
            return found
        row, path = rows[name], self.paths[name]
        questions = [
            {
                "question": question,
                "suggested": own["answer"],
                "confidence": own["score"],
                "is_doubtful": own["score"] is not None and own["score"] < self.sure_from,
                "typed": row.typed(question),
                "choices": _commonest(rows[other].answer(question) for other in done),
            }
            for question, own in zip(self.checklist.questions, suggestions, strict=True)
        ]
        photos = [os.path.basename(photo) for photo in self.checklist.sets[path]]
        about = {"name": name, "photos": photos, "is_test": self.is_test[path]}
        return found | {"set": about | {"revision": row.revision, "questions": questions}}

    def save(self, name: str, revision: str, given: Mapping[str, tuple[str, str]]) -> None:
        """`given` has, for each question, the person's answer and the one that was suggested."""
        if given.keys() != set(self.checklist.questions):
            raise IsvqaError("The questions have changed since this page was opened. Reload it.")
        row, decisions = self._row(name), {}
        for question, (typed, suggested) in given.items():
            answer = " ".join(typed.split())
            is_same = answer_key(answer, question) == answer_key(suggested, question)
            status = SKIPPED if not answer else CONFIRMED if is_same else CORRECTED
            # A later model may suggest what a person had to correct before.
            is_old = answer and answer == row.answer(question) and row.status(question)
            decisions[question] = answer, row.status(question) if is_old else status
        self._change(name, revision, decisions)

    def undo(self, name: str, revision: str) -> None:
        """Training no longer reads the set's answers, and they wait in its status cells."""
        row = self._row(name)
        decided = filter(row.is_decided, self.checklist.questions)
        self._change(name, revision, {q: ("", f"{UNDONE}{row.answer(q)}".strip()) for q in decided})

    def revision_of(self, name: str) -> str:
        return self._row(name).revision

    def _change(self, name: str, revision: str, decisions: Mapping[str, tuple[str, str]]) -> None:
        path = self.paths[name]
        self.files.change(path, self.is_test[path], revision, decisions)

    def _row(self, name: str) -> Row:
        return self.files.find(self._real[name])[0]

    def _is_done(self, row: Row) -> bool:
        return bool(row.cells) and all(map(row.is_decided, self.checklist.questions))

    def _open(self) -> Iterator[str]:
        return (name for name in self.paths if not self._is_done(self._row(name)))

    def _free(self) -> Iterator[str]:
        shown = set(self._in_tabs.values())
        return (name for name in self._open() if name not in shown)


def _commonest(answers: Iterable[str]) -> list[str]:
    return [answer for answer, _ in Counter(filter(None, answers)).most_common(_CHOICES_SHOWN)]
