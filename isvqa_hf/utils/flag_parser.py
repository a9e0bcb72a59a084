"""Mistakes on the command line, as one message each."""

from argparse import SUPPRESS, Action, ArgumentParser
from collections.abc import Iterable
from itertools import takewhile
from typing import Any, NoReturn

from isvqa_hf.errors import IsvqaError, did_you_mean
from isvqa_hf.utils.plugins import load_plugin_file


class FlagParser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise IsvqaError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def require_known(self, words: Iterable[str], place: str = "") -> None:
        """argparse would report a misspelt flag as a missing one."""
        known = self._option_string_actions
        for word in takewhile("--".__ne__, words):
            if word.startswith("--") and (flag := word.partition("=")[0]) not in known:
                spellings = [name for name in known if "-" not in name[2:]]
                hint = did_you_mean(flag, spellings) or f" See `{self.prog} --help`."
                raise IsvqaError(f"{place}There is no setting {flag}.{hint}")


class LoadPlugin(Action):
    """Imports the file as soon as its flag is read."""

    def __init__(self, option_strings: list[str], dest: str) -> None:
        help = "A Python file that registers backbones, losses or extractors. It can be repeated."
        super().__init__(option_strings, dest, default=SUPPRESS, metavar="FILE.py", help=help)

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        load_plugin_file(values)
        setattr(namespace, self.dest, [*getattr(namespace, self.dest, ()), values])
