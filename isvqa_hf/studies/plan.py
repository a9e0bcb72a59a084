"""Reading a study's YAML file. Every mistake in it is found before anything is trained."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isvqa_hf.api.training import trainer_class_for
from isvqa_hf.data.sources import read_examples
from isvqa_hf.errors import IsvqaError, did_you_mean
from isvqa_hf.limits import MAX_STUDY_RUNS
from isvqa_hf.records import Example
from isvqa_hf.studies.measures import MEASURES, Measure, measure_named
from isvqa_hf.training.arguments import DataArguments
from isvqa_hf.training.parsing import (
    NULLS,
    checked_flags,
    parse_arguments,
    read_yaml,
    training_parser,
)

_SECTIONS = ("settings", "variants", "seeds", "measures")
_SEEDS, _MEASURES = ["0", "1", "2"], ["accuracy", "swapped", "lp_score"]
_TABLES = ("train_file", "validation_file", "test_file")
_FOLDERS = ("image_root", "region_store")
_FILES_OR_NAMES = ("model_name_or_path", "answer_vocabulary", "answer_list")
_SET_BY_THE_STUDY = ("seed", "output_dir", "resume_from_checkpoint", "push_to_hub")
# A row must show what its variant trained, even where the untuned model would do better.
_DEFAULTS = {"untuned_fallback": "false"}


@dataclass(frozen=True)
class Variant:
    name: str
    flags: tuple[str, ...]  # For `isvqa train`, without the seed and the output folder.
    pretraining_flags: tuple[str, ...]  # For `isvqa pretrain` before that, or none.
    data: DataArguments
    test_file: tuple[str, ...]
    prior_correction: float

    def read(self, files: Any, usual_split: str) -> list[Example]:
        data = self.data
        how: Any = {"encoding": data.encoding, "columns": data.columns, "usual_split": usual_split}
        return read_examples(list(files), data.image_root, **how)


@dataclass(frozen=True)
class Study:
    variants: list[Variant]  # Each is compared with the first that has the same test data.
    seeds: list[int]
    measures: list[Measure]


def read_study(path: Path, data_dir: Path | None = None) -> Study:
    """The paths in the file start at `data_dir`, by default the file's own folder."""
    content = _mapping(read_yaml(path), str(path))
    if unknown := [key for key in content if key not in _SECTIONS]:
        hint = did_you_mean(unknown[0], _SECTIONS) or " Flags go under `settings`."
        raise IsvqaError(f"{path}: a study has no section {unknown[0]!r}.{hint}")
    named = content.get("variants")
    if not (named and isinstance(named, dict)):
        raise IsvqaError(f"{path}: list the `variants`, each as `name: {{setting: value}}`.")
    words = " ".join(_items(content.get("seeds") or _SEEDS)).replace(",", " ").split()
    if not all(word.isdecimal() and len(word) < 10 for word in words):
        raise IsvqaError(f"{path}: `seeds` is a list of whole numbers, such as [0, 1, 2].")
    seeds = list(dict.fromkeys(map(int, words)))
    if len(named) * len(seeds) > MAX_STUDY_RUNS:
        raise IsvqaError(f"{path}: a study has at most {MAX_STUDY_RUNS:,} runs. Split it.")
    measures = []
    for name in dict.fromkeys(_items(content.get("measures") or _MEASURES)):
        if (measure := measure_named(name)) is None:
            raise IsvqaError(
                f"{path}: there is no measure {name!r}. Use: {', '.join(MEASURES)}, a question "
                "type after `type=`, or a question after `error=`."
            )
        measures.append(measure)
    shared = _DEFAULTS | _mapping(content.get("settings"), f"{path}, settings")
    variants = []
    for name, own in named.items():
        place = f"{path}, variant {name!r}"
        settings = shared | _mapping(own, place)
        if (recipe := path.parent / str(settings.get("recipe"))).is_file():
            settings["recipe"] = str(recipe.absolute())  # It belongs to the study, not the data.
        variants.append(_variant(name, settings, place, data_dir or path.parent))
    return Study(variants, seeds, measures)


def _variant(name: str, settings: dict[str, Any], place: str, root: Path) -> Variant:
    if fixed := [key for key in _SET_BY_THE_STUDY if key in settings]:
        raise IsvqaError(f"{place}: the study decides {fixed[0]}. Leave it out.")
    settings = _located(settings, root)
    if missing := [key for key in ("train_file", "test_file") if not settings.get(key)]:
        raise IsvqaError(f"{place}: there is no {missing[0]}. Add it under `settings`.")
    test_file, pretraining = settings.pop("test_file"), settings.pop("pretraining", None)
    try:
        correction = float(settings.pop("prior_correction", 0))
    except (TypeError, ValueError):
        correction = math.nan
    if not 0 <= correction < math.inf:
        raise IsvqaError(f"{place}: prior_correction must be a number from 0.")
    flags, data = _flags(settings, "train", place)
    first: tuple[str, ...] = ()
    if pretraining:
        changes = _located(_mapping(pretraining, f"{place}, pretraining"), root)
        first, _ = _flags(settings | changes, "pretrain", f"{place}, pretraining")
    return Variant(name, flags, first, data, tuple(test_file), correction)


def _flags(
    settings: Mapping[str, Any], command: str, place: str
) -> tuple[tuple[str, ...], DataArguments]:
    own = {key: settings[key] for key in sorted(settings) if key != "recipe"}
    recipe = [str(settings["recipe"])] if settings.get("recipe") else []
    flags = (*recipe, *checked_flags(own, training_parser(command), place))
    logging.disable(logging.INFO)  # Each run says again how it computes.
    try:
        data, model, _ = parse_arguments([*flags, "--output_dir=-"], command)
        trainer_class_for(model).source_class(model, data)
    except IsvqaError as error:
        raise IsvqaError(f"{place}: {error}") from error
    finally:
        logging.disable(logging.NOTSET)
    return flags, data


def _located(settings: dict[str, Any], root: Path) -> dict[str, Any]:
    def path(name: str) -> str:
        return os.path.abspath(root / os.path.expanduser(name))

    def path_or_name(name: str) -> str:
        """It may be a name on the Hub. A dataset's folder may have `:split` after it."""
        is_local = os.path.exists(path(name.partition(":")[0]))
        return path(name) if is_local else name

    found = {key: "" if value in NULLS else value for key, value in settings.items()}
    for key, value in found.items():
        if key in _TABLES and value:
            found[key] = [path(n) if _is_file_name(n) else path_or_name(n) for n in _items(value)]
        elif key in (*_FOLDERS, *_FILES_OR_NAMES) and value and isinstance(value, str):
            found[key] = path(value) if key in _FOLDERS else path_or_name(value)
    return found


def _is_file_name(name: str) -> bool:
    return Path(name).suffix[1:].isalpha() and "://" not in name


def _mapping(value: Any, place: str) -> dict[str, Any]:
    if value in NULLS:
        return {}
    if not isinstance(value, dict):
        raise IsvqaError(f"{place}: expected lines of `name: value`. See docs/studies.md.")
    return {key.strip().lower(): own for key, own in value.items()}


def _items(value: Any) -> list[str]:
    return [str(item).strip() for item in (value if isinstance(value, list) else [value])]
