"""Training one of our own backbones, whose head chooses among the training answers."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.inference.untuned import load_untuned
from isvqa_hf.modeling.combinations import require_text_scoring
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.trainer import IsvqaTrainer
from isvqa_hf.utils.pretrained import load_config
from isvqa_hf.vision.store import RegionStore

logger = logging.getLogger(__name__)


class ClassifierJob:
    def __init__(
        self, args: ModelArguments, data: DataArguments, checkpoint: str | Path | None
    ) -> None:
        if idle := sorted(args.prompting.keys() - {"image_size"}):
            raise IsvqaError(f"--{idle[0]} is for --free_text. Add that, or leave it out.")
        resumed = load_config(str(checkpoint)) if checkpoint else None
        assembly = Assembly(args, data, resumed if isinstance(resumed, IsvqaConfig) else None)
        self.assembly, self.reads_photos = assembly, assembly.backbone.reads_images
        self.seen_coco = assembly.backbone.seen_coco if assembly.from_family_weights else None
        self.folds_by_default = not (assembly.earlier or assembly.is_pretraining)
        self.seen_before = assembly.seen_earlier
        if assembly.earlier and self.seen_before is None:
            logger.warning(
                "%s does not list the photos that it was trained on. Validate on others.",
                assembly.weights,
            )

    def new_trainer(
        self, training: list[Example], validation: list[Example], args: IsvqaTrainingArguments
    ) -> tuple[IsvqaTrainer, str]:
        assembly = self.assembly
        _require_work_for_methods(assembly.plan, training)
        if choosing := next((e for e in (*training, *validation) if e.options), None):
            require_text_scoring(assembly.plan, choosing.source)
        model, processor = assembly.build(training)

        # Every process comes here at once, and the store shares the photos out between them.
        processor.extractor.to(args.device)
        store = RegionStore.for_extractor(processor.extractor, assembly.data.region_store)
        train_dataset = processor.prepare(training, store, args.accuracy_rule)
        eval_dataset = (
            processor.prepare(validation, store, args.accuracy_rule) if validation else None
        )
        processor.extractor.to(torch.device("cpu"))  # Training has better use for a GPU's memory.
        logger.info(
            "Training %s on %s questions with %s answers; validating on %s.",
            assembly.backbone.name,
            f"{len(training):,}",
            f"{len(processor.answers) - model.config.writes_answers:,}",
            f"{len(validation):,}",
        )
        trainer = IsvqaTrainer(
            model=model,
            args=args,
            train_dataset=train_dataset,
            eval_dataset=eval_dataset,
            data_collator=processor.collator(store),
            processing_class=processor,
        )
        return trainer, store.fingerprint(
            key for keys in train_dataset["photo_keys"][:] for key in keys
        )

    def tuned(self, trainer: Any) -> IsvqaPredictor:
        model = trainer.accelerator.unwrap_model(trainer.model, keep_fp32_wrapper=False)
        model.merge_lora()
        args = trainer.args
        return IsvqaPredictor(model, trainer.processing_class, args.device, args.precision)

    def untuned(self, tuned: IsvqaPredictor) -> IsvqaPredictor | None:
        assembly, own = self.assembly, tuned.processor
        if not (assembly.from_family_weights and assembly.backbone.answers_untuned):
            return None
        model, processor = load_untuned(str(assembly.weights), own.extractor)
        processor.priors, processor.region_budget = own.priors, own.region_budget
        return IsvqaPredictor(model, processor, tuned.device, tuned.precision)

    def order_weights(self, tuned: IsvqaPredictor) -> list[Tensor]:
        return tuned.model.backbone.order_weights(tuned.model.head)

    def methods(self, tuned: IsvqaPredictor) -> list[str]:
        return tuned.model.config.methods


def _require_work_for_methods(plan: IsvqaConfig, examples: list[Example]) -> None:
    if plan.count_across_views and all(e.image_count == 1 for e in examples):
        raise IsvqaError(
            "--count_across_views would sit idle: every set has one image. "
            "Use --count_aware, or the counter backbone, without it."
        )
