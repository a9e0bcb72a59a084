"""Pre-train a model on generated questions, to fine-tune it afterwards."""

from isvqa_hf.cli import train


def run(argv: list[str]) -> None:
    train.run(argv, "pretrain", __doc__)
