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
    priors_beside_mistakes,
    side_by_side,
    top_shares,
)
from isvqa_hf.auditing.steadiness import Letters, Shift, letter_findings, set_shifts, view_findings
from isvqa_hf.auditing.verdict import Verdict, judge
from isvqa_hf.data.image_sets import is_coco, photo_marks, without_blanks
from isvqa_hf.metrics import AnswerPriors, calibration
from isvqa_hf.metrics.accuracy import given_answers
from isvqa_hf.metrics.intervals import Estimate
from isvqa_hf.metrics.scoring import categories_of
from isvqa_hf.text import asks_for_count, parse_count

_ANSWERS_SHOWN = 15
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
    accuracy: Estimate
    baselines: dict[str, Estimate]
    leads: dict[str, Estimate]  # Over each baseline, paired.
    lp_score: float | None
    leaks: dict[str, int] | None  # Questions with a photo that training, or validation, had.
    without_leaks: Estimate | None  # The accuracy on the other questions, if some leak.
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
    handover: list[HandoverRow]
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
            f"Leak: {count:,} of the {self.accuracy.count:,} questions have a photo that "
            f"{what[part]}, so these figures flatter it."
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
        return leaks + [weak] * self.guesses_by_type


def analyze(
    asked: Questionnaire, evidence: Evidence, question_only: list[str] | None = None
) -> Findings:
    earned, resampler = asked.credits(evidence.answers), asked.resampler
    table = asked.lp_table(evidence.answers)
    lp = table.score() if table else None
    others = {
        name: asked.credits(answers)
        for name, answers in _baseline_answers(asked, evidence, question_only).items()
        if answers is not None
    }
    accuracy = resampler.accuracy(earned)
    leads = {name: resampler.difference(earned - theirs) for name, theirs in others.items()}

    own = AnswerPriors.from_answers(asked.types, given_answers(asked.examples))
    frequencies = answer_frequencies(asked, asked.priors or own)
    by_type = resampler.accuracies(earned, asked.types)
    by_both = resampler.accuracies(earned, list(zip(asked.types, frequencies, strict=True)))
    training = {"training": asked.priors.totals} if asked.priors else {}
    given, leaked = Counter(filter(None, evidence.answers)), _leaked(asked, evidence)
    return Findings(
        name=evidence.name,
        verdict=judge(accuracy, leads, resampler.set_count),
        accuracy_rule=asked.rule_name,
        image_sets=resampler.set_count,
        accuracy=accuracy,
        baselines={name: resampler.accuracy(theirs) for name, theirs in others.items()},
        leads=leads,
        lp_score=lp.score if lp and lp.per_type else None,
        leaks=leaked and {part: int(mask.sum()) for part, mask in leaked.items()},
        without_leaks=_without_leaks(asked, earned, leaked) if leaked else None,
        seen_in_pretraining=evidence.seen_coco if any(map(is_coco, evidence.photo_keys)) else None,
        per_kind=_per_kind(asked, earned),
        per_frequency=dict(sorted(resampler.accuracies(earned, frequencies).items())),
        per_count=_per_count(asked, earned),
        per_type={
            name: TypeFindings(
                accuracy=by_type[name],
                lp_score=lp.per_type.get(name) if lp else None,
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
        confidence=_confidence(evidence, earned),
        handover=handover_table(asked, evidence.answers, evidence.confidences, evidence.calibration)
        if evidence.confidences
        else [],
        history=evidence.history,
        guesses_by_type=asked.priors is not None and asked.priors.guesser is None,
    )


def _baseline_answers(
    asked: Questionnaire, evidence: Evidence, question_only: list[str] | None
) -> dict[str, list[str] | None]:
    answers: dict[str, list[str] | None] = {}
    if asked.priors:
        answers["commonest_answer"] = asked.priors.commonest(asked.examples)
        answers["guessing"] = asked.priors.guess(asked.examples)
    return answers | {
        "question_only": question_only,
        "images_zeroed": evidence.zeroed,
        "images_swapped": evidence.swapped,
    }


def _leaked(asked: Questionnaire, evidence: Evidence) -> dict[str, Any] | None:
    """For training and for validation, which questions have a photo that it had."""
    if evidence.seen is None:
        return None
    keys = without_blanks(asked.examples, evidence.photo_keys)
    marks = {
        e.images: photo_marks([e], keys) for e in {e.images: e for e in asked.examples}.values()
    }
    return {
        part: np.array([not marks[example.images].isdisjoint(seen) for example in asked.examples])
        for part, seen in vars(evidence.seen).items()
    }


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
        parse_count(truth or "") if asks_for_count(example.question) else None
        for example, truth in zip(asked.examples, asked.truths, strict=True)
    ]
    found = asked.resampler.accuracies(earned, [n and min(n, _LARGEST_COUNT) for n in counts])
    return {f"{n}{'+' * (n == _LARGEST_COUNT)}": found[n] for n in sorted(found.keys() - {None})}


def _confidence(evidence: Evidence, earned: Any) -> dict[str, Any] | None:
    if evidence.confidences is None:
        return None
    bins = calibration.reliability(evidence.confidences, earned)
    return {
        "temperature": evidence.calibration and evidence.calibration.temperature,
        "calibration_error": calibration.calibration_error(bins),
        "reliability": bins,
        "risk_coverage": calibration.risk_coverage(evidence.confidences, earned),
    }
