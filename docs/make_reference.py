"""Write docs/reference.md from the commands' parsers and the package's docstrings."""

import inspect
import re
from argparse import Action, ArgumentParser
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import isvqa_hf
from isvqa_hf import IsvqaConfig, IsvqaTrainingArguments
from isvqa_hf.cli import _COMMANDS
from isvqa_hf.training.parsing import training_parser

PAGE = Path(__file__).with_name("reference.md")

_OPENING = """# Reference

This page lists every command and every public class and function. It is generated from the source
by `python docs/make_reference.py`, so edit the help texts and docstrings rather than this file."""
_TRAINING = """`isvqa train [RECIPE.yaml] --train_file T --output_dir D ...`

A recipe's keys are these flags without their dashes, and flags override the recipe. Every other
flag of transformers'
[`TrainingArguments`](https://huggingface.co/docs/transformers/main_classes/trainer) is accepted
too, unless it shards the model. Those below are ours, or have another default here. To turn off a
switch that is on by default, give it the value `false`."""


def reference() -> str:
    return "\n\n".join([_OPENING, "## Commands", *_commands(), "## Python", *_python()]) + "\n"


def _commands() -> Iterator[str]:
    for name, command in _COMMANDS.items():
        yield from (f"### isvqa {name}", str(command.__doc__))
        if name == "train":
            yield from (_TRAINING, _table(_own_training_flags(name).values()))
        elif name == "pretrain":
            shared = _own_training_flags("train")
            yield "It takes the flags of `isvqa train`, and also:"
            yield _table(own for key, own in _own_training_flags(name).items() if key not in shared)
        else:
            parser = ArgumentParser(add_help=False)
            command.add_arguments(parser)
            yield _table(parser._actions)


def _own_training_flags(command: str) -> dict[str, Action]:
    parser = training_parser(command)
    stock = {field.name for field in fields(IsvqaTrainingArguments)}
    stock -= inspect.get_annotations(IsvqaTrainingArguments).keys()
    return {
        action.dest: action
        for action in parser._actions
        if action.dest not in (*stock, "help") and f"--{action.dest}" in action.option_strings
    }


def _table(actions: Iterable[Action]) -> str:
    rows = ["| Argument | Meaning |", "|---|---|"]
    for action in actions:
        name = action.option_strings[0] if action.option_strings else action.metavar or action.dest
        notes = [str(action.help) % vars(action)]
        if action.choices:
            notes.append(f"One of {', '.join(f'`{choice}`' for choice in action.choices)}.")
        if action.option_strings and action.nargs == "+":
            notes.append("It takes one or more values.")
        if action.option_strings and action.required:
            notes.append("It is required.")
        rows.append(f"| `{name}` | {' '.join(notes)} |")
    return "\n".join(rows)


def _python() -> Iterator[str]:
    yield "Import these names from `isvqa_hf`. [Python](python.md) shows how they fit together."
    for name in sorted(isvqa_hf.__all__):
        thing = getattr(isvqa_hf, name)
        yield f"### {name}"
        if thing is IsvqaTrainingArguments:
            yield "`TrainingArguments`, with the training flags of [`isvqa train`](#isvqa-train)."
            continue
        has_own_signature = not inspect.isclass(thing) or "__init__" in vars(thing)
        if has_own_signature and thing is not IsvqaConfig:  # Its fields are mostly transformers'.
            yield _call(name, thing)
        is_invented = is_dataclass(thing) and str(thing.__doc__).startswith(f"{name}(")
        if thing.__doc__ and not is_invented:
            yield _prose(thing.__doc__)
        if inspect.isclass(thing):
            yield from _members(thing)


def _members(owner: type) -> Iterator[str]:
    """Those with a docstring, and the ways to load and save."""
    ours = [base for base in owner.__mro__[::-1] if base.__module__.startswith("isvqa_hf.")]
    for name, member in {n: own for base in ours for n, own in vars(base).items()}.items():
        is_property = isinstance(member, property | cached_property)
        if not (is_property or inspect.isroutine(member)):
            continue
        is_public = name == "__call__" or not name.startswith("_")
        if is_public and (member.__doc__ or name.endswith("_pretrained")):
            path = f"{owner.__name__}.{name}"
            heading = f"`{path}`" if is_property else _call(path, getattr(owner, name))
            yield f"**{heading}**"
            if member.__doc__:
                yield _prose(member.__doc__)


def _call(name: str, function: Any) -> str:
    """Without the types, whose spelling differs between versions of Python."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return f"`{name}{inspect.Signature(parameters)}`"


def _prose(docstring: str) -> str:
    """A docstring as Markdown, with its `Args:` section as a list."""
    text, _, arguments = inspect.cleandoc(docstring).partition("Args:\n")
    items = re.split(r"^ {4}(?=\S)", arguments, flags=re.M)[1:]
    pairs = (" ".join(item.split()).partition(": ") for item in items)
    listed = "\n".join(f"- `{names}`: {meaning}" for names, _, meaning in pairs)
    return "\n\n".join(filter(None, [text.strip(), listed]))


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
