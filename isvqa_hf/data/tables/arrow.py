"""Parquet files and `datasets` datasets, whose cells may be photos or class numbers."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from isvqa_hf.data.reading import ReadOptions, too_many_questions
from isvqa_hf.data.tables.base import Table, column_names
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.kinds import Kind
from isvqa_hf.limits import MAX_QUESTIONS
from isvqa_hf.records import Example

_ROWS_AT_ONCE = 64  # They may hold photos.
_FIELDS = [field.name for field in fields(Example)]


def read_parquet(path: Path, reading: ReadOptions) -> Table:
    import pyarrow
    from pyarrow import parquet

    def unreadable(error: Exception) -> IsvqaError:
        return IsvqaError(f"{path}: cannot be read as Parquet ({error}). Copy or save it again.")

    def batches() -> Iterator[Any]:
        try:
            yield from file.iter_batches(_ROWS_AT_ONCE)
        except (pyarrow.ArrowException, OSError) as error:
            raise unreadable(error) from error

    try:
        file = parquet.ParquetFile(path)
        written_by_datasets = (file.schema_arrow.metadata or {}).get(b"huggingface", "{}")
        features = json.loads(written_by_datasets).get("info", {}).get("features", {})
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise unreadable(error) from error
    return _table(str(path), file.schema_arrow.names, file.metadata.num_rows, batches(), features)


def holds_examples(dataset: Any) -> bool:
    """Whether `to_dataset` made it, so that its rows have been read and checked already."""
    return hasattr(dataset, "__len__") and set(_FIELDS) <= set(dataset.column_names)


def stored_examples(dataset: Any) -> list[Example]:
    columns = dataset.with_format("arrow")[:].select(_FIELDS).to_pydict()
    for name in ("images", "answers", "options"):
        columns[name] = map(tuple, columns[name])
    columns["kind"] = (kind and Kind.from_json(kind) for kind in columns["kind"])
    return list(map(Example, *map(columns.get, _FIELDS)))


def table_of_dataset(name: str, dataset: Any) -> Table:
    """In Arrow's form, so that photos come as their files' bytes and are not decoded."""
    if not hasattr(dataset, "__len__"):
        raise IsvqaError(f"{name} is streamed. Load it without streaming, or a part of it.")
    batches = dataset.with_format("arrow").iter(_ROWS_AT_ONCE)
    return _table(name, dataset.column_names, len(dataset), batches, dataset.features.to_dict())


def _table(
    name: str, headers: list[str], length: int, batches: Iterable[Any], features: Mapping[str, Any]
) -> Table:
    if length > MAX_QUESTIONS:
        raise too_many_questions(name)
    columns = column_names(name, headers)
    classes = [_class_names(features.get(header)) for header in headers]

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        records = (record for batch in batches for record in batch.to_pylist())
        for number, record in enumerate(records, start=1):
            cells = map(_named, (record[header] for header in headers), classes)
            yield f"{name}, row {number}", dict(zip(columns, cells, strict=True))

    return Table(name, columns, rows(), headers)


def _class_names(feature: Any) -> list[str] | None:
    if not isinstance(feature, dict):
        return None
    if feature.get("_type") == "ClassLabel":
        return feature["names"]
    return _class_names(feature.get("feature"))


def _named(cell: Any, names: list[str] | None) -> Any:
    if names is None or cell is None:
        return cell
    if isinstance(cell, list):
        return [_named(item, names) for item in cell]
    return names[cell] if 0 <= cell < len(names) else None  # -1 is how datasets says "no label".


# Through these, datasets would turn the answer "None" into nothing and "02" into 2.
_ALTERING_BUILDERS = ("csv", "json", "text")


def open_dataset(name: str, part: str | None, usual_split: str | None) -> Any:
    """`part` is a split, a config or `config:split`. Without a split, `usual_split` is taken."""
    import datasets

    try:
        if any(Path(name, file).is_file() for file in ("state.json", "dataset_dict.json")):
            return choose_split(name, datasets.load_from_disk(name), part, usual_split)
        return _prepare_split(name, part, usual_split)
    except IsvqaError:
        raise
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = cause_of(error)
        raise IsvqaError(
            f"{name} is no data file, and cannot be loaded as a dataset ({cause}). "
            "Check the path, or the name and your connection."
        ) from error


def _prepare_split(name: str, part: str | None, usual_split: str | None) -> Any:
    import datasets

    configs = datasets.get_dataset_config_names(name)
    config, _, split = (part or "").rpartition(":")
    if not config and split in configs:
        config, split = split, ""
    try:
        builder = datasets.load_dataset_builder(name, config or None)
    except ValueError as error:
        if config in configs or (not config and len(configs) == 1):
            raise
        raise IsvqaError(
            f"{name} has the configs {', '.join(configs)}. Choose one, as in {name}:{configs[0]}"
        ) from error
    if builder.name in _ALTERING_BUILDERS:
        raise IsvqaError(f"{name} holds {builder.name} files. Name the one file to read.")
    name = f"{name}:{config}" if config else name
    if not builder.config.data_files:  # Offline, datasets offers what it has already prepared.
        builder.download_and_prepare()
        return choose_split(name, builder.as_dataset(), split or None, usual_split)
    by_split = {str(key): list(files) for key, files in builder.config.data_files.items()}
    files = choose_split(name, by_split, split or None, usual_split)
    # The builder itself would download and prepare every split.
    return datasets.load_dataset(
        builder.name, data_files=files, features=builder.info.features, split="train"
    )


def choose_split(name: str, loaded: Any, split: str | None, usual_split: str | None) -> Any:
    splits = loaded if isinstance(loaded, dict) else {}
    if split is None and len(splits) <= 1:
        return next(iter(splits.values()), loaded)
    if (chosen := split or usual_split) in splits:
        return splits[chosen]
    if not splits:
        raise IsvqaError(f"{name} has no splits. Leave out :{split}")
    raise IsvqaError(
        f"{name} has the splits {', '.join(splits)}. Choose one, as in {name}:{next(iter(splits))}"
    )
