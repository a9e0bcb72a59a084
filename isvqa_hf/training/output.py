"""A run's output folder: whether it is free, and where an unfinished run goes on."""

import hashlib
import json
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.upload import published_files
from isvqa_hf.records import Example
from isvqa_hf.training import checkpoints
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.model_arguments import ModelArguments
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import flush, read_json, require_writable, write_json

_LOCK_FILE = ".training.lock"
# The settings whose names begin so decide no weight, or do so only through the data.
_FREE_TO_CHANGE = (
    *("output_dir", "resume_", "run_name", "project", "trackio_", "report_to", "log", "disable_"),
    *(
        "hub_",
        "push_",
        "dataset_",
        "save_total",
        "save_steps",
        "save_only_model",
        "per_device_eval",
        "eval_accumulation",
    ),
    *("cpu_threads", "local_rank", "ddp_", "accelerator_config", "activation_", "torch_compile"),
    *("dataloader_num", "dataloader_p", "dataloader_multi", "use_cpu", "skip_memory"),
    *("untuned_fallback", "prints_table", "lp"),
    *("train_file", "validation_file", "image_root", "columns", "encoding", "region_store"),
)


def check_output_dir(output: Path, checkpoint: str | None = None) -> None:
    """Refuse a folder in which training would overwrite anything but its own unfinished work."""
    require_writable(output)
    if checkpoint is not None:
        checkpoints.require_resumable(Path(checkpoint))
    if (output / layout.UNFINISHED_FILE).exists():
        if checkpoint is None:
            checkpoints.require_none_lost(checkpoints.checkpoints_in(output))
        return
    taken = [path.name for pattern in layout.WRITTEN_BY_TRAINING for path in output.glob(pattern)]
    if checkpoint is not None:
        taken = [name for name in taken if not name.startswith("checkpoint-")]
    if taken:
        resume = ""
        if taken[0].startswith("checkpoint-") and (found := checkpoints.checkpoints_in(output)):
            resume = f", or go on with --resume_from_checkpoint {found[-1]}"
        raise IsvqaError(
            f"{output} already holds {taken[0]}, which training would overwrite. "
            f"Choose another --output_dir{resume}."
        )


def describe_run(
    data: DataArguments,
    model_args: ModelArguments,
    args: IsvqaTrainingArguments,
    splits: Sequence[Sequence[Example]],
    photo_keys: Mapping[str, str],
) -> dict[str, Any]:
    """Everything that decides the weights, as JSON. Data counts by content, wherever it lies."""
    settings = vars(data) | vars(model_args) | args.to_dict()
    # What `auto` chose follows the machine, and a run may go on on another.
    free = _FREE_TO_CHANGE + (("precision", "bf16", "fp16") if args.precision_was_auto else ())
    run = {name: value for name, value in settings.items() if not name.startswith(free)}
    run |= {
        "processes": args.world_size,
        "data": _data_hash(splits, photo_keys, lambda example: example.question_type),
        checkpoints.DATA_IN_VERSION_2: _data_hash(splits, photo_keys, _type_in_version_2),
    }
    return json.loads(json.dumps(run, default=str))


def _data_hash(
    splits: Sequence[Sequence[Example]],
    photo_keys: Mapping[str, str],
    type_of: Callable[[Example], str | None],
) -> str:
    digest = hashlib.sha256()
    for number, split in enumerate(splits):
        for e in split:
            photos = [path and photo_keys[path] for path in e.images]
            row = number, e.question, photos, e.answers, type_of(e), e.consensus, e.accuracy_rule
            digest.update(json.dumps([*row, *e.options]).encode())
    return digest.hexdigest()


def _type_in_version_2(example: Example) -> str:
    """The type that the file names, or else the question's first two words."""
    plain = re.sub("[\u2018\u2019]", "'", unicodedata.normalize("NFKC", example.question))
    return example.question_type or " ".join(re.findall(r"[\w']+", plain.lower())[:2])


@contextmanager
def unfinished(output: Path, args: IsvqaTrainingArguments) -> Iterator[None]:
    """Marks the folder until the block has ended well, and keeps a second run out of it."""
    if not args.should_save:
        yield
        return
    try:
        lock = FileLock(output / _LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise IsvqaError(
            f"Another run is training in {output}. Wait for it, or choose another --output_dir."
        ) from error
    mark = output / layout.UNFINISHED_FILE  # It lists the checkpoints that are not this run's.
    with lock:
        check_output_dir(output, args.resume_from_checkpoint)  # Another run may have ended since.
        found = checkpoints.checkpoints_in(output)
        if not mark.exists():
            write_json(mark, [checkpoint.name for checkpoint in found])
        for checkpoint in found:
            if checkpoints.was_cut_short(checkpoint) and checkpoint.name not in read_json(mark):
                shutil.rmtree(checkpoint)
        yield
        for name in published_files(output):
            flush(output / name)
        mark.unlink()
    (output / _LOCK_FILE).unlink(missing_ok=True)
