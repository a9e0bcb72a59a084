"""Answer every question in a data file, or a list of questions about every set in a folder."""

import argparse
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from isvqa_hf.cli import models, options
from isvqa_hf.errors import IsvqaError

if TYPE_CHECKING:
    from isvqa_hf.checklist.job import Progress
    from isvqa_hf.inference.protocol import Predictor
    from isvqa_hf.records import Example

logger = logging.getLogger(__name__)

_OUTPUTS = ("table", "output", "submission")
_SETTINGS = """endpoint request_options max_error doubtful_below region_budget prior_correction
instruction image_size image_tiles max_new_tokens swap_images zero_features""".split()
_SECONDS_BETWEEN_SAVES = 15
_PROBLEMS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models.add_model(parser)
    options.add_checklist(parser, beside_data=True)
    options.add_reading(parser)
    parser.add_argument(
        "--output",
        type=Path,
        help="Write ids, answers and scores to this .json or .csv file (default: none).",
    )
    parser.add_argument(
        "--table",
        type=Path,
        help="Write your table with the answers added, or for --photos a row for each set, as .csv "
        "or .xlsx. With --photos, a repeat brings the table up to date (default: none).",
    )
    parser.add_argument(
        "--submission",
        type=Path,
        help="Write a .json file for VQA's evaluation server (default: none).",
    )
    parser.add_argument(
        "--swap_images",
        action="store_true",
        help="Give each question another set's photos, to see what the wording alone gets right "
        "(default: off).",
    )
    parser.add_argument(
        "--zero_features",
        action="store_true",
        help="Set every region's features to zero and keep its box. A chat model, server or "
        "function gets blank photos (default: off).",
    )
    options.add_region_store(parser)
    parser.add_argument(
        "--per_device_eval_batch_size",
        type=options.positive,
        metavar="N",
        help="The number of questions in a batch (default: 64, or 16 for a chat model).",
    )
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    """The exit status is 1 if some sets could not be read."""
    from isvqa_hf.data.predictions import check_output

    outputs = {name: path for name in _OUTPUTS if (path := getattr(args, name))}
    if not outputs:
        raise IsvqaError("Say where the answers should go: add --output, --table or --submission.")
    if len({path.resolve() for path in outputs.values()}) < len(outputs):
        raise IsvqaError("Two of --output, --table and --submission are one file. Change one.")
    if args.output:
        check_output(args.output)
    if args.data and (args.questions or args.name_pattern):
        raise IsvqaError("--questions and --name_pattern are for --photos. Leave them out.")

    counts = _answer_folder(args) if args.photos else _answer_data(args)
    if counts is None:  # The first process writes and reports.
        return 0
    if args.json:
        options.print_json(counts | {name: str(path) for name, path in outputs.items()})
    else:
        _report(counts, ", ".join(map(str, outputs.values())))
    return 1 if counts.get("problems") else 0


def _answer_data(args: argparse.Namespace) -> dict[str, Any] | None:
    from isvqa_hf.data.checks import photo_places
    from isvqa_hf.data.photos import photo_keys
    from isvqa_hf.data.predictions import answered_table, check_submission
    from isvqa_hf.data.sources import open_tables
    from isvqa_hf.utils.files import require_new_file

    examples = options.read_data(args, args.data)
    if args.table:
        answered_table.check_answered_table(args.table, len(examples))
        require_new_file(args.table, "--table")
        tables = open_tables(args.data, options.reading(args))
        table = answered_table.table_to_answer(tables, examples)
    if args.submission:
        check_submission(args.submission, examples)
    predictor: Any = models.load_predictor(args, args.model, args.max_error)
    is_imported = predictor.has_regions and not predictor.processor.extractors.reads_photos
    if predictor.reads_photos and not (is_imported or args.zero_features):
        photo_keys(photo_places(examples))  # A broken photo is named now, and not after hours.

    progress = _progress(args, predictor)
    with progress.job():
        if (found := _answers(args, predictor, predictor.predict, examples, progress)) is None:
            return None
        _write_predictions(args, found, examples)
        if args.table:
            answered_table.write_answered_table(args.table, table, found, examples)
    abstained = sum(not (p["answer"] or p.get("unusable") or p.get("declined")) for p in found)
    return _counts(found) | ({} if args.max_error is None else {"abstained": abstained})


