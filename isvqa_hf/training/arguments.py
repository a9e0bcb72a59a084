"""The settings of a run's data and training. The defaults are the recipe for a laptop."""

import copy
import logging
import math
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from transformers import TrainingArguments
from transformers.integrations import get_available_reporting_integrations
from transformers.trainer_utils import HubStrategy, IntervalStrategy, SchedulerType

from isvqa_hf.data.answers import MAX_ANSWERS
from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.upload import check_repo_id
from isvqa_hf.inference.predictor import BATCH_SIZE
from isvqa_hf.metrics import ACCURACY_RULES
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.utils import hardware
from isvqa_hf.utils.flags import flag, require_at_least, require_shares

logger = logging.getLogger(__name__)

LOGGING_STEPS = 100
INT8_REFUSAL = "int8 is for frozen networks, and this backbone learns. Train with --precision auto."
_FEWEST_STEPS = 400
_PATIENCE, _PATIENCE_SHARE = 3, 0.2
_SHARDING_FLAGS = ("fsdp", "deepspeed", "parallelism_config")
_SHARDING_PLUGINS = ("FSDP", "DEEPSPEED", "MEGATRON_LM", "PARALLELISM_CONFIG")


@dataclass
class DataArguments:
    """Data"""

    train_file: list[str] | None = flag(
        None, "A table, a dataset, or the field's JSON: for VQA, its two files."
    )
    validation_file: list[str] | None = flag(
        None, "The data to validate on (default: image sets held out of the training data)."
    )
    validation_fraction: float | None = flag(
        None,
        "The share to hold out; 0 turns validation off (default: 100 questions, but from a "
        "twentieth to a fifth).",
    )
    folds: int | None = flag(
        None,
        "Cross-validate in this many parts, and then train on all of the data; 0 holds one part "
        "out (default: 5 for a table of under 500 questions; see docs/training.md).",
    )
    image_root: str | None = flag(
        None, "The folder where photo paths start (default: the data file's folder)."
    )
    columns: list[str] | None = flag(
        None, "Your table's names for our columns, as in question=Frage."
    )
    encoding: str | None = flag(
        None, "The encoding of the data files, such as cp1252 (default: UTF-8)."
    )
    region_store: str | None = flag(
        None, "The folder for extracted regions (default: the Hugging Face cache)."
    )
    max_answers: int = flag(
        MAX_ANSWERS,
        "How many of the commonest training answers the model chooses among (default: 3000).",
    )
    min_answer_count: int | None = flag(
        None, "Leave out rarer answers (default: 2, but the 200 commonest always stay)."
    )
    answer_vocabulary: str | None = flag(
        None, "A file that lists the answers (default: the commonest training answers)."
    )
    dataset_name: str | None = flag(None, "The data's name, for the model card.")
    dataset_license: str | None = flag(None, "The data's licence, for the model card.")

    def __post_init__(self) -> None:
        require_at_least(self, max_answers=2, min_answer_count=1)
        require_shares(self, "validation_fraction")
        if self.folds is not None and (self.folds < 0 or self.folds == 1):
            raise IsvqaError(f"--folds is {self.folds}. Give 2 or more, or 0 for none.")
        if self.folds and (self.validation_file or self.validation_fraction is not None):
            raise IsvqaError("--folds validates on the training data. Give no other validation.")


