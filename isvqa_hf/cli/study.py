"""Train several variants over several seeds, and compare them in one table."""

import argparse
from dataclasses import asdict
from pathlib import Path

from isvqa_hf.cli import options
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("study", type=Path, help="The study's YAML file; see docs/studies.md.")
    parser.add_argument(
        "--output_dir",
        type=Path,
        help="The folder for the runs and the table (default: runs/NAME, after the study's file).",
    )
    parser.add_argument(
        "--data_dir",
        type=Path,
        help="The folder where the paths in the file start (default: the file's own folder).",
    )
    parser.add_argument(
        "--jobs",
        type=options.positive,
        default=1,
        help="The number of runs at a time, which share the processor's cores (default: 1).",
    )
    parser.add_argument(
        "--keep_models",
        action="store_true",
        help="Keep each run's model folder, and not only its answers (default: off).",
    )
    options.add_plugin(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from filelock import FileLock, Timeout

    from isvqa_hf.studies import results, runs, tables
    from isvqa_hf.studies.plan import read_study
    from isvqa_hf.utils.files import require_writable

    options.hide_library_progress()
    study = read_study(args.study, args.data_dir)
    output = (args.output_dir or Path("runs", args.study.stem)).expanduser().absolute()
    require_writable(output)
    taken = [name for name in tables.FILES if (output / name).exists()]
    if taken and not (output / "runs").is_dir():
        raise IsvqaError(f"{output / taken[0]} is not from a study. Choose another --output_dir.")
    data = [runs.Tables(variant) for variant in study.variants]
    asked = [results.questionnaire(study, own) for own in data]
    try:
        lock = FileLock(output / "runs" / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise IsvqaError(f"Another study is running in {output}. Wait for it.") from error
    with lock:
        how = runs.Options(args.jobs, args.keep_models, getattr(args, "plugin", ()))
        runs.complete(study, data, output, how)
        rows = results.rows_of(study, data, asked, output)
        tables.write_results(output, study, rows)
    if args.json:
        options.print_json({"seeds": study.seeds, "rows": list(map(asdict, rows))})
    else:
        print(f"{tables.markdown(study, rows)}\nThe tables and the plot are in {output}")