def _answer_folder(args: argparse.Namespace) -> dict[str, Any] | None:
    from isvqa_hf.checklist.folder import PhotoFolder
    from isvqa_hf.checklist.job import digest
    from isvqa_hf.checklist.questions import Checklist
    from isvqa_hf.checklist.table import AnswerTable, read_sets
    from isvqa_hf.data.predictions.answered_table import check_answered_table
    from isvqa_hf.limits import MAX_QUESTIONS

    if args.submission:
        raise IsvqaError("A submission answers VQA's own questions. Give them with --data.")
    folder = PhotoFolder.read(args.photos, args.name_pattern)
    written = args.questions and Checklist.from_file(args.questions, options.reading(args).encoding)
    if args.table:
        check_answered_table(args.table, len(folder.sets))
    predictor = models.load_predictor(args, args.model, args.max_error)
    checklist = written or predictor.checklist
    if not (checklist and checklist.is_fixed):
        raise IsvqaError(f"{args.model} has no checklist of its own. Give one with --questions.")
    questions = checklist.questions
    if len(folder.sets) * len(questions) > MAX_QUESTIONS:
        raise IsvqaError(
            f"{args.photos}: that is over {MAX_QUESTIONS:,} answers. Take a part of it."
        )

    def about(names: Sequence[str]) -> "Sequence[Example]":
        asked = [example for name in names for example in folder.about(name, questions)]
        return predictor.with_kinds(checklist.applied_to(asked))

    # A list that was only inferred stays out of the header, so that a person may add to it.
    headers = {
        e.question: f"{e.question} {e.kind}"
        if e.kind and e.kind.name == "amount"
        else (written.with_kind(e.question) if written else e.question)
        for e in about(list(folder.sets)[:1])
    }
    progress = _progress(args, predictor)
    with progress.job():
        system = digest([progress.system, headers])
        table = AnswerTable(args.table, folder, headers, system) if args.table else None
        sets = read_sets(folder, table.sets_to_read() if table else list(folder.sets))
        names = [
            name
            for name, read in sets.items()
            if (table.needs_answers(name, read) if table else not read.problem)
        ]
        examples = about(names)
        found = _answers(args, predictor, predictor.answer_checklists, examples, progress)
        if found is None:
            return None
        _write_predictions(args, found, examples)
        if table:
            size = len(questions)
            table.write(sets, {n: found[i * size : (i + 1) * size] for i, n in enumerate(names)})
    problems = {name: read.problem for name, read in sets.items() if read.problem}
    return _counts(found) | {
        "doubtful": sum(answer["needs_person"] for answer in found),
        "sets": len(names),
        "unchanged": len(folder.sets) - len(names) - len(problems),
        "problems": problems,
    }


def _progress(args: argparse.Namespace, predictor: "Predictor") -> "Progress":
    """Answers are kept for one system with one set of settings, whatever it is called."""
    from isvqa_hf.checklist.job import Progress, digest
    from isvqa_hf.utils.checksums import checksum

    script, _, function = args.model.rpartition(":")
    system: list[str] = [args.model]
    if script.endswith(".py"):
        system = [function, checksum(Path(script).expanduser())]
    elif not args.endpoint and (folder := Path(predictor.folder or args.model)).is_dir():
        files = sorted(p for p in folder.iterdir() if p.suffix in (".json", ".safetensors"))
        system = list(map(checksum, files))
    output = next(filter(None, (getattr(args, name) for name in _OUTPUTS)))
    return Progress(
        output, digest([system, bool(args.photos), [getattr(args, n) for n in _SETTINGS]])
    )


def _answers(
    args: argparse.Namespace,
    predictor: "Predictor",
    answer: Callable[..., Sequence[Any]],
    examples: "Sequence[Example]",
    progress: "Progress",
) -> list[Any] | None:
    """Of several processes, the first gets them all and the others None."""
    from isvqa_hf.data.splits import swap_image_sets
    from isvqa_hf.inference.writers import FunctionPredictor

    # A function gains nothing from batches. A server keeps its replies itself, and must see all
    # the questions to keep to --max_requests.
    seconds = 0 if isinstance(predictor, FunctionPredictor) else _SECONDS_BETWEEN_SAVES
    how = args.region_store, args.per_device_eval_batch_size, args.zero_features

    def work(own: "Sequence[Example]") -> list[Any]:
        return progress.answers(
            own, lambda part: answer(part, *how), None if args.endpoint else seconds
        )

    for line in predictor.handover().advice:
        logger.info("%s", line)
    shown = swap_image_sets(examples) if args.swap_images and examples else examples
    if "WORLD_SIZE" not in os.environ:  # Spares a function or a server the import of torch.
        return work(shown)

    from isvqa_hf.utils.hardware import share_out

    return share_out(shown, work, use_cpu=predictor.device.type == "cpu")


def _write_predictions(
    args: argparse.Namespace, found: list[Any], examples: "Sequence[Example]"
) -> None:
    from isvqa_hf.data.predictions import write_predictions, write_submission

    if args.output and found:
        write_predictions(args.output, found, examples)
    if args.submission:
        write_submission(args.submission, found)


def _counts(found: Sequence[Any]) -> dict[str, Any]:
    notes = ("unusable", "declined", "unfamiliar")
    return {"count": len(found), **Counter(note for p in found for note in notes if p.get(note))}


def _report(counts: dict[str, Any], files: str) -> None:
    print(f"Wrote {counts['count']:,} answers to {files}")
    sentences = {
        "doubtful": "are marked as doubtful. To train on a row, correct it or mark it as checked.",
        "abstained": "are blank: the model is not sure enough for --max_error.",
        "unusable": "are blank: the reply was refused, filtered or cut off at --max_new_tokens.",
        "declined": "are blank: the reply did not fit the kind, or the question was declined.",
        "unfamiliar": "are about a question, or a size of set, that is unlike the training data.",
        "unchanged": "sets needed no new answers.",
    }
    for name in filter(counts.get, sentences):
        print(f"{counts[name]:,} {sentences[name]}")
    if problems := counts.get("problems"):
        lines = [f"{name}: {cause}" for name, cause in problems.items()]
        if (more := len(lines) - _PROBLEMS_SHOWN) > 0:
            lines[_PROBLEMS_SHOWN:] = [f"And {more:,} more."]
        logger.error("Sets that could not be read: %s", f"{len(problems):,}")
        for line in lines:
            logger.error("  %s", options.printable(line))
