"""The trainer of our own backbones."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import Trainer
from transformers.trainer_utils import EvalLoopOutput, TrainOutput

from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.modeling.combinations import losses_of, require_text_scoring
from isvqa_hf.modeling.loading.adapted_model import read_tensors, under_current_names
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.processing.batching import SetCollator, rows_by_set, set_order
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import Example
from isvqa_hf.training import checkpoints, splitting
from isvqa_hf.training.arguments import INT8_REFUSAL, IsvqaTrainingArguments
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.base import BaseTrainer
from isvqa_hf.training.batches import LossCollator, training_data
from isvqa_hf.training.blending import BlendFit
from isvqa_hf.training.validation import ValidationResult
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json
from isvqa_hf.utils.logs import only_from
from isvqa_hf.utils.pretrained import load_config

logger = logging.getLogger(__name__)

_NO_LABEL = -100  # As transformers marks a label that does not count.


class IsvqaTrainer(BaseTrainer):
    """transformers' `Trainer`, from a dataset of photos, questions and answers to a model folder.

    Args:
        model: A name or folder to start from, an `IsvqaForQuestionAnswering`, or None for the
            default model.
        args: `TrainingArguments`, or `IsvqaTrainingArguments`, whose defaults suit the model.
        train_dataset, eval_dataset: With the columns `images`, `question` and `answer`. Without
            `eval_dataset`, a new model is validated on training questions that it did not learn.
        processing_class: The processor of a model object that was not loaded from a folder.
        **options: The other arguments of `Trainer`, and the flags of `isvqa train` for the model
            and the data, such as `backbone`, `losses` or `region_store`.
    """

    source_class = Assembly

    model: IsvqaForQuestionAnswering
    processing_class: IsvqaProcessor  # type: ignore[assignment]

    def processor_for(self, model: Any, given: Any) -> IsvqaProcessor:
        if not isinstance(model, IsvqaForQuestionAnswering):
            raise IsvqaError(
                f"IsvqaTrainer cannot train a {type(model).__name__}. Give the name or folder of "
                "its weights, or a model from create_model. For a chat model, use ChatTrainer."
            )
        if given is not None:
            return given
        if (folder := model.own_folder()) is None:
            raise IsvqaError("This model needs its processor. Pass it as processing_class.")
        return IsvqaProcessor.from_pretrained(folder)

    def prepare_run(self, args: IsvqaTrainingArguments) -> None:
        model, source = self.model, self.source
        if self.training:
            losses_of(model.config, for_training=True)
            model.restore_lora()
            is_frozen = model.backbone.is_frozen or model.backbone.learns_checklist
            if args.precision == "int8" and (model.config.lora_rank or not is_frozen):
                raise IsvqaError(INT8_REFUSAL)
        if choosing := next((example for example in self.validation if example.options), None):
            require_text_scoring(model.config, choosing.source)
        args.fit_defaults(len(self.training) or 1, model.config)
        model.config.label_smoothing = args.label_smoothing_factor

        if isinstance(given := self.data_collator, SetCollator):
            source.data.region_store = str(given.stores.folder) if given.stores.folder else None
        self.open_stores()

    def open_stores(self) -> None:
        """For the processor's extractors as they are now."""
        args, processor, given = self.args, self.processing_class, self._options["data_collator"]
        self.stores = processor.stores(self.source.data.region_store)
        if given is None or type(given) is SetCollator:
            self.data_collator = processor.collator(self.stores, self.model, args.precision)
        if args.dataloader_num_workers and isinstance(self.data_collator, SetCollator):
            readers = ThreadPoolExecutor(args.dataloader_num_workers)
            self.data_collator = replace(self.data_collator, map_sets=readers.map)

    def encode(self, examples: Sequence[Example]) -> Dataset:
        # Every process comes here at once, and the store shares the photos out between them.
        self.processing_class.extractors.to(self.args.device, self.args.precision)
        return self.processing_class.prepare(examples, self.stores, self.args.accuracy_rule)

    def _set_up(self, *args: Any, **kwargs: Any) -> None:
        super()._set_up(*args, **kwargs)
        self.training_data: TrainingData | None = None
        self._sets = self.data_collator if isinstance(self.data_collator, SetCollator) else None
        if (dataset := self.train_dataset) is None:
            return
        if self.model.backbone.learns_checklist and not self.folds:
            groups = splitting.grouped(self.training, self.photo_keys)
            self.folds = splitting.dealt(groups, self.args.order_seed, by_answer=True)
        keys = (key for keys in dataset["photo_keys"][:] for key in keys)
        self.run = (self.run or {}) | {"features": self.stores.fingerprint(keys)}
        logger.info(
            "Training %s on %s questions with %s answers; validating on %s.",
            self.model.config.backbone,
            f"{len(self.training):,}",
            f"{len(self.processing_class.answers) - self.model.config.writes_answers:,}",
            f"{len(self.folds)} folds" if self.folds else f"{len(self.validation):,}",
        )
        self._require_other_sets(dataset)
        self._add_loss_inputs(dataset)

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
        self.training_data = training_data(
            self.model, self.processing_class, self.training, dataset, self._sets
        )
        if fields := self.model.batch_fields:
            collator = LossCollator(self._sets, dataset, self.training_data, fields)
            self.data_collator, self.train_dataset = collator, collator.dataset
            shares = {name: made.share for name, made in collator.inputs.items()}
            self.applied_to = {name: share for name, share in shares.items() if share is not None}

    def fit(
        self, checkpoint: Any = None, **options: Any
    ) -> tuple[TrainOutput, ValidationResult | None]:
        if self.model.backbone.learns_checklist:
            return BlendFit(self).run(checkpoint, **options)
        return super().fit(checkpoint, **options)

    def start_model(self) -> None:
        """Once, for new or published weights. A resumed checkpoint replaces the result."""
        if (model := self.model).needs_start and self.training_data is not None:
            model.backbone.start(model.eval(), self.training_data)
            model.needs_start = False

    def take_steps(self, checkpoint: Any = None, **options: Any) -> TrainOutput:
        self.model.restore_lora()
        self.processing_class.extractors.to(torch.device("cpu"))  # The steps need a GPU's memory.
        self.start_model()
        if self._sets:
            tables = (self.train_dataset, self.eval_dataset)
            self._sets.read_ahead(*(table for table in tables if isinstance(table, Dataset)))
        return super().take_steps(checkpoint, **options)

    def finish(self, result: ValidationResult | None) -> None:
        if self.model.config.lora_layers:
            self.model.merge_lora()
            self.optimizer = self.lr_scheduler = None  # Training on would have new adapters.
        super().finish(result)

    def new_predictor(self) -> IsvqaPredictor:
        args = self.args
        with only_from(logging.WARNING):  # It would say again how it computes.
            found = IsvqaPredictor(self.model, self.processing_class, args.device, args.precision)
        found.checklist = self.checklist
        return found

    def order_weights(self) -> list[Tensor]:
        return self.model.backbone.order_weights(self.model.head)

    def forward_pass(
        self, dataloader: DataLoader[Any], answers: list[str], wanted: bool, prefix: str
    ) -> EvalLoopOutput:
        if self.is_in_train:
            self.processing_class.extractors.to(torch.device("cpu"))  # The predictor moved it.
        # Logits for all of VQA's validation questions would take gigabytes.
        output: Any = Trainer.evaluation_loop(
            self, dataloader, "Evaluation", not wanted, None, prefix
        )
        if not wanted:
            return output
        rows = np.argsort(set_order(dataloader.dataset))
        return output._replace(
            predictions=output.predictions[rows], label_ids=output.label_ids[rows]
        )

    def prediction_step(
        self, model: nn.Module, inputs: dict[str, Any], *args: Any, **kwargs: Any
    ) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """A question's label is the id of the answer that earns the most credit."""
        loss, logits, credits = super().prediction_step(model, inputs, *args, **kwargs)
        if credits is None:
            return loss, logits, None
        return loss, logits, credits.argmax(-1).where(credits.amax(-1) > 0, _NO_LABEL)

    def pretrained_names(self) -> set[str]:
        report = self.model.loading_report
        return set(report.loaded) if report and report.learnt_beyond_words else set()

    def require_same_model(self, checkpoint: Path) -> None:
        then, now = (
            config.settings | {"base_model": None, "lora_layers": None, "data": config.answers}
            for config in (load_config(str(checkpoint)), self.model.config)
        )
        saved = read_json(checkpoint / layout.CONFIG_FILE)
        # An earlier format version lacks some settings that the published weights fill in.
        then = {name: value for name, value in then.items() if value is not None or name in saved}
        checkpoints.require_same(checkpoint, then, now)

    def restore(self, checkpoint: Path) -> None:
        files = [path for path in layout.weight_files(checkpoint) if path.parent == checkpoint]
        if self.last_checkpoint:  # Then the model has this run's frozen weights.
            files = [path for path in files if path.name != layout.FROZEN_FILE]
        own = self.model.state_dict()
        # Writing into frozen weights would end their sharing with other models of the run.
        changed = {
            name: tensor
            for name, tensor in read_tensors(self.model, files).items()
            if name in own and not torch.equal(own[name].cpu(), tensor)
        }
        self.model.load_state_dict(changed, strict=False)

    def current_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return under_current_names(self.model, tensors)

    def write_checkpoint(self, folder: Path) -> None:
        model, processor = self.model, self.processing_class
        checkpoints.save_model(model, processor, folder, self.last_checkpoint, split=True)

    def save_weights(self, model: Any, processor: Any, folder: Path) -> None:
        # A few frozen words are not worth a second file, but a frozen backbone is most of a folder.
        is_frozen = model.backbone.is_frozen
        checkpoints.save_model(model, processor, folder, self.last_checkpoint, split=is_frozen)
