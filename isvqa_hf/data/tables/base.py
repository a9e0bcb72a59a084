"""A table as its file holds it: finding its header, and reading its cells."""

import ast
import base64
import binascii
import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from isvqa_hf.data.photo_paths import PhotoFinder, starts_as_photo, with_pages
from isvqa_hf.data.reading import Problems, ReadOptions
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import has_kind
from isvqa_hf.text import plain_text, whole_number
from isvqa_hf.utils.files import atomic_write, parse_json

ROWS_SEARCHED_FOR_HEADER = 50
CHECKED = "checked"  # Where a person marks the rows of a model's table.
# What `predict` and `label` write beside a checklist's answers. Some of it quotes a question.
_OWN_COLUMN = re.compile(
    rf"(confidence|status|model)_?\(.*\)|{CHECKED}\??|doubtful|problem|earlier|fingerprint|revision"
)
# The fields in which Label Studio's controls hold their values.
_CONTROLS = ("choices", "text", "number", "rating", "datetime", "taxonomy")
_PRINTED_CONTROL = re.compile(rf'\s*\[?\s*\{{\s*"({"|".join(_CONTROLS)})"\s*:')
_NAMES_PHOTOS = re.compile(r"(image|photo|picture|img|file)s?(_?(\d+|names?|paths?|file|id))?")


@dataclass(frozen=True)
class Table:
    name: str
    columns: list[str]  # As `column_name` spells them.
    rows: Iterable[tuple[str, dict[str, Any]]]  # Each with its place, such as "file, row 3".
    headers: Sequence[str] | None = None  # The columns as the file spells them.
    separator: str = ","
    folder: Path = Path()  # Where its photo paths start, unless the user named another.
    questions: Sequence[str] = ()  # The headers that were unfolded, if it had one for each.


@dataclass(frozen=True)
class Unreadable:
    """A cell that is a mistake only if its column is used."""

    cause: str
    shown: str = ""


def column_name(header: object) -> str:
    name = plain_text(str(header)).strip().lower()
    return re.sub(r"[\s_-]+", "_", re.sub(r"\W?\(s\)", "s", name))


def is_own_column(name: str) -> bool:
    return bool(_OWN_COLUMN.fullmatch(name))


def is_question(header: str) -> bool:
    """By its question mark, or by a kind that is written after it."""
    name = column_name(header)
    has_sign = "?" in name or "\u061f" in name or has_kind(header)
    return has_sign and not is_own_column(name)


def column_names(table: str, headers: Iterable[object]) -> list[str]:
    names = list(map(column_name, headers))
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise IsvqaError(f"{table}: two columns are named {repeated[0]!r}. Remove or rename one.")
    return names


def missing_column(
    table: object, wanted: str, found: Sequence[str], flag: str = "--columns"
) -> IsvqaError:
    shown = ", ".join(repr(name[:40]) for name in found[:12] if name)
    example = ', as in --columns "image=Photo of the part"' * (wanted == "image")
    return IsvqaError(
        f"{table}: there is no {wanted!r} column, only {shown}. "
        f"Add or rename one, or name yours with {flag}{example}."
    )


def missing_header(
    table: object, rows: Iterable[Sequence[object]], reading: ReadOptions
) -> IsvqaError:
    lines: list[Sequence[object]] = [(), *rows]
    widest = [str(cell) for cell in max(lines, key=len)]
    if reading.header_names == ["question"] and any(map(is_question, widest)):
        return missing_column(table, column_name(reading.renamed.get("image", "image")), widest)
    wanted = column_name(reading.header_names[0])
    return missing_column(table, wanted, list(map(column_name, widest)), reading.FLAG)


def header_rank(
    number: int, cells: Sequence[object], reading: ReadOptions
) -> tuple[int, int] | None:
    """Lower is likelier; None for a row that is no header. A title may be a column's name alone."""
    names = [column_name(cell) for cell in cells]
    if any(column_name(key) in names for key in reading.header_names):
        return 2 * (sum(map(bool, names)) == 1), number
    given = [reading.renamed.get(name, "") for name in ("image", "images")]
    photos = {column_name(name) for own in given for name in (own, *own.split(",")) if name}
    is_checklist = (
        reading.header_names == ["question"]
        and any(is_question(str(cell)) for cell in cells)
        and any(name in photos or _NAMES_PHOTOS.fullmatch(name) for name in names)
    )
    return (1, number) if is_checklist else None


