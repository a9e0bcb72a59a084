"""How a question and its photos are put to a model that writes, wherever that model runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

from PIL import Image

from isvqa_hf.choices import lettered
from isvqa_hf.data.photos import Photo, open_photo
from isvqa_hf.kinds import Kind

REASONING_TOKENS = 8192  # For a reply that may begin with reasoning, unless the user sets a limit.
_CHOOSING = "Answer with the letter."


@dataclass(frozen=True)
class Prompting:
    """
    Args:
        instruction: Follows each question that has no options, and then a line on its kind.
            Without one, the question goes as it is.
        image_size: A photo's longer side is shrunk to this many pixels.
        image_tiles: Whether the model's processor may cut a photo into tiles.
        max_new_tokens: The length at which a reply is cut off.
    """

    instruction: str = "Give a very brief answer."
    image_size: int = 1024
    image_tiles: bool = False
    max_new_tokens: int = 32

    def wording(self, question: str, options: Sequence[str] = (), kind: Kind | None = None) -> str:
        lines = [self.instruction, _request_for(kind) if self.instruction and kind else ""]
        if options:
            lines = [*lettered(options), _CHOOSING]
        return "\n".join(filter(None, [question.strip(), *lines]))

    def shown(self, photo: Photo) -> Image.Image:
        image = open_photo(photo, needed_side=self.image_size)
        image.thumbnail((self.image_size, self.image_size), Image.Resampling.LANCZOS)
        image.info.clear()  # A comment or a place of capture must not travel with it.
        return image


def _request_for(kind: Kind) -> str:
    if kind.name == "amount":
        return f"Answer with one number{f' (unit: {kind.unit})' if kind.unit else ''}."
    return f"Answer with one of: {' | '.join(kind.answers)}" if kind.answers else ""


def prompting_changes(flags: Any) -> dict[str, Any]:
    """The fields of `Prompting` that a command's flags of the same names set."""
    given = {own.name: getattr(flags, own.name) for own in fields(Prompting)}
    if str(given["instruction"]).lower() == "none" and given["instruction"] is not None:
        given["instruction"] = ""
    return {name: value for name, value in given.items() if value is not None}


def user_message(
    wording: str, photos: Sequence[Any], image_part: Callable[[Any], dict[str, Any]]
) -> dict[str, Any]:
    """The photos come first, so that a set's questions share their beginning.

    In a set each photo follows its number, which a missing camera (None) skips.
    """
    content: list[dict[str, Any]] = []
    for number, photo in enumerate(photos, start=1):
        if photo is not None:
            content += [{"type": "text", "text": f"Photo {number}:"}] * (len(photos) > 1)
            content.append(image_part(photo))
    return {"role": "user", "content": [*content, {"type": "text", "text": wording}]}
