"""Giving each question its own prediction, even after a table was sorted anew."""

import os
import re
import unicodedata
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from isvqa_hf.data.photo_paths import coco_name, padded_numbers
from isvqa_hf.data.predictions.layouts import ASKED_ABOUT, PredictionFile
from isvqa_hf.data.tables.examples import NO_PHOTO
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example
from isvqa_hf.text import whole_number

DataColumn = Callable[[str], list[str] | None]

_PROMPTS_SEARCHED = 20
_REMEDY = "Predict on this same data file, or restore its order."


def set_labels(sets: Sequence[Sequence[str | None]]) -> list[str]:
    """Each set's photo names, less the folder that all share, which differs between machines."""
    names = [[(path or "").strip().replace("\\", "/") for path in photos] for photos in sets]
    # By characters, because these may be another system's paths; cut at a folder just below.
    shared = os.path.commonprefix([n for photos in names for n in photos if n])  # noqa: RUF071
    start = shared.rfind("/") + 1
    return ["|".join(name[start:] for name in photos) for photos in names]


def in_order_of(
    examples: Sequence[Example], file: PredictionFile, data_column: DataColumn
) -> PredictionFile:
    """The file with one row for each example: by id, and then by what it says was asked."""
    if column := file.id_column:
        given = list(map(whole_number, file.texts(column)))
        file = _reordered(file, given, _ids_like(given, file, examples, data_column))
    elif not (file.question_column or file.first_of("prompt", "input")):
        raise IsvqaError(
            f"{file.path}: nothing says which question each prediction answers. Add a "
            "'question_id' column, or name yours with --prediction_columns question_id=NAME."
        )
    elif len(file.rows) != len(examples):
        raise IsvqaError(f"{_counts(file, examples)} Predict on this same data file.")
    return _by_content(file, examples)


def _ids_like(
    given: list[str], file: PredictionFile, examples: Sequence[Example], data_column: DataColumn
) -> list[str]:
    """The examples' ids, of the kind that the file uses."""
    column, own = file.id_column or "", [whole_number(e.question_id) for e in examples]
    positions = list(map(str, range(len(examples))))

    def kinds() -> Iterator[list[str] | None]:
        if column in ("question_id", file.data_names.get("question_id")):
            yield own
        yield data_column(column)
        yield positions if column == "doc_id" else own
        yield positions if column == "index" else None
        yield from map(data_column, ("index", "id"))

    wanted = Counter(given)
    for ids in filter(None, kinds()):
        if Counter(ids := list(map(whole_number, ids))) == wanted:
            return ids
    raise IsvqaError(
        f"{_counts(file, examples)} "
        f"Questions without a prediction: {_some(Counter(own) - wanted)}. "
        f"Predictions without a question: {_some(wanted - Counter(own))}. "
        "Predict on this same data file."
    )


def _by_content(file: PredictionFile, examples: Sequence[Example]) -> PredictionFile:
    column, blanks = file.question_column, [""] * len(examples)
    asked = [_wording(example.question) for example in examples]
    answered = list(map(_wording, file.texts(column))) if column else asked
    sets = set_labels([example.images for example in examples])
    their_sets = _their_sets(file, examples)
    has_sets = Counter(their_sets) == Counter(sets)
    ours = list(zip(asked if column else blanks, sets if has_sets else blanks, strict=True))
    theirs = list(
        zip(answered if column else blanks, their_sets if has_sets else blanks, strict=True)
    )

    tells_apart = (column and has_sets) or len(set(ours)) == len(ours)
    if theirs != ours and tells_apart and Counter(theirs) == Counter(ours):
        return _reordered(file, theirs, ours)
    is_resorted = Counter(answered) == Counter(asked)
    for n, (place, _) in enumerate(file.rows):
        # A harness may add instructions to the question.
        if asked[n] != answered[n] and (is_resorted or asked[n] not in answered[n]):
            raise _mismatch(place, "another question than", examples[n])
        if has_sets and sets[n] != their_sets[n]:
            raise _mismatch(place, "a question about other photos than", examples[n])
    if their_sets and not has_sets and file.latest(ASKED_ABOUT):
        _check_order_of_sets(file, examples, their_sets, sets)
    if not column:
        _check_prompts(file, examples, asked)
    return file


