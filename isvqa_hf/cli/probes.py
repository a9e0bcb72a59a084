"""Write the report's probes as one table, for a system that only its owner can run."""

import argparse
from collections import Counter
from pathlib import Path

from isvqa_hf.cli import options
from isvqa_hf.errors import IsvqaError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_data(parser)
    parser.add_argument("--output", required=True, type=Path, help="The .jsonl table to write.")
    options.add_probe_questions(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from dataclasses import replace

    from isvqa_hf.auditing.probes import exported_probes, questions_of
    from isvqa_hf.data.checks import require_answers
    from isvqa_hf.data.tables.writer import write_json_lines
    from isvqa_hf.utils.files import require_new_file

    if args.output.suffix.lower() != ".jsonl":
        raise IsvqaError(f"{args.output}: the probes are written as .jsonl. End its name so.")
    require_new_file(args.output, "--output")
    require_answers(examples := options.read_data(args, args.data))
    probes = exported_probes(examples, args.probe_questions, args.output.parent)
    write_json_lines(
        args.output, [replace(e, answers=(), consensus=None) for e in questions_of(probes)]
    )
    counts = Counter({name: len(probe.positions) for name, probe in probes.items()})
    if args.json:
        options.print_json({"output": str(args.output), "questions": counts})
        return
    print(*(f"{count:9,}  {name}" for name, count in counts.items()), sep="\n")
    print(
        f"Wrote {counts.total():,} questions to {args.output}, without their answers. Give the "
        "system's answers to `isvqa report --probe_predictions`, with the same data."
    )
