"""Draw synthetic scenes, train on them and see whether the model looks. No download."""

import argparse
import os
import shlex
import shutil
import sys
from itertools import count
from pathlib import Path

from isvqa_hf.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output_dir",
        type=Path,
        help="The model folder (default: runs/demo, then runs/demo-2 and so on).",
    )
    parser.add_argument("--seed", type=int, default=0, help="The random seed (default: 0).")
    parser.add_argument(
        "--scenes",
        type=options.positive,
        help="The number of training scenes to draw (default: 3000).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from isvqa_hf.api.demo import run_demo

    options.hide_library_progress()
    folder = args.output_dir or _unused_folder()
    result = run_demo(folder, args.seed, args.scenes)

    sample = result.sample
    photos = [str(folder / os.path.relpath(path, folder)) for path in sample.images if path]
    line = shlex.join([_own_program(), "ask", str(folder), sample.question, *photos])
    if args.json:
        two_views = result.two_views and result.two_views.as_dict()
        extras = {
            "two_views": two_views,
            "synthetic": True,
            "ask": line,
            "report": str(result.report),
        }
        options.print_json(result.overall.as_dict() | extras)
        return
    print(f"Synthetic test scenes: {result.overall}")
    if result.two_views:
        print(f"Of those, the ones that need two views: {result.two_views}")
    print(f"\n{result.verdict} See how in {result.report}")
    print(f"The model is in {folder}. Try it (the truth is {sample.answers[0]}):\n\n  {line}")


def _unused_folder() -> Path:
    folders = (Path("runs", "demo" if number == 1 else f"demo-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())


def _own_program() -> str:
    """`make demo` runs in an environment that the user's shell has not activated."""
    beside_python = Path(sys.executable).with_name("isvqa")
    is_local = beside_python.is_relative_to(Path.cwd()) and not shutil.which("isvqa")
    return os.path.relpath(beside_python) if is_local else "isvqa"
