"""The ISVQA layout (Bansal et al., 2020): `{"metadata": ..., "data": [...]}`."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from isvqa_hf.data.json_records import records
from isvqa_hf.data.photo_paths import PHOTO_SUFFIXES, first_existing
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example


def read_isvqa(documents: dict[Path, dict[str, Any]], image_root: Path | None) -> list[Example]:
    if len(documents) > 1:
        raise IsvqaError(f"{', '.join(map(str, documents))}: give one ISVQA file at a time.")
    [(path, content)] = documents.items()
    find_photo = cache(partial(_find_photo, image_root or path.parent))
    return [
        Example(
            question_id=record.text("question_id"),
            question=record.text("question_str"),
            images=tuple(map(find_photo, record.texts("image_names"))),
            answers=record.texts("answers") if "answers" in record.fields else (),
            accuracy_rule="isvqa",
            source=record.place,
        )
        for record in records(path, content["data"])
    ]


def _find_photo(image_root: Path, name: str) -> str:
    # The official files leave the extension out.
    suffixes = [""] if name.lower().endswith(PHOTO_SUFFIXES) else [".jpg", ".png"]
    return first_existing(image_root, [name + suffix for suffix in suffixes])
