"""`isvqa train` and its twins in Python, for our own backbones and for chat models."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from isvqa_hf.chat.trainer import ChatTrainer
from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.training import checkpoints
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.base import BaseTrainer
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.training.output import check_output_dir, unfinished
from isvqa_hf.training.parsing import as_flags, parse_arguments
from isvqa_hf.training.trainer import IsvqaTrainer
from isvqa_hf.utils.model_folder import CHAT_FILE


def trainer_class_for(model_args: ModelArguments) -> type[BaseTrainer]:
    return ChatTrainer if model_args.free_text else IsvqaTrainer


def run_training(
    data: DataArguments, model_args: ModelArguments, args: IsvqaTrainingArguments, **datasets: Any
) -> Summary | None:
    """A trainer's run, in an output folder that it has to itself and resumes in."""
    output = Path(str(args.output_dir))
    check_output_dir(output, named := args.resume_from_checkpoint)
    if checkpoint := Path(named) if named else checkpoints.newest_whole(output):
        was_free_text = (checkpoint / CHAT_FILE).exists()
        checkpoints.require_same(checkpoint, {"free_text": was_free_text}, vars(model_args))
    trainer_class = trainer_class_for(model_args)
    source = trainer_class.source_class(model_args, data, checkpoint)
    trainer = trainer_class(source, args, **datasets)
    with unfinished(output, args), redirect_stdout(sys.stderr):  # What it prints is progress.
        trainer.train(checkpoint)
        trainer.save_model(_internal_call=True)  # An unfinished folder cannot be pushed.
    summary = trainer.summary
    # Until now the last checkpoint was needed, to resume from. A rejected model has no other home.
    if args.should_save and not (summary and summary.rejected_accuracy is not None):
        checkpoints.prune(output, args.save_total_limit, trainer.state.best_model_checkpoint)
    trainer.accelerator.wait_for_everyone()
    return summary


def finetune(
    recipe: str | None = None,
    *,
    train_dataset: Data | None = None,
    eval_dataset: Data | None = None,
    **settings: Any,
) -> Summary | None:
    """Do what `isvqa train` does, and return the validation scores if there was validation.

    Args:
        recipe: A YAML recipe, which the keywords override.
        train_dataset, eval_dataset: In place of `train_file` and `validation_file`.
        **settings: The flags of `isvqa train`. `output_dir` is required.
    """
    arguments = parse_arguments([*([recipe] if recipe else []), *as_flags(settings)])
    return run_training(*arguments, train_dataset=train_dataset, eval_dataset=eval_dataset)


def create_model(train_dataset: Data, **settings: Any) -> tuple[Any, Any]:
    """A new model and its processor, with the dataset's answers and priors.

    They are for `IsvqaTrainer`, or with `free_text=True` for `ChatTrainer`.

    Args:
        train_dataset: The training questions alone.
        **settings: The flags of `isvqa train` that choose a model, such as `backbone` or `losses`.
    """
    data, chosen, args = parse_arguments(as_flags({"output_dir": "-"} | settings))
    source = trainer_class_for(chosen).source_class(chosen, data)
    source, examples = source.for_table([*examples_of(train_dataset)])
    return source.build(examples, args)
