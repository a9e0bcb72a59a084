"""The labelling page's models, which read, learn and suggest while the person looks."""

import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

from cachetools import LRUCache

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.errors import cause_of
from isvqa_hf.inference.protocol import Predictor
from isvqa_hf.kinds import Kind, amount_of, kinds_of, question_key
from isvqa_hf.records import Example
from isvqa_hf.text import answer_key

if TYPE_CHECKING:
    from isvqa_hf.inference.learner import Learner

logger = logging.getLogger(__name__)

RECENT_SETS = 20
FEWEST_FOR_CURVE = 20
_FEWEST_COMPARED = 10
_FOLDS, _MOST_HELD_OUT = 4, 50
_SETS_REMEMBERED = 128
_PATIENCE = 0.5  # Seconds.

Suggestions = dict[str, dict[str, Any]]  # By question: its answer, score and so on.


class LearntSet(NamedTuple):
    photos: tuple[str | None, ...]
    content: str
    group: int
    answers: Mapping[str, str]  # By question. None yet, for a set that is still to come.


class Curve(NamedTuple):
    """A question's mean `error_of` on training sets that the fit did not learn from."""

    with_half: float
    with_all: float


def error_of(suggestion: str, answer: str, question: str, kind: Kind) -> float:
    """The distance between amounts, and otherwise 1 for a wrong answer."""
    if kind.name != "amount":
        return float(answer_key(suggestion, question) != answer_key(answer, question))
    return abs((amount_of(suggestion, kind.unit) or 0) - (amount_of(answer, kind.unit) or 0))


