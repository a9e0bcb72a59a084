"""What watches a run: weight averaging, the loss's terms, early stopping and the progress table."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from accelerate import Accelerator
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from isvqa_hf.errors import IsvqaError
from isvqa_hf.training.arguments import LOGGING_STEPS
from isvqa_hf.training.checkpoints import newest_whole

logger = logging.getLogger(__name__)

_OWN_WEIGHTS_FILE = "unaveraged.safetensors"
_SLOWEST_RATE = 1e-3  # A long run forgets its early steps.


class WeightAveraging(TrainerCallback):
    """The model holds its own weights during a step and their average between steps.

    So evaluation, checkpoints and the final model all see the average, in which later steps count
    for more.
    """

    def __init__(self, model: nn.Module, current_names: Callable[[Any], dict[str, Tensor]]) -> None:
        self.model, self.current_names = model, current_names
        self.resume_from: Path | None = None
        self._aside: dict[str, Tensor] = {}  # Whichever of the two the model does not hold.

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._parameters: dict[str, Tensor] = {
            n: p for n, p in self.model.named_parameters() if p.requires_grad
        }
        # Batch norm's statistics belong to the weights that they were measured with.
        self._parameters |= {n: b for n, b in self.model.named_buffers() if b.is_floating_point()}
        self._aside = {name: p.detach().clone() for name, p in self._parameters.items()}
        if state.global_step:
            path = Path(str(self.resume_from), _OWN_WEIGHTS_FILE)
            if not path.is_file():
                raise IsvqaError(f"{path} is missing. Resume from a whole checkpoint of this run.")
            for name, tensor in self.current_names(load_file(path)).items():
                self._aside[name].copy_(tensor)

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self._swap()

    @torch.no_grad()
    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        rate = max(2 / (state.global_step + 1), _SLOWEST_RATE)
        torch._foreach_lerp_([*self._aside.values()], [*self._parameters.values()], rate)
        self._swap()

    def save(self, checkpoint: Path) -> None:
        save_file(self._aside, checkpoint / _OWN_WEIGHTS_FILE)

    def _swap(self) -> None:
        for name, parameter in self._parameters.items():
            parameter.data, self._aside[name] = self._aside[name], parameter.data


class LossTerms(TrainerCallback):
    """Keeps the terms' means for the log, and stops a run before it saves what is not finite."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator: Any = accelerator
        self.names: list[str] = []
        self.batches = 0
        self._sums = self._first_broken = torch.zeros((), device=accelerator.device)

    def add(self, terms: Mapping[str, Tensor]) -> None:
        values = torch.stack([term.detach().float() for term in terms.values()])
        self.names, self.batches, self._sums = list(terms), self.batches + 1, self._sums + values
        # Once one term has spoilt the weights, the others follow.
        earlier = self._first_broken
        self._first_broken = earlier.where(earlier.any(), (~values.isfinite()).float())

    def take_means(self) -> dict[str, float]:
        """Since the last call, over all processes. A single term is the loss itself."""
        means = self.accelerator.reduce(self._sums / max(self.batches, 1), "mean").view(-1).tolist()
        self.batches, self._sums = 0, torch.zeros_like(self._sums)
        named = {f"{name}_loss": mean for name, mean in zip(self.names, means, strict=False)}
        return named if len(named) > 1 else {}

    def broken(self) -> list[str]:
        """The terms that were the first not to be finite, in any process."""
        marks = self.accelerator.reduce(self._first_broken, "sum").view(-1).tolist()
        return [name for name, mark in zip(self.names, marks, strict=False) if mark]

    def on_step_end(
        self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        keeps = control.should_evaluate or control.should_save or control.should_training_stop
        is_free = args.use_cpu and args.world_size == 1  # Elsewhere, looking makes a device wait.
        if (keeps or control.should_log or is_free) and (broken := self.broken()):
            stop_diverged(f"The {' and the '.join(broken)} loss", args, state)
        weights = (tensor for tensor in kwargs["model"].parameters() if tensor.requires_grad)
        if keeps and not torch.stack([tensor.isfinite().all() for tensor in weights]).all():
            stop_diverged("A weight", args, state)

    on_epoch_end = on_step_end


def stop_diverged(what: str, args: TrainingArguments, state: TrainerState) -> NoReturn:
    good = newest_whole(Path(str(args.output_dir)))
    raise IsvqaError(
        f"{what} is not finite by step {state.global_step}. Lower --learning_rate"
        + (f", in another --output_dir. The last good checkpoint is {good}." if good else ".")
    )


def has_stalled(args: Any, state: TrainerState) -> bool:
    """Whether no measure has improved for `patience` validations.

    The loss counts too, because a new model's accuracy stays flat at first. The answer comes from
    the log alone, so that a resumed run stops where an unbroken one would.
    """
    log = [entry for entry in state.log_history if "eval_accuracy" in entry]
    if not args.patience or len(log) <= args.patience:
        return False
    chosen = args.metric_for_best_model.removeprefix("eval_")
    signs = {chosen: 1 if args.greater_is_better else -1, "accuracy": 1, "loss": -1}
    curves = (
        [entry[f"eval_{name}"] * sign for entry in log]
        for name, sign in signs.items()
        if f"eval_{name}" in log[0]
    )
    return all(np.argmax(curve) < len(log) - args.patience for curve in curves)


class StopWhenStalled(TrainerCallback):
    def on_evaluate(
        self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        control.should_training_stop |= has_stalled(args, state)

    def on_train_end(
        self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if state.global_step < state.max_steps and has_stalled(args, state):
            logger.info("Stopped early: the last %d validations were no better.", args.patience)


def locate_best(args: TrainingArguments, state: TrainerState) -> None:
    """A resumed run's folder may have moved."""
    best = Path(str(args.output_dir), f"checkpoint-{state.best_global_step}")
    if best.is_dir():
        state.best_model_checkpoint = str(best)
    elif not Path(str(state.best_model_checkpoint)).is_dir():
        state.best_model_checkpoint = None


class BestCheckpoint(TrainerCallback):
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        locate_best(args, state)

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        """A small validation set often ties, and the checkpoint that trained longer knows more."""
        name = str(args.metric_for_best_model).removeprefix("eval_")
        if state.best_global_step and kwargs["metrics"].get(f"eval_{name}") == state.best_metric:
            state.best_global_step = state.global_step


_VALIDATION = {
    "eval_loss": "validation loss",
    "eval_accuracy": "accuracy",
    "eval_balanced_accuracy": "balanced",
    "eval_lp_score": "LP",
}
_NARROWEST = 6


class ProgressTable(TrainerCallback):
    """It takes the place of transformers' callbacks, which print each entry of the log whole."""

    def __init__(self) -> None:
        self.bar: Any = None
        self.row: dict[str, str] = {}
        self.header: list[str] = []

    def on_train_begin(self, args: Any, state: TrainerState, *_: Any, **kwargs: Any) -> None:
        hidden = args.disable_tqdm or not state.is_world_process_zero
        steps = {"total": state.max_steps, "initial": state.global_step}
        self.bar = tqdm(desc="Training", unit="step", leave=False, disable=hidden, **steps)  # type: ignore[call-overload]

    def on_step_end(
        self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.bar.update()
        if args.logging_strategy != "no":
            control.should_log |= control.should_evaluate or _ends_epoch(state)

    def on_log(
        self, args: Any, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs = kwargs["logs"]
        if not (self.bar is not None and state.is_world_process_zero and args.prints_table):
            return
        if "loss" in logs:
            self.row = {name: f"{v:.3f}" for name, v in logs.items() if name.endswith("loss")}
            self.bar.set_postfix(loss=self.row["loss"], refresh=False)
            is_asked = args.logging_steps != LOGGING_STEPS or _ends_epoch(state)
            ends_validated = args.eval_strategy == "epoch" and _ends_epoch(state)
            if is_asked and not (control.should_evaluate or ends_validated):
                self._print(state)
        elif found := [name for name in _VALIDATION if name in logs]:
            if "eval_balanced_accuracy" in found and not args.shows_lp:  # It is a checklist.
                found.remove("eval_lp_score")
            self.row |= {_VALIDATION[n]: f"{logs[n]:.{3 if 'loss' in n else 1}f}" for n in found}
            self._print(state)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self.bar.close()
        self.bar = None

    def _print(self, state: TrainerState) -> None:
        row = {"epoch": f"{round(state.epoch, 2):g}", "step": f"{state.global_step:,}"} | self.row
        if not row.keys() <= set(self.header):
            self.header = list(row)
            tqdm.write("  ".join(name.rjust(_NARROWEST) for name in row))
        cells = (row.get(name, "").rjust(max(len(name), _NARROWEST)) for name in self.header)
        tqdm.write("  ".join(cells).rstrip())
        self.row = {}


def _ends_epoch(state: TrainerState) -> bool:
    return state.epoch % 1 == 0 or state.global_step >= state.max_steps
