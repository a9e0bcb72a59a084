"""A YAML recipe, flags or both, to the arguments of a run. Flags win."""

import json
from argparse import ArgumentError, HelpFormatter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from transformers import HfArgumentParser

from isvqa_hf.errors import IsvqaError
from isvqa_hf.training.arguments import DataArguments, IsvqaTrainingArguments
from isvqa_hf.training.model_arguments import (
    ModelArguments,
    PretrainingArguments,
    with_registered_flags,
)
from isvqa_hf.utils.files import read_text
from isvqa_hf.utils.flags import FlagParser, LoadPlugin
from isvqa_hf.utils.model_folder import CHAT_FILE
from isvqa_hf.utils.plugins import load_installed_plugins

SHIPPED_RECIPES = Path(__file__).parent.parent / "recipes"
NULLS = (None, "", "~", "null")  # How YAML, read as text, leaves a setting out.
FREE_TEXT_DEFAULTS: dict[str, Any] = {
    "per_device_train_batch_size": 8,
    "per_device_eval_batch_size": 16,
    "label_smoothing_factor": 0.0,
}
_COMMANDS = {
    "train": ("Fine-tune", ModelArguments),
    "pretrain": ("Pre-train", PretrainingArguments),
}


class _Parser(FlagParser, HfArgumentParser):
    help_flag = "--help-all"


Arguments = tuple[DataArguments, ModelArguments, IsvqaTrainingArguments]


def training_parser(command: str = "train") -> _Parser:
    verb, model_arguments = _COMMANDS[command]
    load_installed_plugins()
    groups: Any = (DataArguments, with_registered_flags(model_arguments), IsvqaTrainingArguments)
    try:
        parser = _Parser(
            groups,
            prog=f"isvqa {command}",
            usage="%(prog)s [RECIPE.yaml] --train_file T [--validation_file V] --output_dir D ...",
            description=f"{verb} a model. A recipe's keys are these flags, and flags override it.",
            formatter_class=HelpFormatter,  # Each flag's help names its own default.
            allow_abbrev=False,
            add_help=False,
        )
    except ArgumentError as error:
        raise IsvqaError(
            f"A plug-in's setting has a name that is taken ({error}). Rename it."
        ) from error
    parser.add_argument("--plugin", action=LoadPlugin)
    parser.add_argument("--help-all", action="help", dest="help", help="List every flag.")
    return parser


def parse_arguments(argv: Sequence[str], command: str = "train") -> Arguments:
    plugins = FlagParser(prog=f"isvqa {command}", add_help=False, allow_abbrev=False)
    plugins.add_argument("--plugin", action=LoadPlugin)
    flags = plugins.parse_known_args(argv)[1]  # First, because plug-ins bring flags.
    parser, from_recipe = training_parser(command), []
    if flags and not flags[0].startswith("-"):
        from_recipe = _recipe_flags(_recipe_path(flags.pop(0)), parser)
    parser.require_known(flags)
    flags = from_recipe + flags
    if (given := parser.parse_args(flags)).output_dir is None:
        raise IsvqaError("Say where the model should go: add --output_dir FOLDER.")
    if given.free_text or Path(given.model_name_or_path or "-", CHAT_FILE).expanduser().exists():
        parser.set_defaults(free_text=True, **FREE_TEXT_DEFAULTS)
    try:
        data, model, training = parser.parse_args_into_dataclasses(flags, look_for_args_file=False)
    except ValueError as error:  # How TrainingArguments refuses a combination.
        raise IsvqaError(str(error)) from error
    if model.free_text and training.label_smoothing_factor:
        raise IsvqaError("--free_text does not smooth labels. Leave out --label_smoothing_factor.")
    return data, model, training


def parse_settings(settings: Mapping[str, Any]) -> tuple[DataArguments, ModelArguments]:
    """The flags for the data and the model, from a trainer's keywords."""
    if misplaced := settings.keys() & IsvqaTrainingArguments.__dataclass_fields__.keys():
        raise IsvqaError(f"{min(misplaced)} belongs in `args`. Give it to the training arguments.")
    load_installed_plugins()
    groups: Any = (DataArguments, with_registered_flags(ModelArguments))
    parser = _Parser(groups, prog="isvqa train", allow_abbrev=False)
    parser.require_known(flags := as_flags(settings))
    data, model = parser.parse_args_into_dataclasses(flags, look_for_args_file=False)
    return data, model


def as_flags(settings: Mapping[str, Any]) -> list[str]:
    """A recipe's keys or a function's keywords, as the flags of the same names."""
    flags = []
    for key, value in settings.items():
        flag = f"--{key.strip().lower()}"
        if isinstance(value, list | tuple):
            flags += [flag, *map(str, value)] if value else []
        elif isinstance(value, dict) and flag == "--columns":
            names = (",".join(map(str, v)) if isinstance(v, list) else v for v in value.values())
            flags += [flag, *map("{}={}".format, value, names)] if value else []
        elif isinstance(value, dict):
            flags.append(f"{flag}={json.dumps(value)}")
        elif value not in NULLS:
            flags.append(f"{flag}={value}")
    return flags


def _recipe_path(name: str) -> Path:
    """A file of the user's, or else one of the package's by its name, such as sets.yaml."""
    path = Path(name).expanduser()
    shipped = {own.name: own for own in SHIPPED_RECIPES.iterdir()}
    return path if path.exists() else shipped.get(name.removesuffix(".yaml") + ".yaml", path)


def read_yaml(path: Path) -> Any:
    """With every value as text: typed YAML reads `no` as false and `1e-4` as text."""
    try:
        return yaml.load(read_text(path), Loader=_TextLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise IsvqaError(f"{path}: not valid YAML ({' '.join(str(error).split())}).") from error


def checked_flags(settings: Mapping[str, Any], parser: _Parser, place: object) -> list[str]:
    """The settings of a user's file, as flags, so that both are parsed alike."""
    names = [f"--{key.strip().lower()}" for key in settings]
    parser.require_known(names, place=f"{place}: ")
    if any(name.partition("=")[0] == "--plugin" for name in [*names, *as_flags(settings)]):
        raise IsvqaError(f"{place}: a recipe cannot run code. Give --plugin on the command line.")
    return as_flags(settings)


def _recipe_flags(path: Path, parser: _Parser) -> list[str]:
    if not isinstance(recipe := read_yaml(path), dict):
        raise IsvqaError(
            f"{path}: a recipe is lines of `setting: value`. Data goes after --train_file."
        )
    return checked_flags(recipe, parser, path)


class _TextLoader(yaml.BaseLoader):
    """Builds only text, lists and mappings."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        # Aliases of aliases grow exponentially when they are written out as flags.
        if node in self.constructed_objects and not isinstance(node, yaml.ScalarNode):
            raise yaml.YAMLError(f"line {node.start_mark.line + 1} is aliased; write it out")
        return super().construct_object(node, deep)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            keys = [key.value for key, _ in node.value]
            raise yaml.YAMLError(f"{max(keys, key=keys.count)} is set twice; keep one")
        return mapping
