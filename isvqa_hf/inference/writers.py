"""What all systems that reply in text share: local chat models, servers and functions."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.choices import chosen_option
from isvqa_hf.data.photos import Photo, with_blank_photos
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.prompts import Prompting
from isvqa_hf.inference.protocol import Answer, Explanation, Predictor
from isvqa_hf.records import Example
from isvqa_hf.replies import Unusable, final_answer, unusable
from isvqa_hf.utils.files import PathLike


def read_reply(
    reply: str, asked: Example, score: float | None = None, fault: Unusable | None = None
) -> Explanation:
    """The option that a reply picks, or its answer without the full stop.

    Args:
        fault: What the system itself said was wrong with the reply.
    """
    reply = reply.encode(errors="replace").decode()  # JSON can spell half a character.
    text = final_answer(reply).strip()
    answer = chosen_option(text, asked.options, letters_first=True)
    if fault := fault or (None if answer and answer in asked.options else unusable(reply)):
        return Explanation([], unusable=fault)
    if answer not in asked.options and ". " not in text:
        answer = text.removesuffix(".")
    return Explanation([Answer(answer=answer, score=score)])


class Writer(Predictor):
    """A system that is given a prompt and whole photos."""

    prompting: Prompting

    def wording(self, asked: Example) -> str:
        return self.prompting.wording(asked.question, asked.options, asked.kind)

    def shown(self, photos: Sequence[Photo | None]) -> list[Image.Image | None]:
        return [None if photo is None else self.prompting.shown(photo) for photo in photos]

    @abstractmethod
    def write_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[Explanation]:
        """`answer_all`, for the photos as they are."""

    def answer_all(
        self,
        examples: Sequence[Example],
        top_k: int,
        region_store: PathLike | None,
        batch_size: int | None,
        zero_features: bool,
    ) -> list[Explanation]:
        shown = with_blank_photos(examples) if zero_features else examples
        found = self.write_all(shown, region_store, batch_size)
        return [own._replace(answers=own.answers[:top_k]) for own in found]


class FunctionPredictor(Writer):
    """
    Args:
        function: Takes the question's text and a list of PIL images, with None for a missing
            camera. Returns the answer, or the answer and a confidence from 0 to 1.
        prompting: Changes to how it is asked. By default it gets no instruction.
    """

    def __init__(
        self, function: Callable[..., Any], prompting: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__()
        self.function = function
        self.prompting = Prompting(**{"instruction": "", **(prompting or {})})

    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        return [self._answer(asked, photos) for asked in questions]

    def write_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[Explanation]:
        progress = tqdm(examples, desc="Answering", unit="question", delay=1, leave=None)
        return [self._answer(example, example.images) for example in progress]

    def _answer(self, asked: Example, photos: Sequence[Photo | None]) -> Explanation:
        match reply := self.function(self.wording(asked), self.shown(photos)):
            case str():
                return read_reply(reply, asked)
            case (str(text), Real() as score) if 0 <= float(score) <= 1:
                return read_reply(text, asked, float(score))
        raise IsvqaError(
            f"{asked.source}: the function returned {reply!r:.60}. Return text, or text and a "
            "confidence from 0 to 1."
        )
