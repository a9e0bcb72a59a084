"""Answering questions that a model did not learn from, and what follows from the answers."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from isvqa_hf.auditing.advice import advise
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.splits import can_swap, swap_image_sets
from isvqa_hf.metrics import score
from isvqa_hf.metrics.calibration import FEWEST_QUESTIONS, Calibration
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import IsvqaTrainingArguments

logger = logging.getLogger(__name__)

# Points of accuracy. The checkpoint was chosen with the order, which flatters it by about one.
_SURE_ORDER_GAIN, _LARGE_ORDER_GAIN = 1, 5


@dataclass(frozen=True)
class Answers:
    plain: list[str]
    confidences: NDArray[Any]  # [questions, TEMPERATURES]
    swapped: list[str] | None = None

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        swapped = [answer for part in parts for answer in part.swapped or ()]
        return cls(
            plain := [answer for part in parts for answer in part.plain],
            np.concatenate([part.confidences for part in parts]),
            swapped if len(swapped) == len(plain) else None,
        )


@dataclass
class ValidationResult:
    """Of one model on its validation part, or of every fold's model on its own."""

    examples: list[Example]
    guesses: list[str]  # From the wording alone, by priors that did not see these either.
    tuned: Answers
    unordered: Answers | None  # With the weights for the photos' order at zero, if it has any.
    folds: int = 0
    halved: tuple[list[str], list[str]] | None = None  # From all labels, and from half of them.
    history: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        has_order = any(part.unordered for part in parts)
        return cls(
            list(chain.from_iterable(part.examples for part in parts)),
            list(chain.from_iterable(part.guesses for part in parts)),
            Answers.joined([part.tuned for part in parts]),
            Answers.joined([p.unordered or p.tuned for p in parts]) if has_order else None,
            folds=len(parts),
        )


@dataclass(frozen=True)
class Validator:
    """It asks a model through its predictor, and so measures what a user will get."""

    photo_keys: Mapping[str, str]
    region_store: str | None
    args: IsvqaTrainingArguments

    def answers(self, predictor: Any, examples: Sequence[Example]) -> Answers:
        size = self.args.per_device_eval_batch_size
        return Answers(*predictor.confidence_table(examples, self.region_store, size))

    def with_swapped(self, found: Answers, predictor: Any, examples: list[Example]) -> Answers:
        if not can_swap(examples, self.photo_keys):
            return found
        swapped = self.answers(predictor, swap_image_sets(examples, keys=self.photo_keys))
        return replace(found, swapped=swapped.plain)

    @torch.no_grad()
    def validate(
        self, predictor: Any, examples: list[Example], order_weights: list[torch.Tensor]
    ) -> ValidationResult:
        def both() -> Answers:
            return self.with_swapped(self.answers(predictor, examples), predictor, examples)

        tuned, unordered = both(), None
        if order_weights and any(example.image_count > 1 for example in examples):
            learnt = [own.clone() for own in order_weights]
            torch._foreach_zero_(order_weights)
            unordered = both()
            torch._foreach_copy_(order_weights, learnt)
        guesses = predictor.processor.priors.suited_to(examples).guess(examples)
        return ValidationResult(examples, guesses, tuned, unordered)

    def judge(
        self, result: ValidationResult, tuned: Any, untuned: Any, order_weights: list[torch.Tensor]
    ) -> tuple[Any, Summary]:
        """The predictor to keep, calibrated, with its scores."""
        rule, priors = self.args.accuracy_rule, tuned.processor.priors
        examples = [*tuned.checklist.applied_to(result.examples)]
        asked = Questionnaire(examples, priors, rule, self.photo_keys)

        def accuracy(answers: list[str]) -> float:
            return 100 * float(asked.credits(answers).mean())

        kept, answers = tuned, _with_order_if_it_helps(result, asked, order_weights)
        others: dict[str, Any] = {}
        if untuned:
            untuned.checklist = tuned.checklist
            before = self.answers(untuned, examples)
            lead = asked.merits(before.plain) - asked.merits(answers.plain)
            if asked.resampler.difference(lead).sign > 0:  # A lead within chance is no reason.
                logger.warning(
                    "The untuned model is clearly better, so it is the one that is kept."
                )
                others["rejected_accuracy"] = accuracy(answers.plain)
                kept, answers = untuned, self.with_swapped(before, untuned, examples)
            else:
                others["untuned_accuracy"] = accuracy(before.plain)
        if len(examples) >= FEWEST_QUESTIONS:
            kept.processor.calibration = Calibration.of(
                answers.confidences, answers.plain, examples, rule, asked.groups
            )
        else:
            logger.info(
                "Confidence is not calibrated: that takes %d validation questions.",
                FEWEST_QUESTIONS,
            )
        summary = Summary(
            score(answers.plain, examples, priors, rule, asked.groups, result.guesses),
            swapped_accuracy=accuracy(answers.swapped) if answers.swapped else None,
            interval=asked.resampler.accuracy(asked.credits(answers.plain)),
            folds=result.folds,
            shows_lp=self.args.shows_lp,
            **others,
        )
        calibration = kept.processor.calibration
        advice = advise(asked, answers.plain, result.halved, calibration, bool(result.folds))
        return kept, replace(summary, advice=advice)


@torch.no_grad()
def _with_order_if_it_helps(
    result: ValidationResult, asked: Questionnaire, order_weights: list[torch.Tensor]
) -> Answers:
    """Weights for the photos' order always learn some noise. They stay only if they earn it."""
    if result.unordered is None:
        return result.tuned
    gains = asked.merits(result.tuned.plain) - asked.merits(result.unordered.plain)
    gain = asked.resampler.difference(gains)
    # Dropping a real effect costs more than keeping noise, so a large gain needs no proof.
    if (gain.low or 0) > _SURE_ORDER_GAIN or gain.value > _LARGE_ORDER_GAIN:
        logger.info("The order of the photos matters: it gains %s points.", f"{gain}")
        return result.tuned
    logger.info("The order of the photos does not help on validation, so the model ignores it.")
    torch._foreach_zero_(order_weights)
    return result.unordered
