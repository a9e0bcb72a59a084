"""Training from Python, with the command line's flags as keywords."""

from typing import Any

from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.metrics.scoring import Summary
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.parsing import as_flags, parse_arguments
from isvqa_hf.training.run import run_training


def finetune(recipe: str | None = None, **settings: Any) -> Summary | None:
    """Do what `isvqa train` does, and return the validation scores if there was validation.

    Args:
        recipe: A YAML recipe, which the keywords override.
        **settings: The flags of `isvqa train`. `train_file` and `output_dir` are required.
    """
    return run_training(*parse_arguments([*([recipe] if recipe else []), *as_flags(settings)]))


def create_model(
    train_dataset: Data, **settings: Any
) -> tuple[IsvqaForQuestionAnswering, IsvqaProcessor]:
    """A new model and its processor for `IsvqaTrainer`, with the dataset's answers and priors.

    Args:
        train_dataset: The training questions alone, from `load_annotations`.
        **settings: The flags of `isvqa train` that choose a model, such as `backbone` or `losses`.
    """
    # The parser demands these two, and the model depends on neither.
    data, model, _ = parse_arguments(as_flags({"train_file": "-", "output_dir": "-"} | settings))
    return Assembly(model, data).build(examples_of(train_dataset))
