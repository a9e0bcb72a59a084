"""The part of the trainer that lets a run survive a kill, a full disk and a diverging loss."""

import logging
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from transformers import Trainer, TrainerState
from transformers.trainer import TRAINER_STATE_NAME

from isvqa_hf.errors import IsvqaError
from isvqa_hf.training import checkpoints
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.callbacks import LossTerms, WeightAveraging, has_stalled
from isvqa_hf.training.hooks import require_hooks
from isvqa_hf.utils.checksums import require_intact
from isvqa_hf.utils.files import writing
from isvqa_hf.utils.model_folder import weight_files

logger = logging.getLogger(__name__)

# safetensors and torch have their own errors for a full disk, and tokenizers a bare Exception.
_WRITE_ERROR = Exception


class ResumingTrainer(Trainer):
    """The stock one deletes an old checkpoint before the new one is known to be good."""

    args: IsvqaTrainingArguments
    model: Any

    run: dict[str, Any] | None = None
    """What decides the weights. It goes into each checkpoint, for `require_same_run`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        require_hooks(type(self))
        super().__init__(*args, **kwargs)
        self._last_checkpoint: Path | None = None
        self._checkpoint_in_hand: Path | None = None
        self._terms = LossTerms(self.accelerator)
        self._averaging = WeightAveraging(self.model, self.current_names)
        if self.args.weight_averaging:
            self.add_callback(self._averaging)
        self.add_callback(checkpoints.TimelySaves(self.accelerator))

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """`True` resumes from the newest whole checkpoint, if there is one."""
        if resume_from_checkpoint is True:
            checkpoints.require_none_lost(checkpoints.checkpoints_in(self._output))
            resume_from_checkpoint = checkpoints.newest_whole(self._output)
        self._last_checkpoint = None  # The frozen weights may have been changed since.
        checkpoint = str(resume_from_checkpoint) if resume_from_checkpoint else None
        self._limit, self.args.save_total_limit = self.args.save_total_limit, None
        try:
            return super().train(checkpoint, *args, **kwargs)
        finally:
            self.args.save_total_limit = self._limit

    def require_same_model(self, checkpoint: Path) -> None:
        """Refuse the checkpoint of a model with other settings."""

    def restore(self, checkpoint: Path) -> None:
        """Load a checkpoint's weights into the model."""
        raise NotImplementedError

    def write(self, folder: Path, is_checkpoint: bool) -> None:
        """Save the model and its processor."""
        raise NotImplementedError

    def current_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's tensors, under the names that the model has for them."""
        return dict(tensors)

    @property
    def _output(self) -> Path:
        return Path(str(self.args.output_dir))

    def _load_from_checkpoint(
        self, resume_from_checkpoint: str, model: nn.Module | None = None
    ) -> None:
        checkpoint = Path(resume_from_checkpoint)
        checkpoints.require_resumable(checkpoint)
        self.require_same_model(checkpoint)
        self.restore(checkpoint)
        self._averaging.resume_from = self._last_checkpoint = checkpoint
        step = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME)).global_step
        logger.info("Found %s: resuming from step %d", checkpoint, step)

    def _load_best_model(self) -> None:
        require_intact(weight_files(best := Path(str(self.state.best_model_checkpoint))))
        self.restore(best)

    def _init_training_state(self, *args: Any, **kwargs: Any) -> tuple[int, int]:
        progress = super()._init_training_state(*args, **kwargs)
        # The folder may have moved since.
        if (best := self._output / f"checkpoint-{self.state.best_global_step}").is_dir():
            self.state.best_model_checkpoint = str(best)
        return progress

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # Resumed from its last step, the stock loop would take one more.
        if self.state.global_step < self.state.max_steps and not has_stalled(self.args, self.state):
            super()._run_epoch(*args, **kwargs)

    def compute_loss(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        return_outputs: bool = False,
        num_items_in_batch: Any = None,
    ) -> Any:
        loss, output = super().compute_loss(model, inputs, True, num_items_in_batch)
        if terms := output.get("loss_terms"):
            self._terms.add(terms)
        return (loss, output) if return_outputs else loss

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        control = self.control
        keeps = control.should_evaluate or control.should_save or control.should_training_stop
        is_free = self.args.use_cpu and self.args.world_size == 1
        if (keeps or control.should_log or is_free) and (broken := self._terms.broken()):
            self._stop(f"The {' and the '.join(broken)} loss")
        weights = (tensor for tensor in self.model.parameters() if tensor.requires_grad)
        if keeps and not torch.stack([tensor.isfinite().all() for tensor in weights]).all():
            self._stop("A weight")
        super()._maybe_log_save_evaluate(*args, **kwargs)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if not math.isfinite(logs.get("eval_loss", 0.0)):
            self._stop("The validation loss")
        super().log(logs | self._terms.take_means() if "loss" in logs else logs, start_time)

    def _stop(self, what: str) -> NoReturn:
        good = checkpoints.newest_whole(self._output)
        raise IsvqaError(
            f"{what} is not finite by step {self.state.global_step}. Lower --learning_rate"
            + (f", in another --output_dir. The last good checkpoint is {good}." if good else ".")
        )

    def _save_checkpoint(self, model: nn.Module, trial: Any) -> None:
        folder = Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}")
        self._checkpoint_in_hand = folder
        try:
            with writing(folder, _WRITE_ERROR):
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
        self._last_checkpoint = folder
        if self.args.should_save:
            # A command that names its checkpoint can be repeated only while that one is there.
            needed = self.state.best_model_checkpoint, self.args.resume_from_checkpoint
            checkpoints.rotate(folder, self._limit, needed)

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        """The stock method also pickles the arguments, with local paths and any Hub token."""
        if not self.args.should_save:
            return
        with writing(folder := Path(output_dir or self._output), _WRITE_ERROR):
            self.write(folder, is_checkpoint=folder == self._checkpoint_in_hand)
