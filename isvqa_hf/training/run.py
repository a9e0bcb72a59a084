"""The main job: data files in, a model folder and its validation scores out."""

import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path

from transformers import set_seed

from isvqa_hf.checklist.questions import write_known_questions
from isvqa_hf.data.dataset import examples_of
from isvqa_hf.data.image_sets import SeenPhotos, is_coco, photo_marks
from isvqa_hf.data.reading import Reading
from isvqa_hf.data.validation import CheckedData, check_data
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.checkpoints import (
    newest_whole,
    prune,
    require_same,
    require_same_run,
    run_of,
)
from isvqa_hf.training.classifier_job import ClassifierJob
from isvqa_hf.training.finishing import finish
from isvqa_hf.training.free_text_job import FreeTextJob
from isvqa_hf.training.job import Job
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.output import check_output_dir, describe_run, unfinished
from isvqa_hf.training.splitting import default_fraction, split_for_validation
from isvqa_hf.training.validation import Examiner, choose_folds, cross_validate
from isvqa_hf.utils import hardware
from isvqa_hf.utils.model_folder import CHAT_FILE
from isvqa_hf.vision.keys import key_finder

logger = logging.getLogger(__name__)


def run_training(
    data: DataArguments, model_args: ModelArguments, args: IsvqaTrainingArguments
) -> Summary | None:
    """Train and write the model folder. Returns the validation scores, if there is validation."""
    output = Path(str(args.output_dir))
    check_output_dir(output, args.resume_from_checkpoint)
    hardware.set_cpu_threads(args.cpu_threads)
    checkpoint = args.resume_from_checkpoint or newest_whole(output)
    earlier_run = run_of(Path(checkpoint)) if checkpoint else {}
    if checkpoint:
        was_free_text = Path(checkpoint, CHAT_FILE).exists()
        require_same(Path(checkpoint), {"free_text": was_free_text}, vars(model_args))
    job: Job = (
        FreeTextJob(model_args, data)
        if model_args.free_text
        else ClassifierJob(model_args, data, checkpoint)
    )
    checked = _read(data, job)
    examples, keys = checked.splits["train"], checked.keys
    if data.validation_fraction is None and not (data.folds or earlier_run.get("folds")):
        data.validation_fraction = earlier_run.get("validation_fraction")  # It ends as it began.
    folds = choose_folds(examples, keys, data, job, args)
    data.folds = len(folds)
    if data.validation_fraction is None:
        data.validation_fraction = 0.0 if folds else default_fraction(len(examples))
    training, validation = split_for_validation(
        examples,
        checked.splits.get("validation"),
        keys,
        data.validation_fraction,
        args.order_seed,
        job.seen_before,
    )
    run = describe_run(data, model_args, args, (training, validation), keys)
    if checkpoint:
        require_same_run(Path(checkpoint), run)

    examiner = Examiner(job, keys, data.region_store, args)
    with redirect_stdout(sys.stderr):  # The Trainer prints its log, and that is progress.
        trial = cross_validate(folds, examiner) if folds else None
    set_seed(args.seed)
    trainer, features = job.new_trainer(training, validation, args)
    trainer.run = run | {"features": features}
    if checkpoint:
        require_same_run(Path(checkpoint), trainer.run)

    summary = None
    with unfinished(output, args):
        with redirect_stdout(sys.stderr):
            trainer.train(checkpoint)
        if args.should_save:
            kept, summary = finish(trainer, examiner, validation, trial)
            trained_on = examples_of(trainer.train_dataset)
            seen = SeenPhotos(photo_marks(trained_on, keys), photo_marks(validation, keys))
            seen.after(job.seen_before).write(output)
            write_known_questions(output, training)
            credit = DataCredit(data.dataset_name, data.dataset_license)
            write_model_card(output, job.methods(kept), summary, credit)
    # Until now the last checkpoint was needed, to resume from. A rejected model has no other home.
    if args.should_save and not (summary and summary.rejected_accuracy is not None):
        prune(output, args.save_total_limit, trainer.state.best_model_checkpoint)
    trainer.accelerator.wait_for_everyone()
    return summary


def _read(data: DataArguments, job: Job) -> CheckedData:
    checked = check_data(
        {"train": data.train_file, "validation": data.validation_file},
        Reading(data.image_root, data.encoding, data.columns),
        key_finder(data.region_store, job.reads_photos),
    )
    checked.problems.stop_on_errors()
    if job.seen_coco and any(map(is_coco, checked.keys)):
        logger.warning("%s So its scores on COCO's photos are inflated.", job.seen_coco)
    return checked
