"""The TSV files of bottom-up attention (Anderson et al., 2018), and LXMERT's longer form."""

import base64
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_FEATURE_BYTES
from isvqa_hf.vision.imports.base import ImportedPhoto, Vocabularies, region_set

# By the number of columns. Width and height swap places between the two.
_LAYOUTS = {
    6: "id width height count boxes features".split(),
    10: "id height width objects confidences attributes _ count boxes features".split(),
}
_CUT_SHORT = "If the file was cut short, copy or download it again."


def read_bottom_up(
    path: Path, vocabularies: Vocabularies, advance: Callable[[int], object]
) -> Iterator[ImportedPhoto]:
    """A line at a time. `advance` hears how many bytes each took."""
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_FEATURE_BYTES), b""), start=1):
            advance(len(line))
            if len(line) == MAX_FEATURE_BYTES:
                raise IsvqaError(
                    f"{path}, line {number}: over {MAX_FEATURE_BYTES:,} bytes. Check the file."
                )
            cells = line.strip().split(b"\t")
            name = cells[0][:300].decode("utf-8-sig", errors="replace")
            if line.strip() and name not in ("image_id", "img_id"):
                yield _photo(name, f"{path}, line {number}, image {name[:60]}", cells, vocabularies)


def _photo(name: str, place: str, cells: list[bytes], vocabularies: Vocabularies) -> ImportedPhoto:
    if len(cells) not in _LAYOUTS:
        raise IsvqaError(f"{place}: there are {len(cells)} columns, not 6 or 10. {_CUT_SHORT}")
    row = dict(zip(_LAYOUTS[len(cells)], cells, strict=True))
    try:
        width, height, count = (int(row[column]) for column in ("width", "height", "count"))
    except ValueError as error:
        raise IsvqaError(
            f"{place}: its size or box count is no whole number. Check the file."
        ) from error

    def array(column: str, dtype: str, *shape: int) -> NDArray[Any]:
        try:
            values = np.frombuffer(base64.b64decode(row[column], validate=True), dtype)
            if count > 0 and values.size:
                return values.reshape(count, *shape)
        except ValueError:
            pass
        raise IsvqaError(f"{place}: its {column} do not fit its {count} boxes. {_CUT_SHORT}")

    detections = []
    if "objects" in row:
        detections = vocabularies.detections(
            place, array("objects", "<i8"), array("confidences", "<f4"), array("attributes", "<i8")
        )
    features, boxes = array("features", "<f4", -1), array("boxes", "<f4", 4)
    regions = region_set(place, features, boxes, (width, height), detections)
    return ImportedPhoto(
        name, place, regions, has_unnamed_labels="objects" in row and not detections
    )
