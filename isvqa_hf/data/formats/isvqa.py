"""The ISVQA layout (Bansal et al., 2020): `{"metadata": ..., "data": [...]}`."""

from functools import cache
from typing import Any

from isvqa_hf.data.formats.json_records import Document, Record
from isvqa_hf.data.photo_paths import PHOTO_SUFFIXES
from isvqa_hf.data.reading import Reading
from isvqa_hf.records import Example


def read_isvqa(documents: list[Document], reading: Reading) -> list[Example]:
    [document] = documents
    finder = reading.finder(document.path.parent)

    @cache
    def find_photo(name: str) -> str:
        # The official files leave the extension out.
        suffixes = [""] if name.lower().endswith(PHOTO_SUFFIXES) else [".jpg", ".png"]
        return finder.first_existing([name + suffix for suffix in suffixes])

    def read(position: int, place: str, item: Any) -> Example:
        record = Record(item, place)
        return Example(
            question_id=record.text("question_id"),
            question=record.text("question_str"),
            images=tuple(map(find_photo, record.texts("image_names"))),
            answers=record.texts("answers") if "answers" in record.fields else (),
            accuracy_rule="isvqa",
            source=place,
        )

    return reading.collect(document.rows(), read)
