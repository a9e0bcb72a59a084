"""What feeds a small model: the input's share of a step, memory, and extraction. For Linux.

python benchmarks/pipeline.py
"""

import re
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image
from scale import in_new_process, write_features
from transformers import TrainerCallback

from isvqa_hf import Example, IsvqaTrainer, RegionStore
from isvqa_hf.data.dataset import to_dataset
from isvqa_hf.data.photos import open_photo
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.vision.extractors import GridExtractor
from isvqa_hf.vision.imports import import_features
from isvqa_hf.vision.imports.base import Vocabularies

PHOTOS, VIEWS, QUESTIONS, LARGE_PHOTOS = 300, 6, 500, 32


def unmapped_bytes() -> int:
    """Of this process and its workers. A page that they share counts once."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    summaries = "".join(Path(f"/proc/{member.pid}/smaps_rollup").read_text() for member in family)
    return 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem): +(\d+)", summaries)))


class Watch(TrainerCallback):
    def __init__(self) -> None:
        self.waiting = self.working = self.mark = 0.0
        self.peak = 0

    def on_step_begin(self, *args: Any, **kwargs: Any) -> None:
        self.waiting += time.perf_counter() - (self.mark or time.perf_counter())
        self.mark = time.perf_counter()

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.working += time.perf_counter() - self.mark
        self.peak = max(self.peak, unmapped_bytes())
        self.mark = time.perf_counter()


def train(store_folder: Path, photos: int, views: int, workers: int) -> tuple[float, int]:
    """One epoch: the share of its time spent waiting for batches, and its peak memory."""
    flags = f"--train_file - --output_dir {store_folder}/out --region_store {store_folder} "
    flags += f"--dataloader_num_workers {workers} --num_train_epochs 1 --save_strategy no"
    flags += " --one_way"  # The quickest step, beside which the input weighs most.
    data, model_args, args = parse_arguments(flags.split())
    examples = [
        Example(
            str(n),
            "how many chairs are on the left side of the table?",
            tuple(str((n * views + view) % photos) for view in range(views)),
            (str(n % 20),),
        )
        for n in range(QUESTIONS)
    ]
    model, processor = Assembly(model_args, data).build(examples, args)
    watch = Watch()
    with redirect_stdout(sys.stderr):
        IsvqaTrainer(
            model,
            args,
            processing_class=processor,
            train_dataset=to_dataset(examples),
            region_store=str(store_folder),
            callbacks=[watch],
        ).train()
    return watch.waiting / (watch.waiting + watch.working), watch.peak


def extraction(folder: Path) -> None:
    rng, paths = np.random.default_rng(0), [str(folder / f"{n}.jpg") for n in range(LARGE_PHOTOS)]
    for path in paths:
        Image.fromarray(rng.integers(256, size=(300, 400, 3), dtype=np.uint8)).resize(
            (4000, 3000)
        ).save(path)
    extractor, names = GridExtractor.create(), dict(zip(paths, paths, strict=True))
    store = RegionStore.for_extractor(extractor, folder / "grid")
    extractor(open_photo(paths[0]))
    ways = {
        "each decoded whole, one at a time": lambda: [extractor(open_photo(p)) for p in paths],
        "into the store": lambda: store.fill(
            extractor, {path: Path(path).stem for path in paths}, names
        ),
    }
    for name, way in ways.items():
        start = time.process_time()
        way()
        rate = len(paths) / (time.process_time() - start)
        print(f"12-megapixel photos a processor second, {name}: {rate:.1f}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for photos in (PHOTOS, 10 * PHOTOS):
            write_features(features := folder / f"{photos}.tsv", photos)
            import_features([features], folder / str(photos), Vocabularies([], []))
        print("| photos in the store | a set | workers | input's share of a step | unmapped MB |")
        print("|---:|---:|---:|---:|---:|")
        runs = (1, 1, 0), (1, VIEWS, 0), (10, VIEWS, 0), (10, VIEWS, 4)
        for times, views, workers in runs:
            photos = times * PHOTOS
            share, peak = in_new_process(train, folder / str(photos), photos, views, workers)
            print(f"| {photos:,} | {views} | {workers} | {share:.1%} | {peak / 1e6:,.0f} |")
        extraction(folder)


if __name__ == "__main__":
    main()
