"""From the data files and datasets that a user names to `Example`s, whatever the format."""

import gc
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from isvqa_hf.data.formats import JsonReader, open_json, read_vqa
from isvqa_hf.data.reading import ReadOptions, too_many_questions
from isvqa_hf.data.tables import TABLE_READERS, read_xlsx
from isvqa_hf.data.tables.arrow import (
    choose_split,
    holds_examples,
    open_dataset,
    stored_examples,
    table_of_dataset,
)
from isvqa_hf.data.tables.base import Table, text_of
from isvqa_hf.data.tables.examples import table_examples
from isvqa_hf.data.tables.journal import require_up_to_date
from isvqa_hf.data.tables.json_rows import Document
from isvqa_hf.data.tables.unfolding import unfold_chats, unfold_tasks
from isvqa_hf.data.tables.wide import unfold_checklist
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_QUESTIONS
from isvqa_hf.records import Example
from isvqa_hf.utils.files import PathLike

if TYPE_CHECKING:
    from datasets import Dataset

Source: TypeAlias = Union[PathLike, Sequence[PathLike], Sequence[Example], "Dataset"]

_LONGEST_REFERENCE = 64  # VLMEvalKit's own line between another row's index and a photo.


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def names_a_file(path: Path) -> bool:
    return format_suffix(_with_part(path)[0]) in (*TABLE_READERS, ".json")


def open_sources(
    files: Source, reading: ReadOptions, usual_split: str | None = None
) -> Iterator[Table | Callable[[], list[Example]]]:
    """Each table, or for one of the field's formats the function that reads it."""
    if hasattr(files, "column_names"):
        dataset = choose_split("dataset", files, None, usual_split)
        if holds_examples(dataset):
            yield partial(stored_examples, dataset)
        else:
            yield _one_row_a_question(table_of_dataset("dataset", dataset), reading)
        return
    names: list[Any] = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not names:
        raise IsvqaError("No data file is named. Give at least one.")
    if isinstance(names[0], Example):
        yield names.copy
        return
    vqa = []  # Its questions and annotations are read together, after the other files.
    for path in (Path(name).expanduser() for name in names):
        is_dataset = _with_part(path)[0].is_dir() or _may_be_on_the_hub(path)
        opened = (
            _open_dataset(path, reading, usual_split) if is_dataset else open_file(path, reading)
        )
        if isinstance(opened, Table):
            yield _one_row_a_question(opened, reading)
            continue
        for reader, document in opened:
            if reader is read_vqa:
                vqa.append(document)
            else:
                yield partial(reader, [document], reading)
    if vqa:
        yield partial(read_vqa, vqa, reading)


def open_tables(files: Source, reading: ReadOptions) -> list[Table] | None:
    """None unless all of the files are tables. Their rows are the examples, in order."""
    sources = list(open_sources(files, reading))
    tables = [source for source in sources if isinstance(source, Table)]
    return tables if len(tables) == len(sources) else None


def column_cells(files: Source, reading: ReadOptions, column: str) -> list[str] | None:
    """Each question's cell in a column, if all of the files are tables that have it."""
    tables = open_tables(files, reading)
    if not tables or any(column not in table.columns for table in tables):
        return None
    return [text_of(row.get(column), place) for table in tables for place, row in table.rows]


def open_file(name: Path, reading: ReadOptions) -> Table | list[tuple[JsonReader, Document]]:
    path, sheet = _with_part(name)
    if not path.is_file():
        raise IsvqaError(f"{path}: there is no such file. Check the path.")
    if not names_a_file(path):
        raise IsvqaError(
            f"{path}: this kind of file is not read. Save it as .csv (UTF-8) or .xlsx."
        )
    read = TABLE_READERS.get(format_suffix(path), open_json)
    if sheet and read is not read_xlsx:
        raise IsvqaError(f"{path} has no sheets or splits. Leave out :{sheet}")
    if path.suffix.lower() == ".csv":
        require_up_to_date(path, reading)
    opened = read_xlsx(path, reading, sheet) if sheet else read(path, reading)
    return replace(opened, folder=path.parent) if isinstance(opened, Table) else opened


