"""Answering questions that a model did not learn from, by one split or by cross-validation."""

import copy
import logging
import random
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm.auto import tqdm
from transformers import set_seed

from isvqa_hf.data.splits import can_swap, linked_groups, swap_image_sets
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.job import Job, Tuned
from isvqa_hf.training.splitting import ENOUGH_QUESTIONS, LARGEST_FRACTION
from isvqa_hf.utils.logs import only_from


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
class Trial:
    """Of one model on its validation part, or of every fold's model on its own."""

    examples: list[Example]
    guesses: list[str]  # From the wording alone, by priors that did not see these either.
    tuned: Answers
    unordered: Answers | None  # With the weights for the photos' order at zero, if it has any.
    folds: int = 0
    from_half: list[str] | None = None  # Of models that learnt from half as many image sets.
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
class Examiner:
    job: Job
    photo_keys: Mapping[str, str]
    region_store: str | None
    args: IsvqaTrainingArguments

    def answers(self, predictor: Tuned, examples: list[Example]) -> Answers:
        size = self.args.per_device_eval_batch_size
        return Answers(*predictor.confidence_table(examples, self.region_store, size))

    def with_swapped(self, found: Answers, predictor: Tuned, examples: list[Example]) -> Answers:
        if not can_swap(examples, self.photo_keys):
            return found
        swapped = self.answers(predictor, swap_image_sets(examples, keys=self.photo_keys))
        return Answers(found.plain, found.confidences, swapped.plain)

    @torch.no_grad()
    def trial(self, predictor: Tuned, examples: list[Example]) -> Trial:
        def both() -> Answers:
            return self.with_swapped(self.answers(predictor, examples), predictor, examples)

        tuned, unordered, weights = both(), None, self.job.order_weights(predictor)
        if weights and any(example.image_count > 1 for example in examples):
            learnt = [own.clone() for own in weights]
            torch._foreach_zero_(weights)
            unordered = both()
            torch._foreach_copy_(weights, learnt)
        priors: Any = predictor.processor.priors
        return Trial(examples, priors.suited_to(examples).guess(examples), tuned, unordered)


logger = logging.getLogger(__name__)

_FOLDS = 5

Fold = list[list[Example]]  # Its questions, in groups that share no photo with any other.


def choose_folds(
    examples: Sequence[Example],
    keys: Mapping[str, str],
    data: DataArguments,
    job: Job,
    args: IsvqaTrainingArguments,
) -> list[Fold]:
    """None where one part is held out instead."""
    is_open = data.folds is None and data.validation_fraction is None and not data.validation_file
    is_small = len(examples) * LARGEST_FRACTION < ENOUGH_QUESTIONS
    if not (data.folds or (is_open and is_small and job.folds_by_default and args.max_steps < 0)):
        return []
    groups = [[examples[n] for n in group] for group in linked_groups(examples, keys)]
    random.Random(args.order_seed).shuffle(groups)
    folds: list[Fold] = [[] for _ in range(min(data.folds or _FOLDS, len(groups)))]
    for group in sorted(groups, key=len, reverse=True):
        min(folds, key=lambda fold: sum(map(len, fold))).append(group)
    obstacles = {
        "it runs in one process": args.world_size > 1,
        "an earlier model has seen some of the photos": job.seen_before is not None,
        "each part needs two image sets with photos of their own": len(groups)
        < 2 * (data.folds or _FOLDS),
        "the other parts need two different answers": not all(
            _can_teach(_others(folds, fold)) for fold in folds
        ),
    }
    if (reason := next(filter(obstacles.get, obstacles), None)) and data.folds:
        raise IsvqaError(f"--folds {data.folds} cannot be used here, since {reason}. Leave it out.")
    return [] if reason else folds


def cross_validate(folds: list[Fold], examiner: Examiner) -> Trial:
    """The first part finds the number of epochs, which it leaves in the run's arguments.

    Each part is also answered by a model with half of the labels, to show what labels are worth.
    """
    args, trials, from_half, history = examiner.args, [], [], []
    logger.info("The table is small, so it is cross-validated in %d parts.", len(folds))
    halves = [_half(_others(folds, fold), args.order_seed) for fold in folds]
    for number, fold in enumerate(tqdm(folds, desc="Cross-validating", unit="part", leave=False)):
        held, is_first = _questions(fold), number == 0
        with _trained(_others(folds, fold), held * is_first, examiner) as trainer:
            trials.append(examiner.trial(examiner.job.tuned(trainer), held))
            if is_first:
                history = trainer.state.log_history
                args.num_train_epochs = trainer.state.epoch
        if all(map(_can_teach, halves)):
            with _trained(halves[number], [], examiner) as trainer:
                from_half += examiner.answers(examiner.job.tuned(trainer), held).plain
    args.prints_table = False
    trial = Trial.joined(trials)
    trial.from_half, trial.history = from_half or None, history
    return trial


@contextmanager
def _trained(training: Fold, validation: list[Example], examiner: Examiner) -> Iterator[Any]:
    """A run that saves nothing and reports to no tracker. Only one with validation is shown."""
    args: Any = copy.copy(examiner.args)
    args.save_strategy, args.load_best_model_at_end, args.report_to = "no", False, []
    args.resume_from_checkpoint, args.push_to_hub, args.prints_table = None, False, bool(validation)
    with tempfile.TemporaryDirectory() as args.output_dir:
        set_seed(args.seed)
        with only_from(logging.ERROR):  # The last run says it all again.
            trainer, _ = examiner.job.new_trainer(_questions(training), validation, args)
        trainer.train()
        with only_from(logging.ERROR):
            yield trainer


def _others(folds: list[Fold], fold: Fold) -> Fold:
    return [group for other in folds if other is not fold for group in other]


def _half(groups: Fold, seed: int) -> Fold:
    return random.Random(seed).sample(groups, (len(groups) + 1) // 2)


def _questions(groups: Fold) -> list[Example]:
    return [example for group in groups for example in group]


def _can_teach(groups: Fold) -> bool:
    return len({e.key_of(e.agreed_answer or "") for e in _questions(groups)} - {""}) > 1
