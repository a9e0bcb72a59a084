"""Checkpoints that are known to be whole, and to belong to the run that resumes from them.

The frozen tensors are one shard of an ordinary sharded model. That shard and the extractor's
weights are hard links to the previous checkpoint's, so each folder is still whole by itself. A
frozen backbone's finished folder is written in the same way.
"""

import os
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.checksums import (
    add_checksums,
    checksum,
    is_intact,
    save_weights,
)
from isvqa_hf.utils.files import flush, read_json, write_json
from isvqa_hf.utils.model_folder import FORMAT_VERSION, require_known_version

SEAL_FILE = "whole.json"
DATA_IN_VERSION_2 = "data_in_version_2"  # In a run's description: its data, as that release saw it.
_SAVING_FILE = ".saving"
_STATE_FILE = "trainer_state.json"
_NEEDED_TO_RESUME = (_STATE_FILE, "optimizer.pt")
_HASHED = ("data", "features")  # Their values are not worth showing.
_SAVE_SECONDS = 600
_STEPS_BETWEEN_VOTES = 50  # Processes must agree on the time, and asking them makes a GPU wait.


def begin(checkpoint: Path) -> None:
    """The first step of a save."""
    checkpoint.mkdir(parents=True, exist_ok=True)
    (checkpoint / _SAVING_FILE).touch()
    (checkpoint / SEAL_FILE).unlink(missing_ok=True)


def seal(checkpoint: Path, run: dict[str, Any] | None) -> None:
    """The last step of a save: note each file's size and checksum, once it is on the disk."""
    sizes, checksums = {}, {}
    for path in sorted(checkpoint.rglob("[!.]*")):
        if path.is_file():
            flush(path)
            name = path.relative_to(checkpoint).as_posix()
            sizes[name], checksums[name] = path.stat().st_size, checksum(path)
    run = {name: value for name, value in (run or {}).items() if name != DATA_IN_VERSION_2}
    content = {"format_version": FORMAT_VERSION, "run": run, "files": sizes, "checksums": checksums}
    write_json(checkpoint / SEAL_FILE, content)
    (checkpoint / _SAVING_FILE).unlink(missing_ok=True)


def was_cut_short(checkpoint: Path) -> bool:
    """Whether its save never ended. One that was whole and has lost a file is still of use."""
    if (checkpoint / SEAL_FILE).exists():
        return False
    return (checkpoint / _SAVING_FILE).exists() or not (checkpoint / _STATE_FILE).exists()


def fault(checkpoint: Path, needs_seal: bool = True) -> str | None:
    """Why training cannot go on from it, if so. However often it is asked, a file is read once."""
    for name in (*_NEEDED_TO_RESUME, *[SEAL_FILE] * needs_seal):
        if not (checkpoint / name).is_file():
            hint = ", which --save_only_model leaves out" if name == "optimizer.pt" else ""
            return f"lacks {name}{hint}"
    if was_cut_short(checkpoint):
        return "was never written to its end"
    content = _read_seal(checkpoint)
    for name, size in content.get("files", {}).items():
        if not (path := checkpoint / name).is_file():
            return f"lacks {name}"
        expected = content.get("checksums", {}).get(name)  # Version 2 has only sizes.
        if path.stat().st_size != size or not is_intact(path, expected):
            return f"has a damaged {name}"
    return None


def _read_seal(checkpoint: Path) -> dict[str, Any]:
    """Nothing for a checkpoint of format version 1."""
    if not (checkpoint / SEAL_FILE).is_file():
        return {}
    content = read_json(checkpoint / SEAL_FILE)
    require_known_version(content.get("format_version"), FORMAT_VERSION, str(checkpoint))
    return content


def checkpoints_in(folder: Path) -> list[Path]:
    """From the first step to the last, whole or not."""
    found = (path for path in folder.glob("checkpoint-*") if path.name[11:].isdecimal())
    return sorted(found, key=_step)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def newest_whole(folder: Path) -> Path | None:
    return next((path for path in reversed(checkpoints_in(folder)) if not fault(path)), None)


def require_resumable(checkpoint: Path) -> None:
    if found := fault(checkpoint, needs_seal=False):
        raise IsvqaError(f"{checkpoint} {found}. Name a whole checkpoint-N folder.")


def require_none_lost(found: Collection[Path]) -> None:
    """Refuse to start from step 0 over a run's checkpoints, where none can be resumed from."""
    saved = [path for path in found if not was_cut_short(path)]
    if saved and all(map(fault, reversed(saved))):
        raise IsvqaError(
            f"{saved[-1]} {fault(saved[-1])}, so the run cannot go on from it. It has been kept. "
            "Restore the file; or give the checkpoint as --model_name_or_path, with another "
            "--output_dir; or delete it to start again."
        )


def run_of(checkpoint: Path) -> dict[str, Any]:
    """The settings that it was trained with, as far as it has them."""
    return _read_seal(checkpoint).get("run") or {}


def version_of(checkpoint: Path) -> int:
    return _read_seal(checkpoint).get("format_version", 1)