def table_under(
    name: str, header: Sequence[object], lines: Iterable[tuple[int, list[Any]]], problems: Problems
) -> Table:
    """`lines` are the numbered rows below the header, which may be empty or repeat it."""
    names = column_names(name, header)
    width = 1 + max(position for position, column in enumerate(names) if column)
    names = names[:width]
    keys = [column or f"unnamed {position}" for position, column in enumerate(names)]

    def rows() -> Iterator[tuple[str, dict[str, Any]]]:
        for number, cells in lines:
            is_header = (
                cells and column_name(cells[-1 if len(cells) < width else width - 1]) == names[-1]
            )
            if not any(cells) or (is_header and list(map(column_name, cells[:width])) == names):
                continue
            place = f"{name}, row {number}"
            if any(cells[width:]):
                problems.error(
                    "bad row",
                    place,
                    "there are more cells than columns. Give each column a header, and put "
                    "quotes around text that holds the separator.",
                )
                continue
            yield place, dict(zip(keys, cells + [""] * (width - len(cells)), strict=False))

    return Table(name, keys, rows(), [str(cell).strip() for cell in header[:width]])


def text_of(cell: Any, place: str) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, int | float | Decimal):
        return whole_number(str(cell).lower())  # Booleans too.
    if isinstance(cell, Unreadable):
        raise IsvqaError(f"{place}: a cell {cell.cause}")
    raise IsvqaError(f"{place}: a cell holds {cell!r:.60}. Give text or a number.")


def items_of(cell: Any, place: str) -> list[Any]:
    """The parts of a list, of `a|b`, or of `['a', 'b']` as pandas writes a list."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    cell = cell.strip()
    if not (cell.startswith("[") and cell.endswith("]")):
        return list(cell.rstrip("| ").split("|"))
    try:
        items = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        items = None
    # Without commas, as numpy prints an array, Python would join the items into one.
    if re.search(r"""['"]\s+['"]""", cell) or not isinstance(items, list):
        raise IsvqaError(f"{place}: {cell[:60]!r} is no list of text. Join the items with '|'.")
    return items


def is_printed_list(cell: Any) -> bool:
    """Of text or of records. `[1, 2]` may be one answer, such as a position."""
    return isinstance(cell, str) and bool(re.fullmatch(r"""\s*\[\s*['"{].*]\s*""", cell, re.S))


def answers_in(cell: Any, place: str) -> list[str]:
    """Copies of VQA on the Hub keep its records: `[{"answer": ...}]` or `{"answer": [...]}`."""
    if isinstance(cell, str) and "{" in cell[:8] and _PRINTED_CONTROL.match(cell):
        cell = parse_json(cell, place)
    if isinstance(cell, list):
        return [answer for item in cell for answer in answers_in(item, place)]
    if isinstance(cell, dict):
        if "answer" in cell:
            return answers_in(cell["answer"], place)
        cell = _control_value(cell, place)
    answer = whole_number(text_of(cell, place))
    return [answer] if answer else []


def _control_value(cell: dict[str, Any], place: str) -> str:
    """Label Studio's ticks are one person's answer. Of a taxonomy, the last level counts."""
    if len(cell) != 1 or (name := next(iter(cell))) not in _CONTROLS:
        raise IsvqaError(
            f"{place}: a cell holds an object without 'answer'. Give text, or a list of text."
        )
    parts = cell[name] if isinstance(cell[name], list) else [cell[name]]
    leaves = (part[-1] if isinstance(part, list) and part else part for part in parts)
    return ", ".join(text_of(leaf, place) for leaf in leaves)


def photos_in(cell: Any, place: str, finder: PhotoFinder) -> Sequence[str | None]:
    """One item's photos: several for a folder, and None for a blank, which is a missing camera."""
    if isinstance(cell, dict) and cell.keys() & {"bytes", "path"}:  # datasets' form of a photo.
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes):
        return with_pages([_kept_in_cache(cell)])
    name = text_of(cell, place)
    if encoded := base64_photo(name):
        try:
            return with_pages([_kept_in_cache(base64.b64decode(encoded + "=="))])
        except (binascii.Error, ValueError) as error:
            raise IsvqaError(f"{place}: a photo's base64 is broken. Encode it again.") from error
    if "\0" in name:
        raise IsvqaError(f"{place}: {name[:60]!r} is no path. Mend it.")
    try:
        return finder.photos(name) if name else [None]
    except IsvqaError as error:
        raise IsvqaError(f"{place}: {error}") from error


def base64_photo(text: str) -> str | None:
    """The base64 part, if `text` is a photo so encoded, bare or as a data URL."""
    start = re.match(r"(?:data:[\w/+.-]*;base64,)?([A-Za-z0-9+/]{48})", text)
    is_photo = start and starts_as_photo(base64.b64decode(start[1]))
    return text[start.start(1) :] if start and is_photo else None


def _kept_in_cache(photo: bytes) -> str:
    """Everything after reading works on files, so a photo inside a table becomes one."""
    from huggingface_hub import cached_assets_path

    digest = hashlib.sha256(photo).hexdigest()[:32]
    path = cached_assets_path("isvqa_hf", "photos", digest[:2]) / digest
    if not path.exists():
        with atomic_write(path) as draft:
            draft.write_bytes(photo)
    return str(path)