class Suggester:
    """All of the work is on one thread, in steps so short that a waiting page soon has its turn.

    A model that fails is reported in `troubles`, and the labelling goes on without it.

    Args:
        named: A model that suggests each question's answer until the learner is better at it.
    """

    def __init__(
        self,
        checklist: Checklist,
        create_learner: Callable[[], "Learner"] | None = None,
        named: Predictor | None = None,
        doubtful_below: float = 0.7,
    ) -> None:
        self.checklist, self.named, self._doubtful_below = checklist, named, doubtful_below
        self.learns = create_learner is not None
        self.troubles: dict[str, str] = {}
        self.curves: dict[str, Curve] = {}
        self.taken_over: set[str] = set()  # The questions at which the learner has won.
        self._create_learner, self._learner = create_learner, None
        self._lessons: Sequence[LearntSet] = ()
        self._upcoming: Sequence[LearntSet] = ()
        self._readable: dict[tuple[Any, ...], bool] = {}  # For the sets that the learner was given.
        self._fitted: list[LearntSet] = []
        self._named_answers: Any = LRUCache(_SETS_REMEMBERED)  # By content.
        self._learner_answers: Any = LRUCache(_SETS_REMEMBERED)
        self._prepared: Any = LRUCache(_SETS_REMEMBERED)  # With the lessons that they are from.
        self._leads: dict[str, deque[float]] = defaultdict(lambda: deque(maxlen=RECENT_SETS))
        self._curve_steps: Iterator[None] | None = None
        self._sets_in_curve = 0
        self._thread = ThreadPoolExecutor(1)
        self._is_working = False

    @property
    def unread(self) -> int:
        """How many of the labelled sets the learner has yet to read."""
        return sum(own[:2] not in self._readable for own in self._lessons) if self.learns else 0

    def update(self, lessons: Sequence[LearntSet], upcoming: Sequence[LearntSet]) -> None:
        self._lessons, self._upcoming = lessons, upcoming
        self._thread.submit(self._wake)

    def suggest(self, shown: LearntSet) -> Suggestions:
        """From the newest labels, or if that fit takes long, from those before the last save."""
        if not (self.named or (self.learns and self._lessons)):
            return {}  # It need not wait for the encoder.
        lessons, prepared = self._prepared.get(shown.content, (None, None))
        if lessons is self._lessons:
            return prepared
        try:
            return self._thread.submit(self._prepare, shown).result(_PATIENCE if prepared else None)
        except TimeoutError:
            return prepared

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _wake(self) -> None:
        if not self._is_working:
            self._work()

    def _work(self) -> None:
        self._is_working = bool(self._tried("The page cannot learn", self._step))
        if self._is_working:
            with suppress(RuntimeError):  # It was closed.
                self._thread.submit(self._work)

    def _step(self) -> bool:
        """Do the most urgent thing. False if there is none."""
        for shown in self._upcoming:
            if self._prepared.get(shown.content, [None])[0] is not self._lessons:
                self._prepare(shown)
                return True
        if any(map(self._read, self._lessons)):
            return True
        known = self._read_lessons()
        if len(known) >= max(FEWEST_FOR_CURVE, self._sets_in_curve + 5, 1.1 * self._sets_in_curve):
            self._sets_in_curve, self._curve_steps = len(known), self._measure_curves(known)
        return self._curve_steps is not None and next(self._curve_steps, True) is None

    def _prepare(self, shown: LearntSet) -> Suggestions:
        lessons = self._lessons
        self._compare()
        learnt = self._tried("The page cannot learn", lambda: self._ask_learner(shown)) or {}
        if all(own.content != shown.content for own in lessons):  # Else it may know the answers.
            self._learner_answers[shown.content] = learnt
        named = {q: own for q, own in self._ask_named(shown).items() if q not in self.taken_over}
        self._prepared[shown.content] = lessons, learnt | named
        return learnt | named

    def _ask_named(self, shown: LearntSet) -> Suggestions:
        if shown.content not in self._named_answers:
            left = [q for q in self.checklist.questions if q not in self.taken_over]
            named, questions = self.named, Checklist(left, self.checklist.kinds)
            found = (named and left) and self._tried(
                "The model that you named failed",
                lambda: named.answer_checklist(shown.photos, questions, with_regions=True),
            )
            self._named_answers[shown.content] = {
                question: {**own, "by": "named"}
                for question, own in zip(left, found or (), strict=False)
                if own["answer"]
            }
        return dict(self._named_answers[shown.content])

    def _ask_learner(self, shown: LearntSet) -> Suggestions:
        self._read(shown)
        for lesson in self._lessons[:RECENT_SETS]:  # After a restart, the others follow later.
            self._read(lesson)
        self._fit(self._read_lessons())
        found: Suggestions = {}
        for question in self.checklist.questions if self._readable.get(shown[:2]) else ():
            if own := self._learnt_answer(question, shown):
                is_doubtful = own["score"] is not None and own["score"] < self._doubtful_below
                found[question] = {**own, "by": "learner", "needs_person": is_doubtful}
        return found

    def _learnt_answer(self, question: str, shown: LearntSet) -> Mapping[str, Any] | None:
        return (
            self._learner.suggest(question, shown.photos)
            if self._learner and self._fitted
            else None
        )

    def _read(self, own: LearntSet) -> bool:
        """Whether there was anything to do."""
        if self._create_learner:
            create, self._create_learner = self._create_learner, None
            self._learner = self._tried(
                "The learner did not load, so the page does not learn", create
            )
            self.learns = self._learner is not None
        if not (learner := self._learner) or own[:2] in self._readable:
            return False
        done = self._tried("The learner could not read a set", lambda: [learner.read(own.photos)])
        self._readable[own[:2]] = bool(done)
        return True

    def _read_lessons(self) -> list[LearntSet]:
        return [own for own in self._lessons if self._readable.get(own[:2])]

    def _fit(self, lessons: list[LearntSet]) -> None:
        if self._learner and lessons != self._fitted:
            self._fitted = []
            if lessons:
                self._learner.fit(self._examples(lessons))
            self._fitted = lessons

    def _examples(self, lessons: Sequence[LearntSet]) -> list[Example]:
        kinds = self.checklist.kinds
        return [
            Example(
                "", q, own.photos, (answer,), kind=kinds.get(question_key(q)), group=str(own.group)
            )
            for own in lessons
            for q, answer in own.answers.items()
        ]

    def _compare(self) -> None:
        """Judge both models on the sets that were saved since both suggested."""
        saved = [own for own in self._lessons if own.content in self._learner_answers]
        if not (self.named and saved):
            return
        kinds = kinds_of(self._examples(self._lessons))
        for own in saved:
            rivals = (
                self._named_answers.get(own.content, {}),
                self._learner_answers.pop(own.content, {}),
            )
            for question in own.answers.keys() & rivals[0].keys() & rivals[1].keys():
                truth = own.answers[question], question, kinds[question_key(question)]
                named, learnt = (error_of(rival[question]["answer"], *truth) for rival in rivals)
                (leads := self._leads[question]).append(named - learnt)
                if len(leads) >= _FEWEST_COMPARED and sum(leads) > 0:
                    self.taken_over.add(question)

    def _measure_curves(self, lessons: list[LearntSet]) -> Iterator[None]:
        """Cross-validate by group with all of the labels and with half, one fit at a step."""
        kinds = kinds_of(self._examples(lessons))
        groups = dict.fromkeys(own.group for own in lessons)
        folds = {group: number % _FOLDS for number, group in enumerate(groups)}
        errors: dict[str, list[list[float]]] = defaultdict(list)
        for fold in range(_FOLDS):
            held = [own for own in lessons if folds[own.group] == fold][:_MOST_HELD_OUT]
            rest = [own for own in lessons if folds[own.group] != fold]
            cases = [(own, question) for own in held for question in own.answers]
            answers = []
            for part in (rest[::2], rest):
                self._fit(part)
                answers.append([self._learnt_answer(question, own) for own, question in cases])
                yield
            for (own, question), *pair in zip(cases, *answers, strict=True):
                truth = own.answers[question], question, kinds[question_key(question)]
                if all(pair):
                    errors[question].append(
                        [error_of(one["answer"], *truth) for one in pair if one]
                    )
        self.curves = {q: Curve(*map(fmean, zip(*own, strict=True))) for q, own in errors.items()}

    def _tried(self, failure: str, work: Callable[[], Any]) -> Any:
        try:
            result = work()
        except Exception as error:  # No fault of a model may cost a person their labelling.
            trouble = f"{failure}: {cause_of(error)}"
            if self.troubles.get(failure) != trouble:
                logger.warning("%s", trouble)
            self.troubles[failure] = trouble
            return None
        self.troubles.pop(failure, None)
        return result