def require_same_run(checkpoint: Path, run: dict[str, Any]) -> None:
    content = _read_seal(checkpoint)
    then = content.get("run") or {}
    if content.get("format_version") == 2:
        run = run | {"data": run[DATA_IN_VERSION_2]}
        if "scrubbing" in (then.get("losses") or ()):
            then |= {"scrubbing_fill": "zeros"}  # It had no other.
    require_same(checkpoint, then, run)


def require_same(checkpoint: Path, then: dict[str, Any], now: dict[str, Any]) -> None:
    """Both are by setting. One that only one of them has is not compared."""
    for name in sorted(then.keys() & now.keys(), key=lambda name: (name in _HASHED, name)):
        if then[name] != now[name]:
            change = f"other {name}" if name in _HASHED else f"{name} {then[name]}, not {now[name]}"
            raise IsvqaError(
                f"{checkpoint} was trained with {change}. To go on from it, undo that change. "
                "To start anew, choose another --output_dir."
            )


def rotate(newest: Path, limit: int | None, needed: Collection[str | None]) -> None:
    """After a save, leave `limit` checkpoints. The newest and the `needed` ones always stay."""
    found = checkpoints_in(newest.parent)
    kept = {Path(path).resolve() for path in (newest, *needed) if path}
    # One with a higher number is left from an attempt that this run has gone back on.
    found.sort(key=lambda path: _step(path) <= _step(newest))
    _delete_down_to(limit, found, kept)


def prune(folder: Path, limit: int | None, best: str | None) -> None:
    """After a run. With a limit of one, none stays: the finished model is that checkpoint."""
    found = checkpoints_in(folder)
    if limit == 1:
        for path in found:
            shutil.rmtree(path)
    else:
        _delete_down_to(limit, found, {Path(best).resolve()} if best else set())


def _delete_down_to(limit: int | None, found: list[Path], kept: set[Path]) -> None:
    if limit and limit > 0:
        spare = [path for path in found if path.resolve() not in kept]
        for path in spare[: max(len(found) - limit, 0)]:
            shutil.rmtree(path)


class TimelySaves(TrainerCallback):
    """A checkpoint every ten minutes, however long an epoch is. Saving changes no weight."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator

    def on_train_begin(self, *args: Any, **kwargs: Any) -> None:
        self.due = time.monotonic() + _SAVE_SECONDS

    on_save = on_train_begin

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        # At an epoch's end, a run resumed from here would miss that epoch's validation.
        if args.save_strategy == "no" or state.epoch % 1 == 0 or control.should_training_stop:
            return
        is_due = time.monotonic() > self.due
        if args.world_size == 1:
            control.should_save |= is_due
        elif state.global_step % _STEPS_BETWEEN_VOTES == 0:
            votes = self.accelerator.reduce(torch.tensor(int(is_due), device=args.device), "sum")
            control.should_save |= bool(votes)


def save_model(
    model: Any, processor: Any, folder: Path, previous: Path | None, split: bool
) -> None:
    """
    Args:
        previous: A checkpoint with the same frozen weights, to link to.
        split: Whether frozen weights get a shard of their own.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if previous == folder or not (previous and previous.is_dir()):
        previous = None
    frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
    if split and frozen:
        _save_shards(model, frozen, folder, previous)
    else:
        model.save_pretrained(folder)
    # An earlier save may have had the other layout.
    for stale in [layout.WEIGHTS_FILE] if split and frozen else layout.SHARDED_WEIGHTS:
        (folder / stale).unlink(missing_ok=True)
    processor.save_pretrained(folder)
    add_checksums(layout.weight_files(folder))
    if previous:  # After a resume, the extractors do not know that it has their weights.
        for path in layout.weight_files(folder):
            twin = previous / path.relative_to(folder)
            if path.parent != folder and _can_share([twin]) and checksum(twin) == checksum(path):
                _share(twin, path)


def _save_shards(model: Any, frozen: set[str], folder: Path, previous: Path | None) -> None:
    model.note_frozen_modules()
    model.config.save_pretrained(folder)
    tensors = model.state_dict()
    shard_of = {n: layout.FROZEN_FILE if n in frozen else layout.TRAINED_FILE for n in tensors}
    index = {"metadata": {}, "weight_map": shard_of}
    shards = [layout.TRAINED_FILE]
    if previous and _index(previous) == index and _can_share([previous / layout.FROZEN_FILE]):
        _share(previous / layout.FROZEN_FILE, folder / layout.FROZEN_FILE)
    else:
        shards.append(layout.FROZEN_FILE)
    for shard in shards:
        save_weights(
            {name: t for name, t in tensors.items() if shard_of[name] == shard}, folder / shard
        )
    write_json(folder / layout.INDEX_FILE, index)


def _index(checkpoint: Path) -> Any:
    path = checkpoint / layout.INDEX_FILE
    return read_json(path) if path.is_file() else None


def _can_share(paths: list[Path]) -> bool:
    return bool(paths) and all(path.is_file() and is_intact(path) for path in paths)


def _share(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # Another disk, or one without hard links, such as exFAT or a mounted bucket.
        shutil.copyfile(source, target)
