"""Every figure of the report. The page, the plots and the JSON file all show this one record."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from isvqa_hf.auditing.advice import HandoverRow, handover_table
from isvqa_hf.auditing.evidence import (
    TYPES_SHOWN,
    Evidence,
    Questionnaire,
    Shares,
    answer_frequencies,
    have_marks,
    priors_beside_mistakes,
    side_by_side,
    top_shares,
)
from isvqa_hf.auditing.steadiness import Letters, Shift, letter_findings, set_shifts, view_findings
from isvqa_hf.auditing.verdict import Verdict, judge
from isvqa_hf.data.image_sets import SeenPhotos, is_coco, sets_by_content
from isvqa_hf.kinds import amount_text
from isvqa_hf.metrics import AnswerPriors, calibration
from isvqa_hf.metrics.accuracy import given_answers
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.metrics.questions import QuestionFigures, alerts_of, balanced_accuracy, is_checklist
from isvqa_hf.metrics.scoring import ReplyCounts, categories_of
from isvqa_hf.text import asks_for_count, is_real_answer, parse_count

_ANSWERS_SHOWN = 15
_AMOUNTS_SHOWN, _POINTS_SHOWN = 12, 1000
_LARGEST_COUNT = 20  # It stands for all from there on.


@dataclass(frozen=True)
class TypeFindings:
    accuracy: Estimate
    lp_score: float | None
    frequent_answers: Estimate | None
    rare_answers: Estimate | None
    answer_shares: Shares


@dataclass(frozen=True)
class Findings:
    """Figures run from 0 to 100, except those under `confidence`. None was not measured."""

    name: str
    verdict: Verdict
    accuracy_rule: str
    image_sets: int
    groups: int  # Of sets that belong together, which the intervals resample.
    alerts: list[str]  # Guessed questions, missed answers and amounts, in words.
    replies: ReplyCounts
    accuracy: Estimate
    baselines: dict[str, Estimate]
    leads: dict[str, Estimate]  # Over each baseline, paired. By `closeness`, where there is one.
    # Where amounts are measured, the model and its baselines with credit for coming close.
    closeness: dict[str, Estimate] | None
    balanced_accuracy: float | None
    per_question: dict[str, QuestionFigures]  # Or by type, where the wording is free.
    amounts: dict[str, list[list[float]]]  # The true and the predicted, with any interval.
    shows_types: bool  # A checklist's types would only repeat its questions.
    shows_lp: bool
    lp_score: float | None
    leaks: dict[str, int] | None  # Questions with a photo or group of training, or of validation.
    without_leaks: Estimate | None  # The accuracy or closeness on the other questions.
    per_kind: dict[str, Estimate]
    per_frequency: dict[str, Estimate]
    per_count: dict[str, Estimate]
    per_type: dict[str, TypeFindings]  # Commonest first.
    priors_beside_mistakes: dict[str, dict[str, Shares]]
    commonest_answers: dict[str, Shares]
    views: dict[str, Any] | None
    set_probes: dict[str, Shift]
    letters: Letters | None
    confidence: dict[str, Any] | None
    confidence_note: str | None
    handover: list[HandoverRow] | None  # None without confidences.
    is_calibrated: bool  # Whether the thresholds are the model's own.
    history: list[dict[str, Any]]
    guesses_by_type: bool  # The priors had no guesser, so the baseline is a weak one.
    seen_in_pretraining: str | None = None  # What it saw of COCO, if these are COCO's photos.

    @property
    def warnings(self) -> list[str]:
        what = {
            "training": "the model was trained on",
            "validation": "its checkpoint was chosen on",
        }
        leaks = [
            f"Leak: {count:,} of the {self.accuracy.count:,} questions have a photo or a group "
            f"that {what[part]}, or a near copy of one, so these figures flatter it."
            for part, count in (self.leaks or {}).items()
            if count
        ]
        weak = (
            "This model's folder has no fitted guesser, so guessing is only each question type's "
            "commonest answer, which is easier to beat. Add --train_file."
        )
        if self.seen_in_pretraining:
            leaks.append(
                f"Seen in pre-training: by their names these photos are from COCO. "
                f"{self.seen_in_pretraining} So these figures flatter it."
            )
        return leaks + [weak] * self.guesses_by_type + self.replies.notes


def analyze(
    asked: Questionnaire,
    evidence: Evidence,
    question_only: list[str] | None = None,
    lp: bool = False,
) -> Findings:
    """With `lp`, the LP score is shown for a checklist too."""
    earned, resampler = asked.credits(evidence.answers), asked.resampler
    table = asked.lp_table(evidence.answers)
    prior = table.score() if table else None
    baselines = _baseline_answers(asked, evidence, question_only)
    others = {name: asked.credits(answers) for name, answers in baselines.items()}
    figures = asked.figures(evidence, others.get("guessing"))
    replies = ReplyCounts.of(evidence.predictions, asked.examples)

    merits = asked.merits(evidence.answers)
    rivals = {name: asked.merits(answers) for name, answers in baselines.items()}
    if "guessing" in rivals:  # The commonest amount is a poor guess at a measurement.
        is_measured, constants = asked.breakdown.is_measured, asked.breakdown.constants.tolist()
        guesses = enumerate(baselines["guessing"])
        rivals["guessing"] = asked.merits(
            [amount_text(constants[n]) if is_measured[n] else guess for n, guess in guesses]
        )
    leads = {name: resampler.difference(merits - theirs) for name, theirs in rivals.items()}
    verdict = judge(resampler.accuracy(merits), leads, resampler.set_count, figures.values())
    if replies.obstacle:
        verdict = Verdict(None, "Its replies allow no verdict.", replies.obstacle)
    closeness = None
    if asked.breakdown.is_measured.any():
        closeness = {
            name: resampler.accuracy(m) for name, m in ({"model": merits} | rivals).items()
        }
    is_free = not is_checklist(figures.values())

    own = AnswerPriors.from_answers(asked.types, given_answers(asked.examples))
    frequencies = answer_frequencies(asked, asked.priors or own)
    by_type = resampler.accuracies(earned, asked.types)
    by_both = resampler.accuracies(earned, list(zip(asked.types, frequencies, strict=True)))
    training = {"training": asked.priors.totals} if asked.priors else {}
    given, leaked = Counter(filter(None, evidence.answers)), _leaked(asked, evidence)
    return Findings(
        name=evidence.name,
        verdict=verdict,
        accuracy_rule=asked.rule_name,
        image_sets=len(set(sets_by_content(asked.examples, asked.keys))),
        groups=resampler.set_count,
        alerts=[] if replies.obstacle else alerts_of(figures.values()),
        replies=replies,
        accuracy=resampler.accuracy(earned),
        baselines={name: resampler.accuracy(theirs) for name, theirs in others.items()},
        leads=leads,
        closeness=closeness,
        balanced_accuracy=balanced_accuracy(figures.values()),
        per_question=figures,
        amounts=_amounts(asked, evidence),
        shows_types=is_free or any(example.question_type for example in asked.examples),
        shows_lp=is_free or lp,
        lp_score=prior.score if prior and prior.per_type else None,
        leaks=leaked and {part: int(mask.sum()) for part, mask in leaked.items()},
        without_leaks=_without_leaks(asked, merits, leaked) if leaked else None,
        seen_in_pretraining=evidence.seen_coco if any(map(is_coco, evidence.photo_keys)) else None,
        per_kind=_per_kind(asked, earned),
        per_frequency=dict(sorted(resampler.accuracies(earned, frequencies).items())),
        per_count=_per_count(asked, earned),
        per_type={
            name: TypeFindings(
                accuracy=by_type[name],
                lp_score=prior.per_type.get(name) if prior else None,
                frequent_answers=by_both.get((name, "frequent")),
                rare_answers=by_both.get((name, "rare")),
                answer_shares=top_shares(own.counts.get(name, {}), 5),
            )
            for name, _ in Counter(asked.types).most_common()
        },
        priors_beside_mistakes=priors_beside_mistakes(asked, {"wrong": evidence.answers}),
        commonest_answers=side_by_side(
            training | {"this data": own.totals, "predicted": given}, _ANSWERS_SHOWN
        ),
        views=view_findings(asked, evidence),
        set_probes=set_shifts(asked, evidence),
        letters=letter_findings(asked, evidence),
        confidence=_confidence(asked, evidence),
        confidence_note=evidence.confidence_note,
        handover=handover_table(asked, evidence.answers, evidence.confidences, evidence.calibration)
        if evidence.confidences
        else None,
        is_calibrated=evidence.calibration is not None,
        history=evidence.history,
        guesses_by_type=asked.priors is not None and asked.priors.guesser is None,
    )


def _baseline_answers(
    asked: Questionnaire, evidence: Evidence, question_only: list[str] | None
) -> dict[str, list[str]]:
    answers: dict[str, list[str] | None] = {}
    if asked.priors:
        answers["commonest_answer"] = asked.priors.commonest(asked.examples)
        answers["guessing"] = asked.priors.guess(asked.examples)
    answers |= {
        "question_only": question_only,
        "images_zeroed": evidence.zeroed,
        "images_swapped": evidence.swapped,
    }
    return {name: given for name, given in answers.items() if given is not None}


def _amounts(asked: Questionnaire, evidence: Evidence) -> dict[str, list[list[float]]]:
    true, given = asked.breakdown.true_amounts, asked.breakdown.amounts(evidence.answers)
    found: dict[str, list[list[float]]] = {}
    for name, rows in asked.breakdown.members.items():
        known = np.array(rows)[np.isfinite(true[rows] + given[rows])]
        if len(known) and len(found) < _AMOUNTS_SHOWN:
            found[name] = [
                [float(true[n]), float(given[n]), *evidence.predictions[n].get("interval", ())]
                for n in np.random.default_rng(0).permutation(known)[:_POINTS_SHOWN]
            ]
    return found


def _leaked(asked: Questionnaire, evidence: Evidence) -> dict[str, Any] | None:
    """For training and for validation, which questions have a photo or a group that it had."""
    if evidence.seen is None and evidence.shared_with_training is None:
        return None
    leaked = {
        part: have_marks(asked.examples, evidence.photo_keys, marks)
        for part, marks in vars(evidence.seen or SeenPhotos(frozenset())).items()
    }
    if evidence.shared_with_training is not None:
        # A training file may hold the part that was held out of it for validation.
        leaked["training"] |= evidence.shared_with_training & ~leaked["validation"]
    return leaked


def _without_leaks(asked: Questionnaire, earned: Any, leaked: dict[str, Any]) -> Estimate | None:
    is_leaked = np.any(list(leaked.values()), axis=0)
    return (
        asked.resampler.accuracies(earned, is_leaked.tolist()).get(False)
        if is_leaked.any()
        else None
    )


def _per_kind(asked: Questionnaire, earned: Any) -> dict[str, Estimate]:
    found: dict[str | None, Estimate] = {}
    for kinds in zip(*map(categories_of, asked.examples), strict=True):
        found |= asked.resampler.accuracies(earned, kinds)
    return {kind: found[kind] for kind in sorted(filter(None, found))[:TYPES_SHOWN]}


def _per_count(asked: Questionnaire, earned: Any) -> dict[str, Estimate]:
    counts = [
        parse_count(truth or "") if asks_for_count(example.question) and not is_measured else None
        for example, truth, is_measured in zip(
            asked.examples, asked.truths, asked.breakdown.is_measured, strict=True
        )
    ]
    found = asked.resampler.accuracies(earned, [n and min(n, _LARGEST_COUNT) for n in counts])
    return {f"{n}{'+' * (n == _LARGEST_COUNT)}": found[n] for n in sorted(found.keys() - {None})}


def _confidence(asked: Questionnaire, evidence: Evidence) -> dict[str, Any] | None:
    """Of the answers that were given, and that are either right or wrong."""
    sure = np.array(evidence.confidences or [None] * len(asked.examples), dtype=float)
    used = np.isfinite(sure) & [*map(is_real_answer, evidence.answers)]
    if not (used := used & ~asked.breakdown.is_measured).any():
        return None
    sure, earned = sure[used], asked.credits(evidence.answers)[used]
    bins = calibration.reliability(sure, earned)
    return {
        "temperature": evidence.calibration and evidence.calibration.temperature,
        "calibration_error": calibration.calibration_error(bins),
        "reliability": bins,
        "risk_coverage": calibration.risk_coverage(sure, earned),
    }
