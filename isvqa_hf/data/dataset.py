"""`Example`s as a `datasets.Dataset`, the form in which data travels to the trainer."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

from datasets import Dataset, Features, List, Value

from isvqa_hf.data.sources import Source, read_examples
from isvqa_hf.records import Example
from isvqa_hf.utils.files import PathLike

# Stated, because inferred types would turn the answer "02" into a number.
FEATURES = Features(
    question_id=Value("string"),
    question=Value("string"),
    images=List(Value("string")),
    answers=List(Value("string")),
    question_type=Value("string"),
    consensus=Value("string"),
    accuracy_rule=Value("string"),
    source=Value("string"),
    answer_type=Value("string"),
    options=List(Value("string")),
    kind={"name": Value("string"), "answers": List(Value("string")), "unit": Value("string")},
    group=Value("string"),
)


def to_dataset(examples: Sequence[Example]) -> Dataset:
    columns = {name: [getattr(example, name) for example in examples] for name in FEATURES}
    columns["kind"] = [kind and kind.to_json() for kind in columns["kind"]]
    return Dataset.from_dict(columns, features=FEATURES)


def to_examples(dataset: Dataset) -> list[Example]:
    columns = [name for name in FEATURES if name in dataset.column_names]
    return [Example.from_row(row) for row in dataset.select_columns(columns).to_list()]


def load_annotations(
    files: Source,
    image_root: PathLike | None = None,
    *,
    encoding: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Dataset:
    """`read_examples`, as a dataset with one column for each field of `Example`."""
    return to_dataset(read_examples(files, image_root, encoding=encoding, columns=columns))


Data: TypeAlias = Dataset | Sequence[Example]

# A dataset's rows never change: its methods return new datasets.
_EXAMPLES: WeakKeyDictionary[Dataset, Sequence[Example]] = WeakKeyDictionary()


def examples_of(data: Data) -> Sequence[Example]:
    if not isinstance(data, Dataset):
        return data
    if data not in _EXAMPLES:
        _EXAMPLES[data] = to_examples(data)
    return _EXAMPLES[data]


def holding(dataset: Dataset, examples: Sequence[Example]) -> Dataset:
    """Note that `dataset` was made from `examples`."""
    _EXAMPLES[dataset] = examples
    return dataset
