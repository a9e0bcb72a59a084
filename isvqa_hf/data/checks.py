"""What must hold before long work starts."""

import os
from collections.abc import Sequence

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Example


def require_answers(examples: Sequence[Example]) -> None:
    unanswered = [example for example in examples if not example.answers]
    if len(unanswered) == len(examples):
        raise IsvqaError(
            f"{unanswered[0].source}: neither this question nor any other has an answer. A table "
            "needs an 'answer' or 'answers' column; VQA questions need their annotations file."
        )
    if unanswered:
        raise IsvqaError(
            f"{unanswered[0].source}: the answer is blank{_and_others(len(unanswered))}. "
            "Fill it in or remove the row."
        )


def require_photos(examples: Sequence[Example]) -> dict[str, str]:
    """Each photo's path, with the place that first names it."""
    places: dict[str, str] = {}
    for example in examples:
        for path in filter(None, example.images):
            places.setdefault(path, example.source)
    if missing := [path for path in places if not os.path.isfile(path)]:
        raise IsvqaError(
            f"{places[missing[0]]}: there is no photo {missing[0]}{_and_others(len(missing))}. "
            "Mend the path, or name the photos' folder with --image_root."
        )
    return places


def _and_others(count: int) -> str:
    return f" (and {count - 1:,} more like it)" if count > 1 else ""
