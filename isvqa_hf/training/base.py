"""A run, for any kind of model: from questions to a validated, calibrated model and its folder."""

import copy
import inspect
import logging
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import EvalPrediction, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import EvalLoopOutput, TrainOutput, denumpify_detensorize

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.image_sets import SeenPhotos, is_coco, keys_at_hand, photo_marks
from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.validation import check_data
from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.hub.upload import push_folder
from isvqa_hf.metrics import Scores, score
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.records import Example
from isvqa_hf.training import checkpoints, splitting
from isvqa_hf.training.arguments import IsvqaTrainingArguments
from isvqa_hf.training.loop import WRITE_ERROR, TrainingLoop
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.output import describe_run
from isvqa_hf.training.parsing import parse_settings
from isvqa_hf.training.sources import GivenModel, ModelSource
from isvqa_hf.training.validation import ValidationResult, Validator
from isvqa_hf.utils import hardware
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import write_json, writing
from isvqa_hf.utils.logs import only_from
from isvqa_hf.vision.keys import key_finder

logger = logging.getLogger(__name__)

_STOCK_OPTIONS = inspect.signature(Trainer.__init__).parameters.keys()
_OWN_METRICS = ("accuracy", "lp_score", "loss")


class BaseTrainer(TrainingLoop):
    """What `IsvqaTrainer` and `ChatTrainer` share. `train` is `fit` and then `finish`."""

    source_class: ClassVar[type[ModelSource]]
    default_args: ClassVar[dict[str, Any]] = {}

    predictor: Any = None
    """After `train`, the model that is kept and saved: the tuned one, or a better untuned one."""

    summary: Summary | None = None
    """After `train`, the validation scores, if there was validation."""

    def __init__(
        self,
        model: Any = None,
        args: TrainingArguments | None = None,
        data_collator: Any = None,
        train_dataset: Data | None = None,
        eval_dataset: Any = None,
        processing_class: Any = None,
        **options: Any,
    ) -> None:
        args = IsvqaTrainingArguments.of(args or IsvqaTrainingArguments(**self.default_args))
        metric = args.metric_for_best_model.removeprefix("eval_")
        if not (metric.endswith(_OWN_METRICS) or options.get("compute_metrics")):
            raise IsvqaError(
                "--metric_for_best_model must be accuracy, balanced_accuracy, lp_score or loss."
            )
        hardware.set_cpu_threads(args.cpu_threads)
        settings = {name: options.pop(name) for name in options.keys() - _STOCK_OPTIONS}
        self.source = source = self._source_of(model, processing_class, settings)
        self._options = options | {"data_collator": data_collator}
        self._given_args = copy.copy(args)  # A fold fills in its own defaults.
        self.folds: list[splitting.Fold] = []

        several = eval_dataset if isinstance(eval_dataset, dict) else None
        parts = train_dataset, None if several else eval_dataset
        if several:
            source.data.validation_fraction = 0.0
        if isinstance(source, GivenModel) and any(map(is_prepared, parts)):
            training, validation = self._take_as_given(*parts)
        else:
            training, validation = self._read_and_split(*parts, args)
            train_dataset, eval_dataset = None, several
        splits = training, validation
        self.run = describe_run(source.data, source.args, args, splits, self.photo_keys)
        if source.checkpoint:
            checkpoints.require_same_run(source.checkpoint, self.run)
        self._set_up(args, training, validation, train_dataset, eval_dataset)
        if source.checkpoint:
            checkpoints.require_same_run(source.checkpoint, self.run)  # Now with its features.

    def processor_for(self, model: Any, given: Any) -> Any:
        """The processor of a model that the caller made. It refuses a model of another kind."""
        raise NotImplementedError

    def prepare_run(self, args: IsvqaTrainingArguments) -> None:
        """With the model built: fill in its hyperparameters, and open what `encode` needs."""
        raise NotImplementedError

    def encode(self, examples: Sequence[Example]) -> Dataset:
        """The rows that the collator reads. Photos that the store lacks are extracted."""
        raise NotImplementedError

    def new_predictor(self) -> Any:
        """For the model as it is now, and with `self.checklist`."""
        raise NotImplementedError

    def save_weights(self, model: Any, processor: Any, folder: Path) -> None:
        raise NotImplementedError

    def forward_pass(
        self, dataloader: DataLoader[Any], answers: list[str], wanted: bool, prefix: str
    ) -> EvalLoopOutput:
        """The loss and, if they are `wanted`, predictions and labels in the data's order."""
        raise NotImplementedError

    def order_weights(self) -> list[torch.Tensor]:
        """The weights which, set to zero, leave a model that ignores the order of the photos."""
        return []

    def _source_of(self, model: Any, processor: Any, settings: dict[str, Any]) -> ModelSource:
        if isinstance(model, ModelSource):
            return model
        if model is None or isinstance(model, str | os.PathLike):
            if processor is not None:
                raise IsvqaError("A new model makes its own processor. Leave out processing_class.")
            data, chosen = parse_settings({"model_name_or_path": model} | settings)
            return self.source_class(chosen, data)
        data, chosen = parse_settings(settings)
        if idle := settings.keys() - {own.name for own in fields(data)}:
            raise IsvqaError(f"{min(idle)} is for a new model. Give it to create_model.")
        return GivenModel(model, self.processor_for(model, processor), ModelArguments(), data)

    def _read_and_split(
        self, train_data: Any, eval_data: Any, args: IsvqaTrainingArguments
    ) -> tuple[list[Example], list[Example]]:
        source, data = self.source, self.source.data
        given = {
            "train": data.train_file if train_data is None else train_data,
            "validation": data.validation_file if eval_data is None else eval_data,
        }
        if given["train"] is None and not isinstance(source, GivenModel):
            raise IsvqaError("Say what to train on: add --train_file, or in Python train_dataset.")
        if data.folds and eval_data is not None:
            raise IsvqaError("folds validates on the training data. Leave it or eval_dataset out.")
        reading = ReadOptions(data.image_root, data.encoding, data.columns)
        checked = check_data(given, reading, key_finder(data.region_store, source.reads_photos))
        checked.problems.stop_on_errors()
        keys = self.photo_keys = checked.keys
        if source.seen_coco and any(map(is_coco, keys)):
            logger.warning("%s So its scores on COCO's photos are inflated.", source.seen_coco)

        examples, held = checked.splits.get("train", []), checked.splits.get("validation")
        source, examples = source.for_table(examples)
        self.source = source
        training, held, self.folds = splitting.choose_validation(examples, held, keys, source, args)
        return training, held

    def _take_as_given(self, *parts: Any) -> list[list[Example]]:
        """Datasets of which the caller prepared at least one. Nothing is held out."""
        splits = [[] if part is None else [*self._examples(part)] for part in parts]
        self.photo_keys = {}
        for part, examples in zip(parts, splits, strict=True):
            if is_prepared(part):
                for example, keys in zip(examples, part["photo_keys"][:], strict=True):
                    self.photo_keys |= {
                        p: k for p, k in zip(example.images, keys, strict=True) if p
                    }
            else:
                self.photo_keys |= keys_at_hand(examples)
        return splits

    def _set_up(
        self,
        args: IsvqaTrainingArguments,
        training: list[Example],
        validation: list[Example],
        train_dataset: Any = None,
        eval_dataset: Any = None,
    ) -> None:
        """Build a model for these questions, and become its trainer."""
        self.args, self.training, self.validation = args, training, validation
        self.applied_to: dict[str, float] = {}  # For each loss input, the questions that it fits.
        set_seed(args.seed)
        self.model, self.processing_class = self.source.build(training, args)
        earlier = self.source.checklist_before
        self.checklist = Checklist.of(training, earlier) if training else earlier
        self.data_collator = self._options["data_collator"]
        self.prepare_run(args)
        if isinstance(eval_dataset, dict):
            eval_dataset = {name: self.prepare(part) for name, part in eval_dataset.items()}
        elif validation:
            eval_dataset = self.prepare(eval_dataset or validation)
        datasets = {
            "train_dataset": self.prepare(train_dataset or training) if training else None,
            "eval_dataset": eval_dataset,
        }
        options = self._options | datasets | {"data_collator": self.data_collator}
        super().__init__(self.model, args, processing_class=self.processing_class, **options)

    def prepare(self, data: Data) -> Dataset:
        return data if is_prepared(data) else self.encode(self._examples(data))

    def _examples(self, data: Data) -> Sequence[Example]:
        return examples_of(data, self.source.data.image_root)

    @property
    def validator(self) -> Validator:
        return Validator(self.photo_keys, self.source.data.region_store, self.args)

    def train(self, resume_from_checkpoint: Any = None, **options: Any) -> TrainOutput:  # type: ignore[override]
        """Train, validate and calibrate. `True` resumes from the newest whole checkpoint."""
        if not self.training:
            raise IsvqaError("There is nothing to train on. Give the trainer a train_dataset.")
        self.predictor = self.summary = None
        self.processing_class.calibration = None  # It was fitted to the weights as they were.
        output, result = self.fit(resume_from_checkpoint, **options)
        self.finish(result)
        return output

    def fit(
        self, checkpoint: Any = None, **options: Any
    ) -> tuple[TrainOutput, ValidationResult | None]:
        """Set the model's weights, and give what cross-validation found, if there was any.

        Override it to fit in another way. Without a result, `self.validation` is answered next.
        """
        result = self.cross_validate() if self.folds else None
        return self.take_steps(checkpoint, **options), result

    def cross_validate(self) -> ValidationResult:
        """The first part finds the number of epochs, which it leaves in the run's arguments.

        Each part is also answered by a model with half of the labels, to show what they are worth.
        """
        folds, results, from_half, history = self.folds, [], [], []
        logger.info("The table is small, so it is cross-validated in %d parts.", len(folds))
        others = [splitting.other_folds(folds, fold) for fold in folds]
        halves = [splitting.half_of(groups, self.args.order_seed) for groups in others]
        for number in tqdm(range(len(folds)), desc="Cross-validating", unit="part", leave=False):
            held, is_first = splitting.questions_in(folds[number]), number == 0
            with self.trained_on(splitting.questions_in(others[number]), held * is_first) as fold:
                results.append(fold.validate(held))
                if is_first:
                    history = fold.state.log_history
                    for args in (self.args, self._given_args):
                        args.num_train_epochs = fold.state.epoch
            if all(map(splitting.can_teach, halves)):
                with self.trained_on(splitting.questions_in(halves[number])) as fold:
                    from_half += self.validator.answers(fold.new_predictor(), held).plain
        self.args.prints_table = False
        set_seed(self.args.seed)  # So the finished model is that of a run without validation.
        result = ValidationResult.joined(results)
        result.halved = (result.tuned.plain, from_half) if from_half else None
        result.history = history
        return result

    @contextmanager
    def trained_on(
        self,
        training: list[Example],
        validation: Sequence[Example] = (),
        source: ModelSource | None = None,
    ) -> Iterator[Self]:
        """The trainer of another new model, after its steps. It saves and reports nothing."""
        fold, args = copy.copy(self), copy.copy(self._given_args)
        fold.source = source or self.source
        fold._options = self._options | {"callbacks": None}
        args.save_strategy, args.load_best_model_at_end, args.report_to = "no", False, []
        args.resume_from_checkpoint, args.push_to_hub = None, False
        args.prints_table = bool(validation)
        with tempfile.TemporaryDirectory() as args.output_dir, only_from(logging.ERROR):
            fold._set_up(args, training, list(validation))
            fold.take_steps()
            yield fold
        vars(fold).clear()  # Its model would stay in memory while the next one is built.

    def validate(self, examples: list[Example]) -> ValidationResult:
        return self.validator.validate(self.new_predictor(), examples, self.order_weights())

    def finish(self, result: ValidationResult | None) -> None:
        """Choose between the tuned and the untuned model, and calibrate and score the choice."""
        self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        kept = self.new_predictor()
        self._history = result.history if result else self.state.log_history
        if result is None and self.validation and all(e.answers for e in self.validation):
            result = self.validate(self.validation)
        if result:
            untuned = self.source.untuned(kept) if self.args.untuned_fallback else None
            kept, self.summary = self.validator.judge(result, kept, untuned, self.order_weights())
        self.predictor = kept

    def score(self, dataset: Data) -> Scores:
        """The accuracy and the LP score of the model that `save_model` would save."""
        examples = self._examples(dataset)
        answers = self.validator.answers(self.predictor or self.new_predictor(), examples).plain
        return self._scores(answers, examples)

    def _scores(self, answers: list[str], examples: Sequence[Example]) -> Scores:
        asked = self.checklist.applied_to(examples) if self.checklist else examples
        return score(answers, asked, self.processing_class.priors, self.args.accuracy_rule)

    def _metrics_of(self, scores: Scores) -> dict[str, Any]:
        metrics = {"accuracy": scores.accuracy, "lp_score": scores.lp_score}
        if scores.is_checklist or self.args.metric_for_best_model.endswith("balanced_accuracy"):
            metrics["balanced_accuracy"] = scores.balanced_accuracy
        return {name: math.nan if value is None else value for name, value in metrics.items()}

    def get_test_dataloader(self, test_dataset: Data) -> DataLoader[Any]:
        return super().get_test_dataloader(self.prepare(test_dataset))

    def evaluation_loop(
        self,
        dataloader: DataLoader[Any],
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> EvalLoopOutput:
        dataset, prefix = dataloader.dataset, metric_key_prefix
        examples = self.validation if dataset is self.eval_dataset else examples_of(dataset)
        answers = self._answers_of_all_processes(examples)
        # The stock loop would call it with the rows in the order of their sets.
        compute_metrics, self.compute_metrics = self.compute_metrics, None
        try:
            output: Any = self.forward_pass(dataloader, answers, not prediction_loss_only, prefix)
        finally:
            self.compute_metrics = compute_metrics
        metrics: dict[str, Any] = {}
        if all(example.answers for example in examples):
            metrics = self._metrics_of(self._scores(answers, examples))
            if compute_metrics:
                metrics |= compute_metrics(EvalPrediction(output.predictions, output.label_ids))
        named = {f"{prefix}_{name.removeprefix(prefix + '_')}": v for name, v in metrics.items()}
        return output._replace(metrics=(output.metrics or {}) | denumpify_detensorize(named))

    def _answers_of_all_processes(self, examples: Sequence[Example]) -> list[str]:
        args = self.args
        start, end = (len(examples) * (args.process_index + n) // args.world_size for n in (0, 1))
        if start == end:
            return gather_object([])
        # A predictor's loader draws a seed, which would change the dropout of later steps.
        with torch.random.fork_rng(devices=[]), only_from(logging.ERROR):
            own = self.validator.answers(self.new_predictor(), examples[start:end])
        return gather_object(own.plain)

    def write_model(self, folder: Path) -> None:
        kept = self.predictor
        parts = (kept.model, kept.processor) if kept else (self.model, self.processing_class)
        with writing(folder, WRITE_ERROR):
            self.save_weights(*parts, folder)
        if kept is None:
            return
        history = [
            {name: value for name, value in entry.items() if value == value}  # NaN is not JSON.
            for entry in self._history
            if "eval_accuracy" in entry
        ]
        validation = self.summary and self.summary.as_dict()
        results = {"validation": validation, "history": history, "applied_to": self.applied_to}
        write_json(folder / layout.RESULTS_FILE, results)
        marks = (photo_marks(part, self.photo_keys) for part in (self.training, self.validation))
        SeenPhotos(*marks).after(self.source.seen_before).write(folder)
        kept.checklist.write(folder)
        card = folder / layout.CARD_FILE
        if not card.exists() or b"\n- image-sets" in card.read_bytes():  # Else it is the user's.
            self._write_card(folder, self.summary)

    def _write_card(self, folder: Path, summary: Summary | None) -> None:
        data, model = self.source.data, (self.predictor or self).model
        methods = getattr(getattr(model, "config", None), "methods", [])
        credit = DataCredit(data.dataset_name, data.dataset_license)
        prompting = getattr(self.processing_class, "prompting", None)
        write_model_card(folder, methods, summary, credit, prompting)

    def create_model_card(  # type: ignore[override]
        self, dataset_name: str | None = None, dataset_license: str | None = None
    ) -> None:
        """Write the card in `args.output_dir` again, with the data's name and licence."""
        data, summary = self.source.data, self.summary
        data.dataset_name = dataset_name or data.dataset_name
        data.dataset_license = dataset_license or data.dataset_license
        if summary is None and self.validation:
            summary = Summary(self.score(self.validation))
        if self.is_world_process_zero():
            self._write_card(self.output_dir, summary)

    def push_to_hub(  # type: ignore[override]
        self, commit_message: str | None = None, **options: Any
    ) -> str | None:
        """Upload the model alone, never the output folder. Only `private=False` is public."""
        if not self.is_world_process_zero():
            return None
        options = self.args.push_options | options | {"commit_message": commit_message}
        self.last_checkpoint = None  # As in `save_model`.
        with tempfile.TemporaryDirectory() as stage:
            self.write_model(Path(stage))
            self._write_card(Path(stage), self.summary)
            return push_folder(Path(stage), retry="call push_to_hub again.", **options)


def is_prepared(data: Any) -> bool:
    return isinstance(data, Dataset) and "photo_keys" in data.column_names
