"""The main job: data files in, a model folder and its validation scores out."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from transformers import set_seed

from isvqa_hf.data.image_sets import keys_at_hand
from isvqa_hf.data.reading import Reading
from isvqa_hf.data.seen_photos import SeenPhotos, is_coco, photo_marks
from isvqa_hf.data.validation import check_data
from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.metrics.calibration import FEWEST_QUESTIONS
from isvqa_hf.metrics.summary import Summary
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.processing.examples import examples_of
from isvqa_hf.records import Example
from isvqa_hf.training import teacher
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.checkpoints import newest_whole, prune, require_same_run
from isvqa_hf.training.finishing import Validation, finish
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.output import check_output_dir, describe_run, unfinished
from isvqa_hf.training.trainer import IsvqaTrainer
from isvqa_hf.training.validation_split import split_for_validation
from isvqa_hf.utils import hardware
from isvqa_hf.utils.pretrained import load_config
from isvqa_hf.vision.keys import key_finder
from isvqa_hf.vision.store import RegionStore

logger = logging.getLogger(__name__)

_USUAL_FRACTION, _LARGEST_FRACTION = 0.05, 0.2


def run_training(
    data: DataArguments, model_args: ModelArguments, args: IsvqaTrainingArguments
) -> Summary | None:
    """Train and write the model folder. Returns the validation scores, if there is validation."""
    output = Path(str(args.output_dir))
    check_output_dir(output, args.resume_from_checkpoint)
    hardware.set_cpu_threads(args.cpu_threads)
    checkpoint = args.resume_from_checkpoint or newest_whole(output)
    resumed = load_config(str(checkpoint)) if checkpoint else None
    assembly = Assembly(model_args, data, resumed if isinstance(resumed, IsvqaConfig) else None)
    seen_before = assembly.seen_earlier
    if model_args.teacher and (by_teacher := teacher.seen_by(model_args.teacher)):
        seen_before = by_teacher.after(seen_before)
    training, validation, photo_keys = _read_splits(data, args.order_seed, assembly, seen_before)
    _require_work_for_methods(assembly.plan, training)
    run = describe_run(data, model_args, args, (training, validation), photo_keys)
    if checkpoint:
        require_same_run(Path(checkpoint), run)

    set_seed(args.seed)
    trainer, features = _new_trainer(assembly, training, validation, args)
    trainer.run = run | {"features": features}
    if checkpoint:
        require_same_run(Path(checkpoint), trainer.run)

    summary = None
    with unfinished(output, args):
        with redirect_stdout(sys.stderr):  # The Trainer prints its log, and that is progress.
            trainer.train(checkpoint)
        if args.should_save:
            can_answer = assembly.from_family_weights and assembly.backbone.answers_untuned
            held_out = Validation(validation, photo_keys, data.region_store, args)
            summary = finish(
                trainer,
                held_out,
                assembly.weights if can_answer and args.untuned_fallback else None,
            )
            trained_on = examples_of(trainer.train_dataset)
            keys = (keys_at_hand(trained_on) if model_args.unlabelled_photos else {}) | photo_keys
            seen = SeenPhotos(photo_marks(trained_on, keys), photo_marks(validation, keys))
            seen.after(seen_before).write(output)
            credit = DataCredit(data.dataset_name, data.dataset_license)
            write_model_card(output, trainer.model.config.methods, summary, credit)
    # Until now the last checkpoint was needed, to resume from. A rejected model has no other home.
    if args.should_save and not (summary and summary.rejected_accuracy is not None):
        prune(output, args.save_total_limit, trainer.state.best_model_checkpoint)
    trainer.accelerator.wait_for_everyone()
    return summary


def _new_trainer(
    assembly: Assembly,
    training: list[Example],
    validation: list[Example],
    args: IsvqaTrainingArguments,
) -> tuple[IsvqaTrainer, str]:
    """The trainer, and a fingerprint of the features that it will be given."""
    model, processor = assembly.build(training)
    labels = None
    if assembly.args.teacher:
        borrowed = teacher.borrowed_questions(training, validation, assembly.args, args.order_seed)
        answers = teacher.teacher_answers(assembly.args.teacher, training + borrowed, args)
        training, labels = teacher.taught(
            training + borrowed, answers, processor, args.accuracy_rule
        )
        model.config.model_labelled_questions = len(borrowed)

    # Every process comes here at once, and the store shares the photos out between them.
    processor.extractor.to(args.device)
    store = RegionStore.for_extractor(processor.extractor, assembly.data.region_store)
    train_dataset = processor.prepare(training, store, args.accuracy_rule, labels)
    eval_dataset = processor.prepare(validation, store, args.accuracy_rule) if validation else None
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


def _require_work_for_methods(plan: IsvqaConfig, examples: list[Example]) -> None:
    if plan.count_across_views and all(e.image_count == 1 for e in examples):
        raise IsvqaError(
            "--count_across_views would sit idle: every set has one image. "
            "Use --count_aware, or the counter backbone, without it."
        )


def _read_splits(
    data: DataArguments, seed: int, assembly: Assembly, seen_before: SeenPhotos | None
) -> tuple[list[Example], list[Example], dict[str, str]]:
    checked = check_data(
        {"train": data.train_file, "validation": data.validation_file},
        Reading(data.image_root, data.encoding, data.columns),
        key_finder(data.region_store, assembly.backbone.reads_images),
    )
    checked.problems.stop_on_errors()
    seen_coco = assembly.from_family_weights and assembly.backbone.seen_coco
    if seen_coco and any(map(is_coco, checked.keys)):
        logger.warning("%s So its scores on COCO's photos are inflated.", seen_coco)
    if assembly.earlier and assembly.seen_earlier is None:
        logger.warning(
            "%s does not list the photos that it was trained on. Validate on others.",
            assembly.weights,
        )
    if data.validation_fraction is None:
        # Choosing between the tuned and the untuned model takes more than a handful of questions.
        wanted = (
            FEWEST_QUESTIONS / len(checked.splits["train"]) * assembly.backbone.writes_when_tuned
        )
        data.validation_fraction = min(max(wanted, _USUAL_FRACTION), _LARGEST_FRACTION)
    parts = split_for_validation(
        checked.splits["train"],
        checked.splits.get("validation"),
        checked.keys,
        data.validation_fraction,
        seed,
        seen_before,
    )
    return *parts, checked.keys
