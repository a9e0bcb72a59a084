"""Declaring and checking settings, and mistakes on the command line as one message each."""

from argparse import SUPPRESS, Action, ArgumentParser
from collections.abc import Iterable
from dataclasses import field, fields
from itertools import takewhile
from typing import Any, NoReturn

from isvqa_hf.errors import IsvqaError, did_you_mean
from isvqa_hf.utils.plugins import load_plugin_file

OWN_OPTIONS = ("minimum",)  # Those that argparse does not know.


def flag(default: Any, help: str, **options: Any) -> Any:
    """A dataclass field that is also a command-line flag.

    Args:
        **options: `choices`; in the settings of a backbone or a loss, also `minimum`.
    """
    return field(default=default, metadata={"help": help, **options})


def require_valid(settings: Any) -> None:
    """Check a dataclass against the `choices` and `minimum` of its flags."""
    for own in fields(settings):
        value, choices = getattr(settings, own.name), own.metadata.get("choices")
        if choices and value not in choices:
            raise IsvqaError(f"{own.name} is {value!r}. Use: {', '.join(map(str, choices))}.")
        if "minimum" in own.metadata:
            require_at_least(settings, **{own.name: own.metadata["minimum"]})


def require_at_least(arguments: object, **minimums: float) -> None:
    for name, minimum in minimums.items():
        if (value := getattr(arguments, name)) is not None and not value >= minimum:
            raise IsvqaError(f"--{name} is {value}. Give {minimum} or more.")


def require_shares(arguments: object, *names: str) -> None:
    for name in names:
        if (value := getattr(arguments, name)) is not None and not 0 <= value < 1:
            raise IsvqaError(f"--{name} is {value}. Give a share from 0 to below 1, such as 0.1.")


class FlagParser(ArgumentParser):
    help_flag = "--help"

    def error(self, message: str) -> NoReturn:
        raise IsvqaError(f"{message[0].upper()}{message[1:]}. See `{self.prog} {self.help_flag}`.")

    def require_known(self, words: Iterable[str], place: str = "") -> None:
        """argparse would report a misspelt flag as a missing one."""
        known = self._option_string_actions
        for word in takewhile("--".__ne__, words):
            if word.startswith("--") and (flag := word.partition("=")[0]) not in known:
                spellings = [name for name in known if "-" not in name[2:]]
                hint = did_you_mean(flag, spellings) or f" See `{self.prog} {self.help_flag}`."
                raise IsvqaError(f"{place}There is no setting {flag}.{hint}")


class LoadPlugin(Action):
    """Imports the file as soon as its flag is read."""

    def __init__(self, option_strings: list[str], dest: str) -> None:
        help = "A Python file that registers backbones, losses or extractors. It can be repeated."
        super().__init__(option_strings, dest, default=SUPPRESS, metavar="FILE.py", help=help)

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        load_plugin_file(values)
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, ()), values])
