"""The `isvqa` command. Each command imports what it needs only when it runs."""

import io
import logging
import os
import sys
from argparse import Namespace
from collections.abc import Sequence

from isvqa_hf import __version__
from isvqa_hf.cli import (
    ask,
    check,
    compare,
    demo,
    extract,
    generate,
    label,
    predict,
    pretrain,
    probes,
    push,
    report,
    score,
    serve,
    split,
    study,
    train,
)
from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.flags import FlagParser
from isvqa_hf.utils.threads import limit_spinning

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (
        demo,
        check,
        split,
        extract,
        train,
        predict,
        label,
        ask,
        score,
        report,
        compare,
        probes,
        study,
        push,
        serve,
        generate,
        pretrain,
    )
}
# Their flags are transformers', so they have a parser of their own.
_TRAINING_COMMANDS = ("train", "pretrain")


def main(argv: Sequence[str] | None = None) -> int:
    limit_spinning()
    _log_to_stderr()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal can show every answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv)) or 0
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return 141  # As for any program that SIGPIPE ends.
    except (IsvqaError, OSError) as error:
        print(f"isvqa: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("isvqa: interrupted", file=sys.stderr)
        return 130


def _dispatch(argv: list[str]) -> int | None:
    if argv and argv[0] in _TRAINING_COMMANDS:
        return _COMMANDS[argv[0]].run(argv[1:])
    parser = FlagParser(prog="isvqa", description="Answer questions about sets of images.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=command.__doc__, description=command.__doc__, allow_abbrev=False
        )
        if name not in _TRAINING_COMMANDS:
            command.add_arguments(subparser)
    if argv and argv[0] in _COMMANDS:
        subparsers.choices[argv[0]].require_known(argv[1:])
    # `when_done` is for what may go only once all has succeeded, such as a server's kept replies.
    args = parser.parse_args(argv, Namespace(when_done=[]))
    status = _COMMANDS[args.command].run(args)
    for finish in args.when_done:
        finish()
    return status


def _log_to_stderr() -> None:
    logger = logging.getLogger("isvqa_hf")
    logger.handlers = [logging.StreamHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
