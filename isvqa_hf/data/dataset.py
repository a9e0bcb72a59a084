"""From a `datasets.Dataset` to `Example`s, and back."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from datasets import Dataset, Features, List, Value

from isvqa_hf.data.sources import Source, read_examples
from isvqa_hf.records import Example
from isvqa_hf.utils.files import PathLike

Data: TypeAlias = Dataset | Sequence[Example]

# The fields of `Example`. Stated, because inferred types would turn the answer "02" into a number.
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


def examples_of(data: Data, image_root: PathLike | None = None) -> Sequence[Example]:
    """The examples in any dataset that has the columns of a table, such as `images`, `question`
    and `answer`. Its photos may be paths, Pillow images or bytes. Examples pass through."""
    return read_examples(data, image_root) if hasattr(data, "column_names") else data


def load_annotations(
    files: Source,
    image_root: PathLike | None = None,
    *,
    encoding: str | None = None,
    columns: Mapping[str, str] | None = None,
) -> Dataset:
    """`read_examples`, as a dataset with one column for each field of `Example`."""
    return to_dataset(read_examples(files, image_root, encoding=encoding, columns=columns))