@dataclass
class IsvqaTrainingArguments(TrainingArguments):
    """Training"""

    precision: str = flag(
        "auto",
        "The number format to compute in (default: auto, which is bf16 where it is native).",
        choices=hardware.PRECISIONS,
    )
    accuracy_rule: str = flag(
        "auto",
        "How an answer earns credit, in targets and scores (default: auto).",
        choices=ACCURACY_RULES,
    )
    new_weights_lr_factor: float = flag(
        4.0, "How much faster new weights learn than pretrained ones (default: 4)."
    )
    questions_per_set: int = flag(
        None, "How many questions about one set are sampled together (default: the backbone's own)."
    )
    weight_averaging: bool = flag(
        True, "Validate and keep a running average of the weights (default: on)."
    )
    untuned_fallback: bool = flag(
        True, "End with the untuned model if it is clearly better on validation (default: on)."
    )
    patience: int | None = flag(
        None,
        "Stop after this many validations without a better accuracy or loss; 0 never stops early "
        "(default: 3 or a fifth of the epochs, and 0 if the number of epochs or steps is given).",
    )
    lp: bool = flag(False, "Show the LP score for a checklist too (default: off).")
    cpu_threads: int | None = flag(None, "Number of threads per process (default: one per core).")

    num_train_epochs: float = flag(
        None, "Number of passes over the data (default: by backbone and amount of data)."
    )
    per_device_train_batch_size: int = flag(
        32, "Number of questions per training batch (default: 32, or 8 with --free_text)."
    )
    per_device_eval_batch_size: int = flag(
        BATCH_SIZE,
        "Number of questions per evaluation batch (default: %(default)s, or 16 with --free_text).",
    )
    learning_rate: float = flag(None, "The peak learning rate (default: the backbone's own).")
    lr_scheduler_type: SchedulerType | str = flag(
        "constant_with_warmup", "The learning rate schedule (default: constant_with_warmup)."
    )
    lr_half_life: int | None = flag(
        None, "Also halve the learning rate every so many steps (default: never)."
    )
    warmup_steps: float = flag(
        0.1, "Number of warm-up steps, or below 1 their share of all steps (default: 0.1)."
    )
    weight_decay: float = flag(
        0.05, "AdamW's weight decay, which applies to matrices only (default: 0.05)."
    )
    label_smoothing_factor: float = flag(
        0.1, "The share of each target spread over all answers (default: 0.1)."
    )
    eval_strategy: IntervalStrategy | str = flag("epoch", "When to validate (default: epoch).")
    save_strategy: str = flag(
        None, "When to save: no, epoch, steps or best (default: at each validation)."
    )
    save_steps: float = flag(None, "Number of steps between checkpoints (default: --eval_steps).")
    save_total_limit: int | None = flag(
        1,
        "Number of checkpoints to keep, or 0 for all "
        "(default: 1, and none once the run has ended).",
    )
    load_best_model_at_end: bool = flag(
        True, "End with the best checkpoint, not the last (default: on)."
    )
    metric_for_best_model: str = flag(
        "accuracy",
        "Choose the best checkpoint by accuracy, balanced_accuracy, lp_score or loss "
        "(default: accuracy).",
    )
    logging_steps: float = flag(
        LOGGING_STEPS,
        "Number of steps between entries of the log. Any but the default also become rows of the "
        "printed table (default: %(default)s).",
    )
    logging_nan_inf_filter: bool = flag(
        False, "Hide non-finite losses from the log (default: off)."
    )
    dataloader_num_workers: int = flag(
        None, "Number of threads that make batches (default: 4 for a GPU, 0 for a CPU)."
    )
    ddp_find_unused_parameters: bool | None = flag(
        False, "Not needed, since every trained weight has a gradient (default: off)."
    )
    remove_unused_columns: bool = flag(False, "Must stay off: the collator reads other columns.")

    prints_table = True

    def __post_init__(self) -> None:
        self._refuse_sharding()
        self._refuse_what_cannot_work()
        self._settle_checkpoints()
        self._settle_hardware()
        # These save memory on logits. Evaluation keeps one number a question, and needs them all.
        self.batch_eval_metrics, self.eval_do_concat_batches = False, True
        self.hub_strategy = HubStrategy.END  # Any other uploads all that lies in the output folder.
        super().__post_init__()
        if not (self.precision_was_auto or self.bf16 or self.fp16):
            self.mixed_precision = "no"  # The stock method takes that of accelerate's config.
        for tracker in self.report_to or ():
            if tracker not in (installed := get_available_reporting_integrations()):
                raise IsvqaError(
                    f"--report_to {tracker}: no such tracker is installed. "
                    f"Install it, or use: {', '.join([*installed, 'none'])}."
                )
        if self.n_gpu > 1:  # DataParallel would cut sets and questions apart at different places.
            logger.warning("Using one GPU. For several, start with `accelerate launch`.")
            self._n_gpu = 1

    @classmethod
    def of(cls, given: TrainingArguments) -> Self:
        """A copy. transformers' own arguments keep their values, and gain our further settings."""
        if isinstance(given, cls):
            return copy.copy(given)
        values = {
            own.name: getattr(given, own.name) for own in fields(TrainingArguments) if own.init
        }
        for name in ("remove_unused_columns", "logging_nan_inf_filter"):
            del values[name]  # Their stock values would drop the photos and hide a diverging loss.
        args = cls(**{name: value for name, value in values.items() if value is not None})
        args.eval_strategy, args.eval_steps = given.eval_strategy, given.eval_steps
        args.save_total_limit = given.save_total_limit
        return args

    @property
    def order_seed(self) -> int:
        """The seed of the held-out split and of the order of questions."""
        return self.seed if self.data_seed is None else self.data_seed

    @property
    def shows_lp(self) -> bool:
        return self.lp or self.metric_for_best_model.endswith("lp_score")

    @property
    def push_options(self) -> dict[str, Any]:
        return {
            "repo_id": self.hub_model_id or Path(str(self.output_dir)).absolute().name,
            "private": self.hub_private_repo,
            "token": self.hub_token,
            "revision": self.hub_revision,
        }

    @property
    def step_size(self) -> int:
        """Questions behind one update of the weights."""
        return self.train_batch_size * self.gradient_accumulation_steps * self.world_size

    def fit_defaults(self, questions: int, config: IsvqaConfig) -> None:
        """Fill in the settings that follow the amount of data and the size of the model."""
        backbone = BACKBONES[config.backbone]
        epochs = backbone.default_epochs(config, questions) or min(
            max(math.ceil(_FEWEST_STEPS * self.step_size / questions), 8), 40
        )
        self.fill_in(
            backbone.default_learning_rate(config), backbone.questions_per_set(config), epochs
        )

    def fill_in(self, learning_rate: float, questions_per_set: int, epochs: float) -> None:
        """Fill in unset hyperparameters."""
        if self.learning_rate is None:
            self.learning_rate = learning_rate
        if self.questions_per_set is None:
            self.questions_per_set = questions_per_set
        if self.num_train_epochs is None:
            self.num_train_epochs = epochs
            if self.patience is None and self.max_steps < 0 and self.eval_strategy == "epoch":
                self.patience = max(_PATIENCE, round(_PATIENCE_SHARE * epochs))

    def turn_validation_off(self) -> None:
        self.eval_strategy = IntervalStrategy.NO
        self.load_best_model_at_end = self.eval_on_start = False

    def _refuse_sharding(self) -> None:
        """Checkpoints, weight averaging and calibration need the whole model in each process."""
        asked = [f"--{name}" for name in _SHARDING_FLAGS if getattr(self, name)]
        asked += [
            f"{name} in accelerate's config"
            for name in _SHARDING_PLUGINS
            if hardware.is_switched_on(f"ACCELERATE_USE_{name}")
        ]
        if asked:
            raise IsvqaError(
                f"A model cannot be sharded, so leave out {asked[0]}. For several GPUs, use "
                "`accelerate launch --multi_gpu`; to save memory, --lora_rank or a smaller batch."
            )

    def _refuse_what_cannot_work(self) -> None:
        require_at_least(
            self,
            questions_per_set=1,
            cpu_threads=1,
            patience=0,
            lr_half_life=1,
            per_device_train_batch_size=1,
            per_device_eval_batch_size=1,
            gradient_accumulation_steps=1,
            num_train_epochs=0,
            learning_rate=0,
            new_weights_lr_factor=0,
            weight_decay=0,
            seed=0,
        )
        require_shares(self, "label_smoothing_factor")
        if 0 in (self.max_steps, self.num_train_epochs):
            raise IsvqaError("Nothing would be trained. Raise --max_steps or --num_train_epochs.")
        if (self.precision == "fp32" and self.bf16) or (self.precision == "bf16" and self.fp16):
            other = "--bf16" if self.bf16 else "--fp16"
            raise IsvqaError(f"--precision {self.precision} contradicts {other}. Leave one out.")
        if self.lr_half_life and self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"):
            raise IsvqaError(
                "--lr_half_life needs a step-based schedule. Change --lr_scheduler_type."
            )
        if self.remove_unused_columns:
            raise IsvqaError("--remove_unused_columns would drop the photos. Leave it out.")
        if self.push_to_hub:
            check_repo_id(self.push_options["repo_id"])

    def _settle_checkpoints(self) -> None:
        """Saving follows validation, so that the best checkpoint is always one that was saved."""
        if self.eval_steps is not None and self.eval_strategy == "epoch":
            self.eval_strategy = "steps"
        if self.save_strategy is None:
            by_steps = self.eval_strategy == "steps" or self.save_steps is not None
            self.save_strategy = "steps" if by_steps else "epoch"
        if self.save_steps is None:
            self.save_steps = self.eval_steps or self.logging_steps
        if self.save_strategy == "steps" and self.eval_strategy == "epoch":
            self.eval_strategy, self.eval_steps = "steps", self.save_steps
        if "no" in (self.eval_strategy, self.save_strategy):
            self.load_best_model_at_end = False
        if self.greater_is_better is None:
            self.greater_is_better = not self.metric_for_best_model.endswith(("loss", "lp_score"))

    def _settle_hardware(self) -> None:
        device = torch.device("cpu") if self.use_cpu else hardware.best_device()
        self.use_cpu = device.type == "cpu"
        self.dataloader_pin_memory &= device.type == "cuda"
        if self.train_sampling_strategy != "random":  # Its loader would start processes.
            self.dataloader_num_workers = 0
        elif self.dataloader_num_workers is None:
            self.dataloader_num_workers = 0 if self.use_cpu else 4
        if self.accelerator_config is None:
            self.accelerator_config = {"non_blocking": self.dataloader_pin_memory}
        self.precision_was_auto = self.precision == "auto" and not (self.bf16 or self.fp16)
        launched_with = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        if self.bf16 or self.fp16:
            self.precision = "bf16" if self.bf16 else "fp32"
        elif self.precision_was_auto and launched_with != "no":
            self.precision = "bf16" if launched_with == "bf16" else "fp32"
        else:
            self.precision = hardware.choose_precision(self.precision, device)
            self.bf16 = self.precision == "bf16"
