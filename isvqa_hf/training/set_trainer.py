"""What our trainers share: batches by image set, the optimizer, the log and when to stop."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from datasets import Dataset
from torch import nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback

from isvqa_hf.data.dataset import examples_of
from isvqa_hf.metrics import Scores, score
from isvqa_hf.processing.batching import SetGroupedSampler
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.batches import BackgroundCollator
from isvqa_hf.training.callbacks import LaterWinsTies, ProgressTable, StopWhenStalled
from isvqa_hf.training.resuming import ResumingTrainer


class SetTrainer(ResumingTrainer):
    processing_class: Any

    def __init__(self, model: Any, args: IsvqaTrainingArguments, **kwargs: Any) -> None:
        if kwargs.get("eval_dataset") is None:
            args.turn_validation_off()
        super().__init__(model, args, **kwargs)
        self.loss_is_scaled_for_ga = False  # Ours is a mean, so accumulation must divide it.
        self.label_smoother = None  # The stock one takes class numbers, not soft scores.
        for printer in (ProgressCallback, PrinterCallback):
            self.remove_callback(printer)
        for callback in (LaterWinsTies, StopWhenStalled, ProgressTable):
            self.add_callback(callback)
        self.applied_to: dict[str, float] = {}
        """For a loss input that fits only some training questions, their percentage."""

    def pretrained_names(self) -> set[str]:
        """The weights beside which new ones learn faster. Empty if all learn alike."""
        return set()

    def scores_of(self, answers: Sequence[str], dataset: Dataset) -> Scores:
        priors = self.processing_class.priors
        return score(answers, examples_of(dataset), priors, self.args.accuracy_rule)

    def metrics_of(self, answers: Sequence[str], dataset: Dataset, prefix: str) -> dict[str, float]:
        if not all(dataset["answers"][:]):
            return {}
        scores = self.scores_of(answers, dataset)
        lp_score = math.nan if scores.lp_score is None else scores.lp_score
        return {f"{prefix}_accuracy": scores.accuracy, f"{prefix}_lp_score": lp_score}

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # The stock estimate knows nothing of regions, and walks the model at each step.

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

    def create_optimizer(self, model: nn.Module | None = None) -> torch.optim.Optimizer:
        if self.optimizer is not None:
            return self.optimizer
        loaded = self.pretrained_names()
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

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        pass  # The stock one makes a public repository.

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        pass  # The stock one uploads whatever lies in the output folder.