def _open_dataset(
    name: Path, reading: ReadOptions, usual_split: str | None
) -> Table | list[tuple[JsonReader, Document]]:
    path, part = _with_part(name)
    if metadata := _image_folder_metadata(path, part or usual_split):
        return open_file(metadata, reading)
    # A Hub name keeps its slash on Windows too.
    table = table_of_dataset(name.as_posix(), open_dataset(path.as_posix(), part, usual_split))
    return replace(table, folder=path) if path.is_dir() else table


def _one_row_a_question(table: Table, reading: ReadOptions) -> Table:
    if table.separator == "\t" and {"index", "image"} <= set(table.columns):
        return _with_shared_photos(table)
    table = unfold_tasks(table)
    if "question" in reading.renamed:
        return table
    return unfold_checklist(unfold_chats(table), reading)


def _with_shared_photos(table: Table) -> Table:
    """To save space, VLMEvalKit's files may give another row's index in place of its photo."""
    rows = list(table.rows)
    held = {row["index"]: row["image"] for _, row in rows if len(row["image"]) > _LONGEST_REFERENCE}
    for _, row in rows:
        row["image"] = held.get(row["image"], row["image"])
    return replace(table, rows=rows)


def _with_part(path: Path) -> tuple[Path, str | None]:
    """`book.xlsx:Sheet2` names a sheet, and `owner/name:config:test` a config and a split."""
    name, colon, part = path.name.rpartition(":")
    if not (colon and name) or path.exists():
        return path, None
    whole, earlier = _with_part(path.with_name(name))
    return whole, f"{earlier}:{part}" if earlier else part


def _may_be_on_the_hub(name: Path) -> bool:
    """Not "data/typo" where "data" is a folder here, nor "dta/train.csv"."""
    path = _with_part(name)[0]
    is_name = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", path.as_posix())
    return bool(is_name) and not path.parent.is_dir() and not names_a_file(path)


def _image_folder_metadata(folder: Path, split: str | None) -> Path | None:
    """Read as any table, because datasets' own loader would alter its answers."""
    if found := [*folder.glob("metadata.*")]:
        return found[0]
    parts = {file.parent.name: file for file in sorted(folder.glob("*/metadata.*"))}
    return choose_split(str(folder), parts, split, None) if parts else None


def read_examples(
    files: Source,
    image_root: PathLike | None = None,
    *,
    encoding: str | None = None,
    columns: Mapping[str, str] | Sequence[str] | None = None,
    usual_split: str | None = None,
) -> list[Example]:
    """Read tables, datasets or the field's formats, in order. Any bad row is an error."""
    reading = ReadOptions(image_root, encoding, columns)
    examples = read_good_rows(files, reading, usual_split)
    reading.problems.stop_on_errors()
    return examples


def read_good_rows(
    files: Source, reading: ReadOptions, usual_split: str | None = None
) -> list[Example]:
    """Bad rows go into `reading.problems`. A file that cannot be read at all is an error.

    Args:
        usual_split: The part of a dataset to read if the user named none.
    """
    parts: list[list[Example]] = []
    count = 0
    with _no_cycle_collection():
        for source in open_sources(files, reading, usual_split):
            part = table_examples(source, reading, count) if isinstance(source, Table) else source()
            parts.append(part)
            if (count := count + len(part)) > MAX_QUESTIONS:
                raise too_many_questions(part[-1].source)
        return parts[0] if len(parts) == 1 else _joined(parts)


def _joined(parts: list[list[Example]]) -> list[Example]:
    """Where two files use one id, every id gets its file's number in front, as in `2:17`."""
    ids = [{example.question_id for example in part} for part in parts]
    if len(set().union(*ids)) == sum(map(len, ids)):
        return [example for part in parts for example in part]
    return [
        replace(example, question_id=f"{number}:{example.question_id}")
        for number, part in enumerate(parts, start=1)
        for example in part
    ]


@contextmanager
def _no_cycle_collection() -> Iterator[None]:
    """Reading makes millions of objects that stay, which Python would search again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
