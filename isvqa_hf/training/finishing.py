"""After the last step: score the model, keep it unless the untuned one is better, and save it."""

import logging
import random
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from isvqa_hf.data.image_sets import sets_by_content
from isvqa_hf.data.splits import can_swap, swap_image_sets
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.inference.untuned import load_untuned
from isvqa_hf.metrics import Scores, credits, score
from isvqa_hf.metrics.calibration import FEWEST_QUESTIONS
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.metrics.summary import Summary
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.trainer import IsvqaTrainer
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import write_json

logger = logging.getLogger(__name__)

_CALIBRATION_QUESTIONS = 20_000  # Plenty for one number and a curve.
# Points of accuracy. The checkpoint was chosen with the order, which flatters it by about one.
_SURE_ORDER_GAIN, _LARGE_ORDER_GAIN = 1, 5


@dataclass(frozen=True)
class Validation:
    examples: list[Example]
    photo_keys: Mapping[str, str]
    region_store: str | None
    args: IsvqaTrainingArguments

    def answers(self, predictor: IsvqaPredictor, examples: list[Example]) -> list[str]:
        batch_size = self.args.per_device_eval_batch_size
        return [p["answer"] for p in predictor.predict(examples, self.region_store, batch_size)]

    def credits(self, predictor: IsvqaPredictor) -> list[float]:
        answers = self.answers(predictor, self.examples)
        return credits(answers, self.examples, self.args.accuracy_rule)

    def scores(self, predictor: IsvqaPredictor, examples: list[Example] | None = None) -> Scores:
        examples = examples or self.examples
        answers = self.answers(predictor, examples)
        sets = sets_by_content(examples, self.photo_keys)
        return score(answers, examples, predictor.processor.priors, self.args.accuracy_rule, sets)

    def swapped_accuracy(self, predictor: IsvqaPredictor) -> float | None:
        if not can_swap(self.examples, self.photo_keys):
            return None
        return self.scores(predictor, swap_image_sets(self.examples, keys=self.photo_keys)).accuracy

    def calibrate(self, predictor: IsvqaPredictor) -> None:
        if len(self.examples) < FEWEST_QUESTIONS:
            logger.info(
                "Confidence is not calibrated: that takes %d validation questions.",
                FEWEST_QUESTIONS,
            )
            return
        count = min(len(self.examples), _CALIBRATION_QUESTIONS)
        sample = random.Random(0).sample(self.examples, count)
        predictor.calibrate(sample, self.region_store, self.args.accuracy_rule)


def finish(
    trainer: IsvqaTrainer, validation: Validation, untuned_weights: str | None
) -> Summary | None:
    """Write the model and its results. `untuned_weights` are those that it must not fall behind."""
    args, summary = trainer.args, None
    model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
    model.merge_lora()
    if validation.examples:
        predictor = IsvqaPredictor(model, trainer.processing_class, args.device, args.precision)
        _forget_idle_order(predictor, validation)
        summary = Summary(validation.scores(predictor))
        if untuned_weights:
            predictor, summary = _better_of(predictor, summary, untuned_weights, validation)
        summary = replace(summary, swapped_accuracy=validation.swapped_accuracy(predictor))
        validation.calibrate(predictor)
        trainer.model, trainer.processing_class = predictor.model, predictor.processor
    trainer.save_model(_internal_call=True)  # Without its push: the card is still to come.
    _write_results(trainer, summary)
    return summary


@torch.no_grad()
def _forget_idle_order(predictor: IsvqaPredictor, validation: Validation) -> None:
    """Weights for the photos' order always learn some noise. They stay only if they earn it."""
    weights = predictor.model.backbone.order_weights(predictor.model.head)
    if not weights or all(example.image_count == 1 for example in validation.examples):
        return
    with_order, learnt = validation.credits(predictor), [own.clone() for own in weights]
    for own in weights:
        own.zero_()
    sets = sets_by_content(validation.examples, validation.photo_keys)
    gain = SetResampler(sets).difference(np.subtract(with_order, validation.credits(predictor)))
    # Dropping a real effect costs more than keeping noise, so a large gain needs no proof.
    if (gain.low or 0) > _SURE_ORDER_GAIN or gain.value > _LARGE_ORDER_GAIN:
        logger.info("The order of the photos matters: it gains %s points.", f"{gain}")
        for own, values in zip(weights, learnt, strict=True):
            own.copy_(values)
    else:
        logger.info("The order of the photos does not help on validation, so the model ignores it.")


def _better_of(
    tuned: IsvqaPredictor, summary: Summary, weights: str, validation: Validation
) -> tuple[IsvqaPredictor, Summary]:
    model, processor = load_untuned(weights, tuned.processor.extractor)
    processor.priors, processor.region_budget = (
        tuned.processor.priors,
        tuned.processor.region_budget,
    )
    untuned = IsvqaPredictor(model, processor, tuned.device, tuned.precision)
    scores = validation.scores(untuned)
    if summary.scores.accuracy >= scores.accuracy:
        return tuned, replace(summary, untuned_accuracy=scores.accuracy)
    return untuned, Summary(scores, rejected_accuracy=summary.scores.accuracy)


def _write_results(trainer: IsvqaTrainer, summary: Summary | None) -> None:
    history = [
        {name: value for name, value in entry.items() if value == value}  # NaN is not JSON.
        for entry in trainer.state.log_history
        if "eval_accuracy" in entry
    ]
    results: dict[str, Any] = {
        "validation": summary and summary.as_dict(),
        "history": history,
        "applied_to": trainer.applied_to,
    }
    write_json(Path(str(trainer.args.output_dir), layout.RESULTS_FILE), results)
