"""What all systems that reply in text share: local chat models, servers and functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import torch
from tqdm.auto import tqdm

from isvqa_hf.choices import chosen_option
from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.photos import Photo, photo_set, with_blank_photos
from isvqa_hf.data.predictions import Prediction, exported_id
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.prompts import Prompting
from isvqa_hf.inference.protocol import Answer, Explanation, Photos, TrainingRecord
from isvqa_hf.records import AttendedRegion, Example, check_options, check_question
from isvqa_hf.utils.files import PathLike


class Asked(NamedTuple):
    question: str
    options: Sequence[str]
    photos: tuple[Photo | None, ...]
    place: str

    @classmethod
    def of(cls, example: Example) -> "Asked":
        return cls(example.question, example.options, example.images, example.source)

    def answer_in(self, reply: str) -> str:
        """The option that a reply picks, or the reply without its full stop."""
        text = reply.encode(errors="replace").decode().strip()  # JSON can spell half a character.
        picked = chosen_option(text, self.options, letters_first=True)
        return picked if picked in self.options or ". " in text else text.removesuffix(".")


class Writer(ABC):
    """A `Predictor` that shows no attention. A subclass says how it gets its answers."""

    has_regions: ClassVar[bool] = False
    reads_photos = True
    device = torch.device("cpu")
    threshold = 0.0
    prompting: Prompting

    @abstractmethod
    def answer_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[list[Answer]]:
        """For each question its answers, the best first."""

    @abstractmethod
    def answer_one(self, asked: Asked) -> list[Answer]:
        """The same for photos that need not be files, and of which nothing is kept on disk."""

    @property
    def record(self) -> TrainingRecord:
        return TrainingRecord()

    def __call__(
        self, question: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> list[Answer]:
        """One written answer, or the likeliest options. None at all where it abstains."""
        return self.explain(question, images, top_k, options).answers

    def explain(
        self, question: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> Explanation:
        check_question(question, "The question")
        check_options(options, "The question")
        if top_k < 1:
            raise IsvqaError(f"top_k is {top_k}. Ask for at least one answer.")
        answers = self.answer_one(Asked(question, options, (*photo_set(images),), "The question"))
        return Explanation(answers[:top_k] if self._is_sure(answers[0]) else [], [])

    def predict(
        self,
        dataset: Data,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[Prediction]:
        """The best answer to each question, in order. It is "" where the predictor abstains."""
        examples = examples_of(dataset)
        shown = with_blank_photos(examples) if zero_features else examples
        return [
            Prediction(
                question_id=exported_id(example.question_id),
                answer=best["answer"] if self._is_sure(best) else "",
                score=best["score"],
            )
            for example, (best, *_) in zip(
                examples, self.answer_all(shown, region_store, batch_size), strict=True
            )
        ]

    def attend(
        self, dataset: Data, region_store: PathLike | None = None
    ) -> list[list[AttendedRegion]]:
        return [[] for _ in range(len(dataset))]

    def _is_sure(self, answer: Answer) -> bool:
        return not self.threshold or answer["score"] >= self.threshold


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
        self.function = function
        self.prompting = Prompting(**{"instruction": "", **(prompting or {})})

    def answer_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[list[Answer]]:
        progress = tqdm(examples, desc="Answering", unit="question", delay=1)
        return [self.answer_one(Asked.of(example)) for example in progress]

    def answer_one(self, asked: Asked) -> list[Answer]:
        photos = [None if photo is None else self.prompting.shown(photo) for photo in asked.photos]
        match reply := self.function(self.prompting.wording(asked.question, asked.options), photos):
            case str():
                return [Answer(answer=asked.answer_in(reply), score=None)]
            case (str(text), Real() as score) if 0 <= float(score) <= 1:
                return [Answer(answer=asked.answer_in(text), score=float(score))]
        raise IsvqaError(
            f"{asked.place}: the function returned {reply!r:.60}. Return text, or text and a "
            "confidence from 0 to 1."
        )
