"""Writing questions as a table that `read_examples` reads back."""

import csv
import os
from collections.abc import Sequence
from pathlib import Path

from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import atomic_write, require_writable
from isvqa_hf.records import Example


def require_new_table(path: Path) -> None:
    if path.suffix.lower() != ".csv":
        raise IsvqaError(f"{path}: the table is written as CSV. End its name in .csv.")
    if path.exists():
        raise IsvqaError(f"{path} exists already. Choose another --output.")
    require_writable(path.parent)


def write_table(path: Path, examples: Sequence[Example]) -> None:
    """For questions with one answer. Photo paths start from the table's folder."""
    with atomic_write(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["images", "question", "answer"])
        for example in examples:
            [answer] = example.answers
            writer.writerow([_images_cell(example.images, path.parent), example.question, answer])


def _images_cell(images: Sequence[str | None], folder: Path) -> str:
    names = [os.path.relpath(path, folder) if path else "" for path in images]
    joined = "|".join(names)
    # A list holds any name and a missing last camera, and never starts as a formula does.
    is_plain = (
        joined.split("|") == names and all(names) and (joined[0].isalnum() or joined[0] == ".")
    )
    return joined if is_plain else repr(names)
