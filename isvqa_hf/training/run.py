"""The main job: data files in, a model folder and its validation scores out."""

import logging
import random
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
from datasets import Dataset
from transformers import set_seed

from isvqa_hf import folder as layout
from isvqa_hf import hardware
from isvqa_hf.checking import check_data, key_finder
from isvqa_hf.data.dataset import to_dataset
from isvqa_hf.data.reading import Reading
from isvqa_hf.data.splits import hold_out, swap_image_sets
from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import require_writable, write_json
from isvqa_hf.hub import write_model_card
from isvqa_hf.inference import IsvqaPredictor
from isvqa_hf.metrics.calibration import FEWEST_QUESTIONS
from isvqa_hf.metrics.summary import Summary
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.provenance import SeenPhotos, photo_marks
from isvqa_hf.records import Example
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.head_start import level_answers
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.trainer import IsvqaTrainer
from isvqa_hf.vision.store import RegionStore

logger = logging.getLogger(__name__)

_CALIBRATION_QUESTIONS = 20_000  # Plenty for one number and a curve.


def finetune(
    data: DataArguments, model_args: ModelArguments, args: IsvqaTrainingArguments
) -> Summary | None:
    """Train and write the model folder. Returns the validation scores, if there is validation."""
    output = Path(str(args.output_dir))
    check_output_dir(output, args.resume_from_checkpoint)
    hardware.set_cpu_threads(args.cpu_threads)
    assembly = Assembly(model_args, data)
    training, validation, seen = _read_splits(data, args.order_seed, assembly)
    _require_work_for_methods(assembly.plan, training)

    set_seed(args.seed)
    model, processor = assembly.build(training)
    processor.extractor.to(args.device)
    store = RegionStore.for_extractor(processor.extractor, data.region_store)

    def prepare(examples: list[Example]) -> Dataset:
        # Every process comes here at once, and the store shares the photos out between them.
        return processor.prepare(to_dataset(examples), store, args.accuracy_rule)

    train_dataset = prepare(training)
    eval_dataset = prepare(validation) if validation else None
    processor.extractor.to(torch.device("cpu"))  # Training has better use for a GPU's memory.
    if not (assembly.reads_regions or assembly.earlier):
        level_answers(model.to(args.device), train_dataset, processor.collator(store))
    logger.info(
        "Training on %s questions with %s answers; validating on %s.",
        *(f"{len(items):,}" for items in (training, processor.answers, validation)),
    )

    trainer = IsvqaTrainer(
        model=model,
        args=args,
        train_dataset=train_dataset,
        eval_dataset=eval_dataset,
        data_collator=processor.collator(store),
        processing_class=processor,
    )
    summary = None
    with redirect_stdout(sys.stderr):  # The Trainer prints its log, and that is progress.
        trainer.train(args.resume_from_checkpoint)
        model.merge_lora()
        trainer.save_model()
        if eval_dataset is not None:
            can_swap = len({example.images for example in validation}) > 1
            swapped = trainer.score(prepare(swap_image_sets(validation))) if can_swap else None
            summary = Summary(trainer.score(eval_dataset), swapped.accuracy if swapped else None)

    if args.should_save:
        seen.write(output)
        write_model_card(
            output, model.config.backbone, model.config.methods, processor.extractor.name, summary
        )
        history = [
            {name: value for name, value in entry.items() if value == value}  # NaN is not JSON.
            for entry in trainer.state.log_history
            if "eval_accuracy" in entry
        ]
        results = {
            "validation": summary and summary.as_dict(),
            "history": history,
            "applied_to": trainer.applied_to,
        }
        write_json(output / layout.RESULTS_FILE, results)
        _calibrate(output, validation, data, args)
    return summary


def check_output_dir(output: Path, checkpoint: str | None = None) -> None:
    require_writable(output)
    taken = [path.name for pattern in layout.WRITTEN_BY_TRAINING for path in output.glob(pattern)]
    if checkpoint is not None:
        for name in ("trainer_state.json", "optimizer.pt"):
            if not Path(checkpoint, name).is_file():
                raise IsvqaError(f"{checkpoint} lacks {name}. Name a whole checkpoint-N folder.")
        taken = [name for name in taken if not name.startswith("checkpoint-")]
    if taken:
        unfinished = taken[0].startswith("checkpoint-")
        newest = max(taken, key=lambda name: (len(name), name))
        resume = f", or go on with --resume_from_checkpoint {output / newest}"
        raise IsvqaError(
            f"{output} already holds {taken[0]}, which training would overwrite. "
            f"Choose another --output_dir{resume if unfinished else ''}."
        )


def _require_work_for_methods(plan: IsvqaConfig, examples: list[Example]) -> None:
    if plan.count_across_views and all(sum(map(bool, e.images)) == 1 for e in examples):
        raise IsvqaError(
            "--count_across_views would sit idle: every set has one image. "
            "Use --count_aware, or the counter backbone, without it."
        )


def _read_splits(
    data: DataArguments, seed: int, assembly: Assembly
) -> tuple[list[Example], list[Example], SeenPhotos]:
    checked = check_data(
        {"train": data.train_file, "validation": data.validation_file},
        Reading(data.image_root, data.encoding, data.columns),
        key_finder(data.region_store, assembly.reads_photos),
    )
    checked.problems.stop_on_errors()
    if assembly.starts_from_lxmert and any("COCO_" in path for path in checked.keys):
        logger.warning(
            "The public LXMERT was pre-trained on the questions of COCO's training and most of its "
            "validation photos. From those weights, VQA validation and VQA-CP scores are inflated."
        )
    if "validation" in checked.splits:
        parts = checked.splits["train"], checked.splits["validation"]
    else:
        parts = hold_out(checked.splits["train"], checked.keys, data.validation_fraction, seed)
    seen = SeenPhotos(*(photo_marks(part, checked.keys) for part in parts))
    if assembly.earlier:
        seen = seen.after(
            SeenPhotos.read(layout.find_model_folder(str(assembly.args.model_name_or_path)))
        )
    return *parts, seen


def _calibrate(
    output: Path, validation: list[Example], data: DataArguments, args: IsvqaTrainingArguments
) -> None:
    """On the model as it was saved, which is the one that users will ask."""
    if len(validation) < FEWEST_QUESTIONS:
        logger.info(
            "Confidence is not calibrated: that takes %d validation questions.", FEWEST_QUESTIONS
        )
        return
    sample = random.Random(0).sample(validation, min(len(validation), _CALIBRATION_QUESTIONS))
    predictor = IsvqaPredictor.from_pretrained(output, args.device, args.precision)
    predictor.calibrate(to_dataset(sample), data.region_store, args.accuracy_rule)
    predictor.processor.save_calibration(output)
