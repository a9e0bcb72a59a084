"""Making a model's confidence mean the chance that it is right, and knowing when to abstain."""

import logging
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import question_key
from isvqa_hf.metrics.accuracy import RIGHT_FROM, credits
from isvqa_hf.metrics.questions import Breakdown
from isvqa_hf.metrics.wording import FEWEST_SETS, quoted
from isvqa_hf.records import Example
from isvqa_hf.text import is_real_answer
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.utils.model_folder import CALIBRATION_FILE

logger = logging.getLogger(__name__)

TEMPERATURES = np.geomspace(1 / 5, 5, 49)
FEWEST_QUESTIONS = 30

_RISK = 0.05  # That any bound of a calibration fails. All of its thresholds share it.
_MOST_THRESHOLDS, _QUESTIONS_PER_THRESHOLD = 20, 10
_CURVE_POINTS = 100
_BINS = 10

Curve: TypeAlias = list[dict[str, float]]  # From the highest threshold down.


@dataclass(frozen=True)
class QuestionCurve:
    """What validation showed of one question. It names no answer, so it can be published."""

    question: str
    curve: Curve  # Empty if the model is not clearly better than guessing at it.
    rare: int  # Cases with a rare true answer. Each point says how many of them slip through.
    is_measured: bool  # Then an error is relative to the true amount.


@dataclass(frozen=True)
class Handover:
    """Which answers go to a person. The default keeps them all, and is false."""

    thresholds: Mapping[str, float] = field(default_factory=dict)  # By `question_key`.
    otherwise: float = 0.0
    advice: Sequence[str] = ()  # What it did to each question on validation data.

    def __bool__(self) -> bool:
        return any((*self.thresholds.values(), self.otherwise))

    def threshold(self, question: str) -> float:
        """The least confidence that is kept. It is infinite where a person always answers."""
        return self.thresholds.get(question_key(question), self.otherwise)

    def needs_person(self, question: str, confidence: float | None) -> bool:
        return (confidence or 0.0) < self.threshold(question)

    def reason(self, question: str, confidence: float | None) -> str | None:
        """Why this answer needs a person, if it does."""
        if not self.needs_person(question, confidence):
            return None
        if math.isinf(self.threshold(question)):
            return "Validation does not show that it answers this question within --max_error."
        return "It is not sure enough to keep within --max_error."


