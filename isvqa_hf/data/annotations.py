"""From data files to `Example`s, whatever the format."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from isvqa_hf.data.isvqa import read_isvqa
from isvqa_hf.data.table import read_table
from isvqa_hf.data.vqa import read_vqa
from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import PathLike, read_json
from isvqa_hf.records import Example, check_image_set, check_question

JsonReader = Callable[[dict[Path, dict[str, Any]], Path | None], list[Example]]

TABLE_READERS: dict[str, Callable[[Path, Path], list[Example]]] = {
    ".csv": read_table,
    ".tsv": read_table,
    ".txt": read_table,
}
# By the top-level key that gives a format away.
JSON_READERS: dict[str, JsonReader] = {
    "questions": read_vqa,
    "annotations": read_vqa,
    "data": read_isvqa,
}


def format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_examples(
    files: PathLike | Sequence[PathLike], image_root: PathLike | None = None
) -> list[Example]:
    """Read one table, one ISVQA file, or VQA's questions and annotations in either order.

    Photo paths are taken from `image_root`, or else from the folder of the file that names them.
    """
    names = [files] if isinstance(files, str | os.PathLike) else files
    paths = [Path(name).expanduser() for name in names]
    root = None if image_root is None else Path(image_root).expanduser()
    for path in paths:
        if not path.is_file():
            raise IsvqaError(f"{path}: there is no such file. Check the path.")
        if format_suffix(path) not in (*TABLE_READERS, ".json"):
            raise IsvqaError(f"{path}: this kind of file is not read. Save it as .csv (UTF-8).")

    if all(format_suffix(path) == ".json" for path in paths):
        examples = _read_json_files(paths, root)
    elif len(paths) == 1:
        examples = TABLE_READERS[format_suffix(paths[0])](paths[0], root or paths[0].parent)
    else:
        raise IsvqaError(f"{', '.join(map(str, paths))}: give one table, or join them into one.")

    for example in examples:
        check_question(example.question, example.source)
        check_image_set(example.images, example.source)
    return examples


def _read_json_files(paths: list[Path], image_root: Path | None) -> list[Example]:
    documents = {path: read_json(path) for path in paths}
    readers = {_json_reader(path, content) for path, content in documents.items()}
    if len(readers) != 1:
        raise IsvqaError(f"{', '.join(map(str, paths))}: give the files of one data set.")
    return readers.pop()(documents, image_root)


def _json_reader(path: Path, content: Any) -> JsonReader:
    for key, reader in JSON_READERS.items():
        if isinstance(content, dict) and key in content:
            return reader
    raise IsvqaError(
        f"{path}: neither official VQA nor ISVQA JSON: the top level has none of the keys "
        f"{', '.join(JSON_READERS)}. For your own data, use a CSV table."
    )