def _their_sets(file: PredictionFile, examples: Sequence[Example]) -> list[str]:
    column = file.latest(ASKED_ABOUT) or file.first_of("image", "images", "image_path")
    if not column or any((example.images[0] or "").endswith(NO_PHOTO) for example in examples):
        return []
    cells = (row.get(column) for _, row in file.rows)
    return set_labels([[*map(str, c)] if isinstance(c, list) else str(c).split("|") for c in cells])


def _check_order_of_sets(
    file: PredictionFile, examples: Sequence[Example], theirs: list[str], ours: list[str]
) -> None:
    """Without the photos at hand, a folder or a bare id has another name, but sorts alike."""
    ids = [example.question_id for example in examples]
    if len(set(ids)) == len(ids) and ids != list(map(str, range(len(ids)))):
        return  # The table's own ids moved with its rows.

    def ranks(labels: list[str]) -> list[int]:
        def key(label: str) -> list[str]:
            names = (str(c.id) if (c := coco_name(n)) and c.split else n for n in label.split("|"))
            name = "|".join(names).casefold()
            return re.split("[/|.]", padded_numbers(name))

        order = {label: rank for rank, label in enumerate(sorted(set(labels), key=key))}
        return [order[label] for label in labels]

    for n, (their_rank, rank) in enumerate(zip(ranks(theirs), ranks(ours), strict=True)):
        if their_rank != rank:
            hint = f" If you renamed the photos, remove the {ASKED_ABOUT!r} column."
            raise _mismatch(
                file.rows[n][0], "a question about other photos than", examples[n], hint
            )


def _check_prompts(file: PredictionFile, examples: Sequence[Example], asked: list[str]) -> None:
    """A prompt may reword its question, so only one that holds another question is a mistake."""
    if not (column := file.first_of("prompt", "input")):
        return
    prompts = [_wording(str(row.get(column))) for _, row in file.rows]
    questions = set(asked)
    for n in [n for n, prompt in enumerate(prompts) if asked[n] not in prompt][:_PROMPTS_SEARCHED]:
        if any(question in prompts[n] for question in questions):
            raise _mismatch(file.rows[n][0], "another question than", examples[n])


def _reordered(
    file: PredictionFile, theirs: Sequence[Hashable], ours: Sequence[Hashable]
) -> PredictionFile:
    """Rows with equal keys keep their order."""
    waiting: defaultdict[Hashable, deque] = defaultdict(deque)
    for key, row in zip(theirs, file.rows, strict=True):
        waiting[key].append(row)
    return replace(file, rows=[waiting[key].popleft() for key in ours])


def _wording(question: str) -> str:
    """Without what programs change on the way: case, spacing, photo marks and a closing mark."""
    text = re.sub(r"<image[ _]?\d*>|\s", "", unicodedata.normalize("NFKC", question).casefold())
    return text.rstrip("?.")


def _mismatch(place: str, what: str, example: Example, hint: str = "") -> IsvqaError:
    return IsvqaError(
        f"{place}: this answers {what} {example.source} ({example.question[:60]!r}), which has its "
        f"id or position. {_REMEDY}{hint}"
    )


def _counts(file: PredictionFile, examples: Sequence[Example]) -> str:
    return (
        f"{file.path}: its {len(file.rows):,} predictions do not match the "
        f"{len(examples):,} questions."
    )


def _some(ids: Counter[str]) -> str:
    return f"{ids.total():,} (such as id {', '.join(list(ids)[:3])})" if ids else "0"