@dataclass(frozen=True)
class Calibration:
    temperature: float
    questions: int
    curve: Curve  # Of all questions that have none of their own.
    per_question: list[QuestionCurve] | None = None  # None in folders before format 4.

    @classmethod
    def of(
        cls,
        confidences: NDArray[Any],
        answers: Sequence[str],
        examples: Sequence[Example],
        rule: str = "auto",
        groups: Sequence[Hashable] | None = None,
    ) -> Self:
        """Fit the temperature and the thresholds to a model's answers to validation questions.

        Args:
            confidences: [questions, TEMPERATURES]: the answer's probability at each temperature.
            groups: What each question belongs to. By default its `group`, or its photos' paths.
        """
        breakdown = Breakdown(examples, rule, groups)
        # It is the credit that is predicted, so an answer that the model does not know counts too.
        exact = ~breakdown.is_measured | breakdown.is_measured.all()
        earned = np.array(credits(answers, examples, rule))[exact]
        # Platt's targets: a few questions that were all right do not prove certainty.
        right, wrong = earned.sum(), (1 - earned).sum()
        targets = earned * (right + 1) / (right + 2) + (1 - earned) / (wrong + 2)
        safe = np.nan_to_num(confidences[exact].astype(float)).clip(1e-7, 1 - 1e-7)
        best = int((targets @ np.log(safe) + (1 - targets) @ np.log1p(-safe)).argmax())
        return cls.at(float(TEMPERATURES[best]), confidences[:, best], answers, breakdown)

    @classmethod
    def at(
        cls, temperature: float, confidences: ArrayLike, answers: Sequence[str], asked: Breakdown
    ) -> Self:
        """The thresholds for confidences that are final."""
        sure = np.nan_to_num(np.asarray(confidences, dtype=float))
        earned = np.array(credits(answers, asked.examples, asked.rule))
        errors, figures = 1 - asked.merits(answers, earned), asked.figures(answers, earned)
        is_given = np.array([is_real_answer(answer) for answer in answers])
        others = np.flatnonzero([name not in asked.questions for name in asked.names])
        own = [f for f in figures.values() if not f.is_type and f.groups >= FEWEST_SETS]
        risk = _RISK / max(sum(f.beats_guessing for f in own) + bool(len(others)), 1)

        slips = asked.is_rare & (earned < RIGHT_FROM)

        def curve(rows: Any) -> Curve:
            columns = (c[rows][is_given[rows]] for c in (sure, errors, asked.group_of, slips))
            return _bounded_curve(*columns, asked=len(rows), risk=risk)

        per_question = [
            QuestionCurve(
                found.name,
                curve(asked.members[found.name]) if found.beats_guessing else [],
                int(asked.is_rare[asked.members[found.name]].sum()),
                found.is_measured,
            )
            for found in own
        ]
        return cls(temperature, len(answers), curve(others), per_question)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        if not (path := folder / CALIBRATION_FILE).exists():
            return None
        content = read_json(path)
        if content.get("per_question") is not None:
            content["per_question"] = [QuestionCurve(**own) for own in content["per_question"]]
        return cls(**content)

    @staticmethod
    def save(calibration: "Calibration | None", folder: Path) -> None:
        if calibration is None:  # One of earlier weights would mislead.
            (folder / CALIBRATION_FILE).unlink(missing_ok=True)
        else:
            write_json(folder / CALIBRATION_FILE, asdict(calibration))

    @property
    def lowest_error(self) -> float | None:
        """At which some question is still answered. None if every question is only guessed."""
        curves = [self.curve, *(own.curve for own in self.per_question or ())]
        return min((point["error_bound"] for curve in curves for point in curve), default=None)

    def handover(self, max_error: float) -> Handover:
        """The lowest thresholds that keep each question's error within `max_error`, at 95%."""
        if not 0 < max_error <= 1:
            raise IsvqaError(f"max_error is {max_error}. Give a share above 0, such as 0.1.")
        if max_error == 1:
            return Handover()
        if (lowest := self.lowest_error) is None:
            raise IsvqaError(
                "Validation showed this model to be clearly better than guessing at no question, "
                "so --max_error would leave all of them to a person. Train on more labels."
            )
        if lowest > max_error:
            raise IsvqaError(
                f"At no confidence do the {self.questions:,} validation questions support an error "
                f"of {max_error}. Give --max_error {math.ceil(100 * lowest) / 100:.2f} or more, "
                "or validate on more data."
            )
        own = self.per_question or []
        advice = [_advice(question, max_error) for question in own]
        if self.curve:
            rest = QuestionCurve("", self.curve, 0, False)
            advice.append(_advice(rest, max_error, "Other questions" if own else "All questions"))
        thresholds = {question_key(q.question): _threshold(q.curve, max_error) for q in own}
        return Handover(thresholds, _threshold(self.curve, max_error), advice)


def handover_for(calibration: Calibration | None, max_error: float | None) -> Handover:
    """What `--max_error` does to a model's answers."""
    if max_error is None:
        return Handover()
    if calibration is None:
        raise IsvqaError(
            "--max_error needs a calibrated model. Train one with at least "
            f"{FEWEST_QUESTIONS} validation questions."
        )
    if calibration.per_question is None:
        logger.warning(
            "This model was calibrated on all questions together, so a single question can exceed "
            "--max_error. Train it again to get a bound for each question."
        )
    return calibration.handover(max_error)


def _widest_point(curve: Curve, max_error: float) -> dict[str, float] | None:
    return next((point for point in reversed(curve) if point["error_bound"] <= max_error), None)


def _threshold(curve: Curve, max_error: float) -> float:
    if (point := _widest_point(curve, max_error)) is None:
        return math.inf
    return 0.0 if point["coverage"] == 1 else point["confidence"]


