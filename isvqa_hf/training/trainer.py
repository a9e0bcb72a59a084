"""`Trainer`, for batches of sets and questions and with scores at every evaluation."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Dataset
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers.trainer_utils import EvalLoopOutput

from isvqa_hf.data.dataset import examples_of
from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.inference.frozen_states import frozen_states
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.metrics import Scores
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.modeling.combinations import losses_of
from isvqa_hf.modeling.loading.adapted_model import read_tensors, under_current_names
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.processing.batching import SetCollator, rows_by_set, set_order
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.training import checkpoints
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.batches import LossCollator, training_data
from isvqa_hf.training.checkpoints import save_checkpoint_model
from isvqa_hf.training.set_trainer import SetTrainer
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json
from isvqa_hf.utils.pretrained import load_config


class IsvqaTrainer(SetTrainer):
    """Takes datasets from `IsvqaProcessor.prepare` and the collator from `.collator`.

    Predictions are answer ids, not logits. `predict` gives them in the data's order.
    """

    args: IsvqaTrainingArguments
    model: IsvqaForQuestionAnswering
    processing_class: IsvqaProcessor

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
        super().__init__(
            model, args, train_dataset=train_dataset, processing_class=processing_class, **kwargs
        )
        self.model.config.label_smoothing = self.args.label_smoothing_factor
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
            return self.scores_of(self._answers(self.predict(dataset).predictions), dataset)
        processor, examples = self.processing_class, examples_of(dataset)
        predictor = IsvqaPredictor(self.model, processor, self.args.device, self.args.precision)
        answers = [
            found["answer"] for found in predictor.predict(examples, self._sets.store.folder)
        ]
        return self.scores_of(answers, dataset)

    def _answers(self, answer_ids: Any) -> list[str]:
        return [self.processing_class.answers[index] for index in answer_ids]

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
        files = (path for path in layout.weight_files(checkpoint) if path.parent == checkpoint)
        tensors = read_tensors(self.model, files)
        self._issue_warnings_after_load(self.model.load_state_dict(tensors, strict=False))

    def current_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return under_current_names(self.model, tensors)

    def write(self, folder: Path, is_checkpoint: bool) -> None:
        if is_checkpoint:
            save_checkpoint_model(self.model, self.processing_class, folder, self._last_checkpoint)
        else:
            self.model.save_pretrained(folder)
            self.processing_class.save_pretrained(folder)

    def _get_eval_sampler(self, eval_dataset: Dataset) -> Any:
        return set_order(eval_dataset)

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
        scores = self.metrics_of(self._answers(answer_ids), dataset, metric_key_prefix)
        metrics = dict(output.metrics or {}) | scores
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
