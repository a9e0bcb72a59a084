"""Training a study's models and keeping their answers, so that nothing is done twice."""

import hashlib
import json
import multiprocessing
import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from isvqa_hf.api.loading import load_predictor
from isvqa_hf.api.training import run_training
from isvqa_hf.auditing.running import Probe
from isvqa_hf.data.image_sets import keys_at_hand
from isvqa_hf.data.splits import swap_image_sets
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.studies.plan import Study, Variant
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.utils.plugins import load_plugin_file

_PROBES = ("plain", "swapped", "zeroed")
_TIME_FILE = "seconds.json"


@dataclass(frozen=True)
class Tables:
    """A variant with its data, read once."""

    variant: Variant

    @cached_property
    def training(self) -> list[Example]:
        return self.variant.read(self.variant.data.train_file, "train")

    @cached_property
    def test(self) -> list[Example]:
        return self.variant.read(self.variant.test_file, "test")

    @cached_property
    def test_mark(self) -> str:
        return _content_mark(self.test)

    @cached_property
    def training_mark(self) -> str:
        """Changes with anything that decides the weights, so a changed variant is run again."""
        variant = self.variant
        held = variant.data.validation_file
        tables = self.training, variant.read(held, "validation") if held else []
        words = [*variant.flags, "", *variant.pretraining_flags]
        files = [_file_mark(word.partition("=")[2] or word) for word in words]
        return _mark(version("isvqa_hf"), words, files, *map(_content_mark, tables))

    def folder(self, output: Path, seed: int) -> Path:
        return output / "runs" / f"{self.training_mark}-seed{seed}"

    def answers_file(self, output: Path, seed: int, probe: str) -> Path:
        name = f"{self.test_mark}-{probe}-{self.variant.prior_correction:g}.json"
        return self.folder(output, seed) / name

    def answers(self, output: Path, seed: int, probe: str) -> list[str]:
        return read_json(self.answers_file(output, seed, probe))

    def seconds(self, output: Path, seed: int) -> float:
        return read_json(self.folder(output, seed) / _TIME_FILE)


@dataclass
class Run:
    """One training, with the answers that its variants still need."""

    variant: Variant
    seed: int
    folder: Path
    wanted: dict[Path, tuple[Variant, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    jobs: int = 1
    keep_models: bool = False
    plugins: Sequence[str] = ()


def complete(study: Study, tables: Sequence[Tables], output: Path, options: Options) -> None:
    """Seed by seed, so that the first runs already cover every variant."""
    runs: dict[Path, Run] = {}
    probes = [probe for probe in _PROBES if any(m.probe == probe for m in study.measures)]
    for seed in study.seeds:
        for own in tables:
            folder = own.folder(output, seed)
            run = runs.setdefault(folder, Run(own.variant, seed, folder))
            files = {own.answers_file(output, seed, probe): probe for probe in probes or ["plain"]}
            run.wanted |= {f: (own.variant, probe) for f, probe in files.items() if not f.exists()}
    todo = [run for run in runs.values() if run.wanted]
    with tqdm(desc="Study", total=len(runs), initial=len(runs) - len(todo), unit="run") as progress:
        if options.jobs == 1:
            for run in todo:
                _perform(run, options)
                progress.update()
            return
        pool = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
        try:
            for done in as_completed([pool.submit(_perform_apart, run, options) for run in todo]):
                done.result()
                progress.update()
        finally:
            pool.shutdown(cancel_futures=True)


def _perform_apart(run: Run, options: Options) -> None:
    for path in options.plugins:
        load_plugin_file(path)
    torch.set_num_threads(max(torch.get_num_threads() // options.jobs, 1))
    _perform(run, options)


def _perform(run: Run, options: Options) -> None:
    variant, models = run.variant, run.folder / "models"
    flags, start = [f"--seed={run.seed}"], time.process_time()
    try:
        if variant.pretraining_flags:
            _train("pretrain", [*variant.pretraining_flags, *flags], models / "pretrained")
            flags.append(f"--model_name_or_path={models / 'pretrained'}")
        _train("train", [*variant.flags, *flags], models / "tuned")
        if not (run.folder / _TIME_FILE).exists():
            write_json(run.folder / _TIME_FILE, time.process_time() - start)
        args = parse_arguments([*variant.flags, "--output_dir=-"])[2]
        load = lru_cache(1)(partial(load_predictor, models / "tuned", args.device, args.precision))
        for file, (asker, probe) in run.wanted.items():
            predictor = load(prior_correction=asker.prior_correction)
            examples = asker.read(asker.test_file, "test")
            examples = swap_image_sets(examples) if probe == "swapped" else examples
            asking = Probe(predictor, variant.data.region_store)
            write_json(file, asking.answers(examples, zero_features=probe == "zeroed"))
    except IsvqaError as error:
        raise IsvqaError(f"Variant {variant.name!r}, seed {run.seed}: {error}") from error
    if not options.keep_models:
        shutil.rmtree(models)


def _train(command: str, flags: list[str], folder: Path) -> None:
    if not (folder / layout.CARD_FILE).exists() or (folder / layout.UNFINISHED_FILE).exists():
        run_training(*parse_arguments([*flags, f"--output_dir={folder}"], command))


def _mark(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:12]


def _content_mark(examples: Sequence[Example]) -> str:
    keys = keys_at_hand(examples)
    return _mark(
        [replace(e, source="", images=tuple(p and keys[p] for p in e.images)) for e in examples]
    )


def _file_mark(name: str) -> str | None:
    """For a recipe or a table that a flag names."""
    if not os.path.isfile(name):
        return None
    with open(name, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
