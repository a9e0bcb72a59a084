"""Fine-tune a model on photos and questions."""

from isvqa_hf.cli import options


def run(argv: list[str], command: str = "train") -> None:
    from isvqa_hf.training.parsing import parse_arguments
    from isvqa_hf.training.run import finetune

    options.hide_library_progress()
    data, model, training = parse_arguments(argv, command)
    summary = finetune(data, model, training)
    if training.should_save:
        if summary:
            print(f"Validation: {summary}")
        print(f"The model is in {training.output_dir}")
