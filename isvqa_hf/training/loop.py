"""The steps of training: batches by image set, the optimizer, and checkpoints that are whole."""

import logging
import math
import shutil
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from datasets import Dataset
from torch import Tensor, nn
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import TrainOutput

from isvqa_hf.errors import IsvqaError
from isvqa_hf.processing.batching import SetGroupedSampler, set_order
from isvqa_hf.training import callbacks, checkpoints
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.batches import BackgroundCollator
from isvqa_hf.utils.checksums import require_intact
from isvqa_hf.utils.files import writing
from isvqa_hf.utils.model_folder import weight_files

logger = logging.getLogger(__name__)

# The private methods of `Trainer` that we override. One that it no longer called would fail unseen.
PRIVATE_HOOKS = ("_save_checkpoint", "_load_from_checkpoint", "_load_best_model")
# safetensors and torch have their own errors for a full disk, and tokenizers a bare Exception.
WRITE_ERROR = Exception


class TrainingLoop(Trainer):
    """It survives a kill, a full disk and a diverging loss."""

    args: IsvqaTrainingArguments
    model: Any
    processing_class: Any
    eval_dataset: Any

    run: dict[str, Any] | None = None
    """What decides the weights. It goes into each checkpoint, for `require_same_run`."""

    def __init__(self, model: Any, args: IsvqaTrainingArguments, **options: Any) -> None:
        if missing := [name for name in PRIVATE_HOOKS if not hasattr(Trainer, name)]:
            raise IsvqaError(
                f"transformers {transformers.__version__} has no Trainer.{missing[0]}, which "
                "isvqa_hf needs to train safely. Install a version that `pip check` accepts."
            )
        if options.get("eval_dataset") is None:
            args.turn_validation_off()
        super().__init__(model, args, **options)
        self.loss_is_scaled_for_ga = False  # Ours is a mean, so accumulation must divide it.
        self.label_smoother = None  # The stock one takes class numbers, not soft scores.
        self.last_checkpoint: Path | None = None
        self._checkpoint_in_hand: Path | None = None
        self._loss_terms = callbacks.LossTerms(self.accelerator)
        self._averaging = callbacks.WeightAveraging(self.model, self.current_names)
        for printer in (ProgressCallback, PrinterCallback):
            self.remove_callback(printer)
        for callback in (
            *[self._averaging] * args.weight_averaging,
            checkpoints.TimelySaves(self.accelerator),
            callbacks.BestCheckpoint,
            callbacks.StopWhenStalled,
            callbacks.ProgressTable,
            self._loss_terms,  # Last, since it looks at what the others have asked for.
        ):
            self.add_callback(callback)  # type: ignore[arg-type]

    def require_same_model(self, checkpoint: Path) -> None:
        """Refuse the checkpoint of a model with other settings."""

    def restore(self, checkpoint: Path) -> None:
        """Load a checkpoint's weights into the model."""
        raise NotImplementedError

    def write_checkpoint(self, folder: Path) -> None:
        """Save the model and its processor as they are now."""
        raise NotImplementedError

    def write_model(self, folder: Path) -> None:
        """Save all that a finished model's folder holds."""
        raise NotImplementedError

    def current_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's tensors, under the names that the model has for them."""
        return dict(tensors)

    def pretrained_names(self) -> set[str]:
        """The weights beside which new ones learn faster. Empty if all learn alike."""
        return set()

    def collator_for(self, dataset: Dataset) -> Any:
        return self.data_collator

    @property
    def output_dir(self) -> Path:
        return Path(str(self.args.output_dir))

    def take_steps(self, checkpoint: Any = None, **options: Any) -> TrainOutput:
        """The stock `train`. `True` resumes from the newest whole checkpoint, if there is one."""
        if checkpoint is True:
            checkpoints.require_none_lost(checkpoints.checkpoints_in(self.output_dir))
            checkpoint = checkpoints.newest_whole(self.output_dir)
        self.last_checkpoint = None  # The frozen weights may have been changed since.
        if checkpoint and self._restore_if_finished(Path(checkpoint)):
            return TrainOutput(self.state.global_step, math.nan, {})
        # The stock one deletes an old checkpoint before the new one is known to be good.
        self._limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            return super().train(str(checkpoint) if checkpoint else None, **options)
        finally:
            self.args.save_total_limit = self._limit

    def _restore_if_finished(self, checkpoint: Path) -> bool:
        """Resumed from its last step, the stock loop would take one more."""
        checkpoints.require_resumable(checkpoint)
        args, state = self.args, _state_of(checkpoint)
        is_last = state.global_step >= max(state.max_steps, args.max_steps)
        wants_more = args.max_steps < 0 and args.num_train_epochs > state.epoch + 1e-6
        if (wants_more or not is_last) and not callbacks.has_stalled(args, state):
            return False
        self._load_from_checkpoint(str(checkpoint))
        self.state = state
        callbacks.locate_best(args, state)
        if args.load_best_model_at_end and state.best_model_checkpoint:
            self._load_best_model()
        return True

    def _load_from_checkpoint(
        self, resume_from_checkpoint: str, model: nn.Module | None = None
    ) -> None:
        self.require_same_model(checkpoint := Path(resume_from_checkpoint))
        self.restore(checkpoint)
        self._averaging.resume_from = self.last_checkpoint = checkpoint
        logger.info(
            "Found %s: resuming from step %d", checkpoint, _state_of(checkpoint).global_step
        )

    def _load_best_model(self) -> None:
        require_intact(weight_files(best := Path(str(self.state.best_model_checkpoint))))
        self.restore(best)

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        folder = self.output_dir / f"checkpoint-{self.state.global_step}"
        self._checkpoint_in_hand = folder
        try:
            with writing(folder, WRITE_ERROR):
                if self.args.should_save:
                    checkpoints.begin(folder)
                super()._save_checkpoint(model, trial)
                self.accelerator.wait_for_everyone()  # Each has written its random state.
                if self.args.should_save:
                    if self.args.weight_averaging and not self.args.save_only_model:
                        self._averaging.save(folder)
                    checkpoints.seal(folder, self.run)
        except IsvqaError:
            shutil.rmtree(folder, ignore_errors=True)  # Its room may be needed.
            raise
        finally:
            self._checkpoint_in_hand = None
        self.last_checkpoint = folder
        if self.args.should_save:
            # A command that names its checkpoint can be repeated only while that one is there.
            needed = self.state.best_model_checkpoint, self.args.resume_from_checkpoint
            checkpoints.rotate(folder, self._limit, needed)

    def save_model(self, output_dir: Any = None, _internal_call: bool = False) -> None:
        """Write a model folder (default: `args.output_dir`). With `args.push_to_hub`, push it."""
        # The stock method also pickles the arguments, with local paths and any Hub token.
        if not _internal_call:
            self.last_checkpoint = None  # The caller may have changed frozen weights since.
        if self.args.should_save:
            folder = Path(output_dir or self.output_dir)
            is_checkpoint = folder == self._checkpoint_in_hand
            (self.write_checkpoint if is_checkpoint else self.write_model)(folder)
        if self.args.push_to_hub and not _internal_call:
            self.push_to_hub()

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        pass  # The stock one makes a public repository.

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        loss, output = super().compute_loss(model, inputs, True, num_items_in_batch)
        if terms := output.get("loss_terms"):
            self._loss_terms.add(terms)
        return (loss, output) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if not math.isfinite(logs.get("eval_loss", 0.0)):
            callbacks.stop_diverged("The validation loss", self.args, self.state)
        super().log(logs | self._loss_terms.take_means() if "loss" in logs else logs, start_time)

    def floating_point_ops(self, inputs: dict[str, Any]) -> int:
        return 0  # The stock estimate knows nothing of regions, and walks the model at each step.

    def get_train_dataloader(self) -> DataLoader[Any]:
        args, dataset = self.args, self.train_dataset
        if args.train_sampling_strategy != "random":
            self.data_collator = self.collator_for(dataset)
            return super().get_train_dataloader()
        order = SetGroupedSampler(dataset, args.questions_per_set, args.step_size, args.order_seed)
        return self._loader(dataset, order, self._train_batch_size, args.dataloader_drop_last)

    def get_test_dataloader(self, test_dataset: Dataset) -> DataLoader[Any]:
        return self._loader(test_dataset, set_order(test_dataset), self.args.eval_batch_size)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> DataLoader[Any]:
        if isinstance(eval_dataset, str):
            eval_dataset = self.eval_dataset[eval_dataset]
        if eval_dataset is None and self.eval_dataset is None:
            raise IsvqaError("No questions were held out to evaluate on. Pass a dataset.")
        return self.get_test_dataloader(self.eval_dataset if eval_dataset is None else eval_dataset)

    def _loader(
        self, dataset: Dataset, order: Any, size: int, drop_last: bool = False
    ) -> DataLoader[Any]:
        collate, pin = self.collator_for(dataset), self.args.dataloader_pin_memory
        if self.args.dataloader_num_workers:
            collate, pin = BackgroundCollator(collate, pin), False
        loader = DataLoader(
            dataset, size, sampler=order, collate_fn=collate, pin_memory=pin, drop_last=drop_last
        )
        return self.accelerator.prepare(loader)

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
                lambda step, schedule=schedule: schedule(step) * 0.5 ** (step / half_life)  # type: ignore[misc]
                for schedule in scheduler.lr_lambdas
            ]
        return scheduler


def _state_of(checkpoint: Path) -> TrainerState:
    return TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME))