def _advice(own: QuestionCurve, max_error: float, title: str = "") -> str:
    title = title or quoted(own.question)
    if not own.curve:
        return f"{title}: a person answers all, since it is not clearly better than guessing."
    if (point := _widest_point(own.curve, max_error)) is None:
        lowest = math.ceil(100 * min(point["error_bound"] for point in own.curve)) / 100
        return f"{title}: a person answers all, unless --max_error is {lowest:.2f} or more."
    said = f"{title}: it answers {point['coverage']:.0%}"
    if own.is_measured:
        return f"{said}, and is off by {point['error']:.0%} of the true amount on average."
    said += f", with {point['error']:.0%} of those wrong"
    slips = f", and {point.get('slips', 0):,.0f} of {own.rare:,} rare answers slip through"
    return f"{said}{slips if own.rare else ''}."


def _bounded_curve(
    sure: NDArray[Any],
    errors: NDArray[Any],
    groups: NDArray[Any],
    slips: NDArray[Any],
    *,
    asked: int,
    risk: float,
) -> Curve:
    """A few thresholds. They share the `risk`, so that any may be picked by its bound."""
    most = int(np.clip(len(sure) // _QUESTIONS_PER_THRESHOLD, 1, _MOST_THRESHOLDS))
    points = risk_coverage(sure, 1 - errors, most) if len(sure) else []
    for point in points:
        kept = sure >= point["confidence"]
        point["coverage"] = int(kept.sum()) / asked
        point["error_bound"] = _error_bound(errors[kept], groups[kept], risk / len(points))
        point["slips"] = int(slips[kept].sum())
    return points


def _error_bound(errors: NDArray[Any], groups: NDArray[Any], risk: float) -> float:
    """Clopper and Pearson's upper bound, on as many independent cases as would spread as much.

    Few errors cannot show how they cluster, so one more group that is all wrong is imagined.
    """
    sizes, wrong = np.bincount(groups).astype(float), np.bincount(groups, errors)
    usual = sizes @ sizes / sizes.sum()
    sizes, wrong = np.append(sizes, usual), np.append(wrong, usual)
    share = wrong.sum() / sizes.sum()
    if (error := float(errors.mean())) > 1 - 1e-9:
        return 1.0
    inflation = ((wrong - share * sizes) ** 2).sum() / (sizes.sum() * share * (1 - share))
    cases = len(errors) / np.clip(inflation, 1, usual)
    return float(special.betaincinv(error * cases + 1, (1 - error) * cases, 1 - risk))


def risk_coverage(confidences: ArrayLike, credits: ArrayLike, points: int = _CURVE_POINTS) -> Curve:
    """The error of the answers at or above each confidence, from the surest down. All in 0..1."""
    order = np.argsort(-np.asarray(confidences), kind="stable")
    sure, errors = np.asarray(confidences)[order], np.cumsum(1 - np.asarray(credits)[order])
    wanted = np.ceil(np.linspace(0, len(sure), points + 1)[1:]).astype(int)
    # No threshold can part answers of equal confidence.
    answered = np.unique(np.searchsorted(-sure, -sure[wanted - 1], side="right"))
    columns = {
        "confidence": sure[answered - 1],
        "coverage": answered / len(sure),
        "error": (errors[answered - 1] / answered).clip(0, 1),
    }
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def reliability(confidences: ArrayLike, credits: ArrayLike) -> list[dict[str, float]]:
    """The mean confidence and credit of the answers in each tenth of the confidence scale."""
    sure, earned = np.asarray(confidences), np.asarray(credits)
    bins = np.minimum(sure * _BINS, _BINS - 1).astype(int)
    return [
        {
            "confidence": float(sure[inside].mean()),
            "accuracy": float(earned[inside].mean()),
            "count": int(inside.sum()),
        }
        for inside in (bins == number for number in np.unique(bins))
    ]


def calibration_error(bins: list[dict[str, float]]) -> float:
    """The expected calibration error."""
    gaps = [abs(row["confidence"] - row["accuracy"]) for row in bins]
    return float(np.average(gaps, weights=[row["count"] for row in bins]))
