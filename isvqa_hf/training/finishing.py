"""After the last step: score the model, keep it unless the untuned one is better, and save it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from isvqa_hf.auditing.advice import advise
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.image_sets import sets_by_content
from isvqa_hf.metrics import score
from isvqa_hf.metrics.calibration import FEWEST_QUESTIONS, Calibration
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.records import Example
from isvqa_hf.training.job import Tuned
from isvqa_hf.training.set_trainer import SetTrainer
from isvqa_hf.training.validation import Answers, Examiner, Trial
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import write_json

logger = logging.getLogger(__name__)

# Points of accuracy. The checkpoint was chosen with the order, which flatters it by about one.
_SURE_ORDER_GAIN, _LARGE_ORDER_GAIN = 1, 5


def finish(
    trainer: SetTrainer, examiner: Examiner, validation: list[Example], trial: Trial | None
) -> tuple[Tuned, Summary | None]:
    """Write the model and its results. `trial` is from cross-validation, if there was any."""
    kept, summary = examiner.job.tuned(trainer), None
    history = trial.history if trial else trainer.state.log_history
    if trial := trial or (examiner.trial(kept, validation) if validation else None):
        kept, summary = _judged(kept, trial, examiner)
    trainer.model, trainer.processing_class = kept.model, kept.processor
    trainer.save_model(_internal_call=True)  # Without its push: the card is still to come.
    results: dict[str, Any] = {
        "validation": summary and summary.as_dict(),
        "history": [
            {name: value for name, value in entry.items() if value == value}  # NaN is not JSON.
            for entry in history
            if "eval_accuracy" in entry
        ],
        "applied_to": trainer.applied_to,
    }
    write_json(Path(str(trainer.args.output_dir), layout.RESULTS_FILE), results)
    return kept, summary


def _judged(kept: Tuned, trial: Trial, examiner: Examiner) -> tuple[Tuned, Summary]:
    """The model to keep, calibrated, with its scores."""
    examples, rule, priors = trial.examples, examiner.args.accuracy_rule, kept.processor.priors
    asked = Questionnaire(examples, priors, rule, examiner.photo_keys)

    def accuracy(answers: list[str]) -> float:
        return 100 * float(asked.credits(answers).mean())

    answers = tuned = _with_order_if_it_helps(kept, trial, asked, examiner)
    others: dict[str, Any] = {}
    if examiner.args.untuned_fallback and (untuned := examiner.job.untuned(kept)):
        before = examiner.answers(untuned, examples)
        if accuracy(before.plain) > accuracy(tuned.plain):
            others["rejected_accuracy"] = accuracy(tuned.plain)
            kept, answers = untuned, examiner.with_swapped(before, untuned, examples)
        else:
            others["untuned_accuracy"] = accuracy(before.plain)
    earned = asked.credits(answers.plain)
    if len(examples) >= FEWEST_QUESTIONS:
        kept.processor.calibration = Calibration.fit(answers.confidences, earned)
    else:
        logger.info(
            "Confidence is not calibrated: that takes %d validation questions.", FEWEST_QUESTIONS
        )
    sets = sets_by_content(examples, examiner.photo_keys)
    summary = Summary(
        score(answers.plain, examples, priors, rule, sets, trial.guesses),
        swapped_accuracy=accuracy(answers.swapped) if answers.swapped else None,
        interval=asked.resampler.accuracy(earned),
        folds=trial.folds,
        **others,
    )
    halved = (trial.tuned.plain, trial.from_half) if trial.from_half else None
    advice = advise(asked, answers.plain, halved, kept.processor.calibration, bool(trial.folds))
    return kept, replace(summary, advice=advice)


@torch.no_grad()
def _with_order_if_it_helps(
    predictor: Tuned, trial: Trial, asked: Questionnaire, examiner: Examiner
) -> Answers:
    """Weights for the photos' order always learn some noise. They stay only if they earn it."""
    if trial.unordered is None:
        return trial.tuned
    gains = asked.credits(trial.tuned.plain) - asked.credits(trial.unordered.plain)
    gain = asked.resampler.difference(gains)
    # Dropping a real effect costs more than keeping noise, so a large gain needs no proof.
    if (gain.low or 0) > _SURE_ORDER_GAIN or gain.value > _LARGE_ORDER_GAIN:
        logger.info("The order of the photos matters: it gains %s points.", f"{gain}")
        return trial.tuned
    logger.info("The order of the photos does not help on validation, so the model ignores it.")
    torch._foreach_zero_(examiner.job.order_weights(predictor))
    return trial.unordered
