"""`Trainer`, for batches of sets and questions and with scores at every evaluation."""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import EvalLoopOutput

from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.inference.frozen_states import frozen_states
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.metrics import Scores, score
from isvqa_hf.metrics.summary import Summary
from isvqa_hf.modeling.combinations import losses_of
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.processing.collator import SetCollator
from isvqa_hf.processing.examples import examples_of
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.processing.sampler import SetGroupedSampler, rows_by_set, set_order
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.loss_inputs import LossCollator, training_data
from isvqa_hf.training.prefetching import BackgroundCollator
from isvqa_hf.training.resuming import ResumingTrainer


class IsvqaTrainer(ResumingTrainer):
    """Takes datasets from `IsvqaProcessor.prepare` and the collator from `.collator`.

    Predictions are answer ids, not logits. `predict` gives them in the data's order.
    """

    args: IsvqaTrainingArguments
    model: IsvqaForQuestionAnswering
    processing_class: IsvqaProcessor  # type: ignore[assignment]

    def __init__(
        self,
        model: IsvqaForQuestionAnswering,
        args: IsvqaTrainingArguments,
        *,
        processing_class: Any,
        train_dataset: Dataset | None = None,
        **kwargs: Any,
    ) -> None:
        if train_dataset is not None:
            losses_of(model.config, for_training=True)
            model.restore_lora()
        args.fit_defaults(1 if train_dataset is None else len(train_dataset), model.config)
        if kwargs.get("eval_dataset") is None:
            args.turn_validation_off()
        super().__init__(
            model, args, train_dataset=train_dataset, processing_class=processing_class, **kwargs
        )
        self.loss_is_scaled_for_ga = False  # Ours is a mean, so accumulation must divide it.
        # The stock smoother takes class numbers, not soft scores.
        self.label_smoother = None
        self.model.config.label_smoothing = self.args.label_smoothing_factor
        self.add_callback(_LaterWinsTies())
        self.applied_to: dict[str, float] = {}
        """For a loss input that fits only some training questions, their percentage."""
        if args.dataloader_num_workers and isinstance(self.data_collator, SetCollator):
            readers = ThreadPoolExecutor(args.dataloader_num_workers)
            self.data_collator = replace(self.data_collator, map_sets=readers.map)
        self._data: TrainingData | None = None
        self._sets = self.data_collator if isinstance(self.data_collator, SetCollator) else None
        if train_dataset is not None:
            self._require_other_sets(train_dataset)
            self._add_loss_inputs(train_dataset)

    def _require_other_sets(self, dataset: Dataset) -> None:
        if not self.model.compares_sets:
            return
        args = self.args
        sets = rows_by_set(dataset).values()
        longest_run = min(args.questions_per_set, max(map(len, sets)))
        if len(sets) < 2 or args.train_batch_size <= longest_run:
            raise IsvqaError(
                "Comparing with mismatched images needs two image sets in a batch. Train on more "
                "sets, with --per_device_train_batch_size above --questions_per_set."
            )

    def _add_loss_inputs(self, dataset: Dataset) -> None:
        if self._sets is None:
            return
        self._data = training_data(self.model, self.processing_class, dataset, self._sets)
        if fields := self.model.batch_fields:
            collator = LossCollator(self._sets, dataset, self._data, fields)
            self.data_collator, self.train_dataset = collator, collator.dataset
            shares = {name: made.share for name, made in collator.inputs.items()}
            self.applied_to = {name: share for name, share in shares.items() if share is not None}

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # The stock estimate knows nothing of regions, and walks the model at each step.

    def train(self, *args: Any, **kwargs: Any) -> Any:
        self.processing_class.calibration = None  # It was fitted to the weights as they were.
        self._start_backbone()
        if self._sets is None:
            return super().train(*args, **kwargs)
        tables = [t for t in (self.train_dataset, self.eval_dataset) if isinstance(t, Dataset)]
        collator = self.data_collator
        with frozen_states(self.model, self._sets, tables, self.args.precision) as quick:
            # A loss may read the photos again.
            if collator is self._sets and not self.model.losses:
                self.data_collator = quick
            try:
                return super().train(*args, **kwargs)
            finally:
                self.data_collator = collator

    def _start_backbone(self) -> None:
        """Once, for published weights. A checkpoint that is resumed from replaces the result."""
        if self.model.needs_start and self._data is not None:
            self.model.backbone.start(self.model.eval(), self._data)
            self.model.needs_start = False

    def score(self, dataset: Dataset) -> Scores:
        """Unlike the evaluations during training, it also scores answers that the model writes."""
        if not (self.model.config.writes_answers and self._sets):
            return self._score(self.predict(dataset).predictions, dataset)
        processor, examples = self.processing_class, examples_of(dataset)
        predictor = IsvqaPredictor(self.model, processor, self.args.device, self.args.precision)
        answers = [
            found["answer"] for found in predictor.predict(examples, self._sets.store.folder)
        ]
        return score(answers, examples, processor.priors, self.args.accuracy_rule)

    def _score(self, answer_ids: Any, dataset: Dataset) -> Scores:
        processor = self.processing_class
        answers = [processor.answers[index] for index in answer_ids]
        return score(answers, examples_of(dataset), processor.priors, self.args.accuracy_rule)

    def _get_dataloader(self, *args: Any, **kwargs: Any) -> DataLoader[Any]:
        given, collator = self.args, self.data_collator
        if given.dataloader_num_workers:
            self.data_collator = BackgroundCollator(collator, given.dataloader_pin_memory)  # type: ignore[assignment]
            self.args = given.without_loader_processes()
        try:
            return super()._get_dataloader(*args, **kwargs)
        finally:
            self.args, self.data_collator = given, collator

    def _get_train_sampler(self, train_dataset: Dataset | None = None) -> Any:
        if self.args.train_sampling_strategy != "random":
            return super()._get_train_sampler(train_dataset)
        dataset = self.train_dataset if train_dataset is None else train_dataset
        return SetGroupedSampler(
            dataset, self.args.questions_per_set, self.args.step_size, self.args.order_seed
        )

    def _get_eval_sampler(self, eval_dataset: Dataset) -> Any:
        return set_order(eval_dataset)

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        report = self.model.loading_report
        loaded = set(report.loaded) if report and report.learnt_beyond_words else None
        groups = defaultdict(list)
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                factor = self.args.new_weights_lr_factor if loaded and name not in loaded else 1.0
                decay = self.args.weight_decay if parameter.ndim > 1 else 0.0
                groups[self.args.learning_rate * factor, decay].append(parameter)
        optimizer_class, options = self.optimizer_cls_and_kwargs or (
            self.get_optimizer_cls_and_kwargs(self.args, self.model)
        )
        self.optimizer = optimizer_class(
            [{"params": p, "lr": lr, "weight_decay": decay} for (lr, decay), p in groups.items()],
            **options,
        )
        return self.optimizer

    def create_scheduler(
        self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None
    ) -> Any:
        is_new = self.lr_scheduler is None
        scheduler = super().create_scheduler(num_training_steps, optimizer)
        if is_new and (half_life := self.args.lr_half_life):
            assert isinstance(scheduler, LambdaLR)
            scheduler.lr_lambdas = [
                lambda step, course=course: course(step) * 0.5 ** (step / half_life)  # type: ignore[misc]
                for course in scheduler.lr_lambdas
            ]
        return scheduler

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        # Logits and labels for all of VQA's validation questions would take gigabytes.
        loss, logits, labels = super().prediction_step(model, inputs, prediction_loss_only=False)
        assert logits is not None
        answer_ids = self.processing_class.answer_probabilities(logits).argmax(-1)
        return loss, answer_ids, labels if self.compute_metrics else None

    def evaluation_loop(
        self,
        dataloader: DataLoader[Any],
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        output = super().evaluation_loop(dataloader, description, False, None, metric_key_prefix)
        dataset: Dataset = dataloader.dataset
        answer_ids = np.asarray(output.predictions)[np.argsort(set_order(dataset))]
        metrics = dict(output.metrics or {})
        if all(dataset["answers"][:]):
            scores = self._score(answer_ids, dataset)
            metrics[f"{metric_key_prefix}_accuracy"] = scores.accuracy
            lp_score = math.nan if scores.lp_score is None else scores.lp_score
            metrics[f"{metric_key_prefix}_lp_score"] = lp_score
        return output._replace(predictions=answer_ids, label_ids=None, metrics=metrics)

    def create_model_card(  # type: ignore[override]
        self, dataset_name: str | None = None, dataset_license: str | None = None
    ) -> None:
        """Write the card of the model that `save_model` saved, with its validation scores."""
        summary = None if self.eval_dataset is None else Summary(self.score(self.eval_dataset))
        if self.is_world_process_zero():
            credit = DataCredit(dataset_name, dataset_license)
            write_model_card(
                Path(str(self.args.output_dir)), self.model.config.methods, summary, credit
            )

    def push_to_hub(  # type: ignore[override]
        self, commit_message: str | None = None, **options: Any
    ) -> str | None:
        """The model and its processor, by `model.push_to_hub`. Never the output folder."""
        if not self.is_world_process_zero():
            return None
        options = self.args.push_options | options
        return self.model.push_to_hub(
            processor=self.processing_class, commit_message=commit_message, **options
        )

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        pass  # The stock one makes a public repository.

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        pass  # The stock one uploads whatever lies in the output folder.


class _LaterWinsTies(TrainerCallback):
    """A small validation set often ties, and the checkpoint that trained longer knows more."""

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        name = str(args.metric_for_best_model).removeprefix("eval_")
        if state.best_global_step and kwargs["metrics"].get(f"eval_{name}") == state.best_metric:
            state.best_global_step = state.global_step
