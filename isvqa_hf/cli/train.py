"""Fine-tune a model on photos and questions."""

import sys
from pathlib import Path

from isvqa_hf.cli import options

# Written out, because the parser takes its flags from transformers, which takes seconds to load.
HELP = """\
usage: isvqa {command} [RECIPE.yaml] --train_file T --output_dir D [...]

{purpose}
A recipe's keys are the flags without their dashes, and flags override it.

  --train_file T           The table of photos, questions and answers.
  --output_dir D           The model's folder. Repeat a stopped command to go on in it.
  --validation_file V      The table to validate on (default: a part of the training table).
  --image_root FOLDER      Where photo paths start (default: the table's folder).
  --columns question=NAME  Your table's names for our columns.
  --backbone NAME          The model family, such as blip or lxmert.
  --model_name_or_path M   Pretrained weights, or one of your model folders to go on from.
  --free_text              Teach a chat model to write its answers.
  --losses NAME ...        Further losses, such as score_regularization or scrubbing.
  --num_train_epochs N     Passes over the data (default: by backbone and amount of data).
  --learning_rate R        The peak learning rate (default: the backbone's own).
  --seed N                 The random seed (default: 42).

  --help-all               List every flag, those of transformers' TrainingArguments too."""


def run(argv: list[str], command: str = "train", purpose: str | None = __doc__) -> None:
    if {"-h", "--help"} & {*argv}:
        print(HELP.format(command=command, purpose=purpose))
        return

    from isvqa_hf.api.training import run_training
    from isvqa_hf.hub.upload import push_folder
    from isvqa_hf.training.parsing import parse_arguments

    options.hide_library_progress()
    data, model, training = parse_arguments(argv, command)
    try:
        summary = run_training(data, model, training)
    except KeyboardInterrupt:
        print("\nThe same command goes on from the last checkpoint.", file=sys.stderr)
        raise
    if training.should_save:
        if summary:
            print(f"Validation: {summary}")
        print(f"The model is in {training.output_dir}", flush=True)
        if training.push_to_hub:
            url = push_folder(Path(str(training.output_dir)), **training.push_options)
            print(f"It is published at {url}")
