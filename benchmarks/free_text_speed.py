"""Three epochs of LoRA on a chat model, from photos on disk: ours beside TRL's `SFTTrainer`."""

import argparse
import sys
import tempfile
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf
from contest import Contest
from PIL import Image

from isvqa_hf import ChatTrainer, Example, IsvqaTrainingArguments
from isvqa_hf.inference.prompts import Prompting, user_message
from isvqa_hf.utils import hardware

PHOTOS_PER_SET, EPOCHS, RANK = 4, 3, 16
_ASKED = {
    "How many people are there in all?": "3",
    "Which photo shows a dog?": "2",
    "Is there a bus in any of the photos?": "no",
    "What is on the table next to the window?": "coffee cup",
}
_SETTINGS: dict[str, Any] = {
    "num_train_epochs": EPOCHS,
    "per_device_train_batch_size": len(_ASKED),
    "learning_rate": 2e-4,
    "lr_scheduler_type": "constant",
    "weight_decay": 0.0,
    "train_sampling_strategy": "sequential",  # So that the two see the same batches.
    "logging_steps": 1,
    "save_strategy": "no",
    "seed": 0,
}
_LANGUAGE_LAYERS = r"model\.text_model\..*\.(q|k|v|o|gate|up|down)_proj"
_ROUNDING = {"fp32": 1e-3, "bf16": 5e-2}


def write_sets(folder: Path, sets: int) -> list[Example]:
    """The time does not depend on what the photos show."""
    rng, examples = np.random.default_rng(0), []
    for number in range(sets):
        paths = [str(folder / f"{number}_{view}.jpg") for view in range(PHOTOS_PER_SET)]
        for path in paths:
            Image.fromarray(rng.integers(256, size=(12, 16, 3), dtype=np.uint8)).resize(
                (640, 480)
            ).save(path)
        examples += [Example("", asked, (*paths,), (answer,)) for asked, answer in _ASKED.items()]
    return examples


def with_trl(name: str, examples: list[Example], folder: Path, precision: str) -> Any:
    """Without activation checkpointing, which TRL turns on by default and which costs time."""
    from datasets import Dataset
    from datasets import Image as ImageFeature
    from datasets import List as ListFeature
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    rows = [
        {
            "images": list(e.images),
            "prompt": [
                user_message(Prompting().wording(e.question), e.images, lambda _: {"type": "image"})
            ],
            "completion": [
                {"role": "assistant", "content": [{"type": "text", "text": e.answers[0]}]}
            ],
        }
        for e in examples
    ]
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    model = hf.AutoModelForImageTextToText.from_pretrained(name, dtype=dtype)
    hf.set_seed(0)
    trainer = SFTTrainer(
        model,
        SFTConfig(
            str(folder / "trl"),
            max_length=None,
            activation_checkpointing=False,
            bf16=precision == "bf16",
            use_cpu=hardware.best_device().type == "cpu",  # Or it refuses bf16.
            **_SETTINGS,
        ),
        train_dataset=Dataset.from_list(rows).cast_column("images", ListFeature(ImageFeature())),
        processing_class=hf.AutoProcessor.from_pretrained(name, do_image_splitting=False),
        peft_config=LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=_LANGUAGE_LAYERS),
    )
    trainer.train()
    return trainer


def with_ours(name: str, examples: list[Example], folder: Path, precision: str) -> Any:
    """Into an empty store, so that the time includes extraction."""
    args = IsvqaTrainingArguments(str(folder / "ours"), precision=precision, **_SETTINGS)
    options = {"lora_rank": RANK, "region_store": str(folder / "store"), "validation_fraction": 0}
    hf.set_seed(0)
    trainer = ChatTrainer(name, args, train_dataset=examples, **options)
    trainer.train()
    return trainer


def free_text(contest: Contest, args: argparse.Namespace) -> None:
    """One round, from loading the model to the last step."""
    losses: dict[str, list[float]] = {}
    sizes: dict[str, int] = {}
    seconds = {}

    def run(title: str, train: Callable[..., Any]) -> None:
        with redirect_stdout(sys.stderr):
            trainer = train(args.vlm, examples, Path(folder), contest.precision)
        losses[title] = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
        sizes[title] = sum(p.numel() for p in trainer.model.parameters() if p.requires_grad)

    import trl  # noqa: F401 (before the clock starts)

    with tempfile.TemporaryDirectory() as folder:
        examples = write_sets(Path(folder), args.sets)
        for title, train in {"--free_text": with_ours, "TRL": with_trl}.items():
            seconds[title] = contest.seconds(partial(run, title, train))
    ours, theirs = losses.values()
    if abs(ours[0] - theirs[0]) > _ROUNDING[contest.precision] or len(set(sizes.values())) > 1:
        raise SystemExit(f"The two do not train alike, so no speed compares: {losses}, {sizes}")
    print(f"| **Three epochs on {args.sets} sets**; {sizes['TRL']:,} trained weights | | | | | | |")
    for title in reversed(seconds):
        print(
            f"| {title} | {seconds[title]:.0f} s; loss {losses[title][0]:.5f} on the first batch "
            f"and {losses[title][-1]:.5f} on the last "
            f"| {EPOCHS * len(examples) / seconds[title]:.2f} "
            f"| {seconds['TRL'] / seconds[title]:.2f} | | | |"
        )
