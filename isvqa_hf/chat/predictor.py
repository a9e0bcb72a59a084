"""Asking a chat model that runs here: a published one, or one with adapters."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from tqdm.auto import tqdm

from isvqa_hf.chat.batches import Batch, PixelBatches, SharedBatches, TowerExtractor, Turn
from isvqa_hf.chat.loading import open_chat
from isvqa_hf.chat.model import ChatModel, Writing, quickest_model
from isvqa_hf.chat.processor import ChatProcessor, Reply
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.photos import Photo, fingerprint, photo_keys
from isvqa_hf.inference.kv_cache import CACHE_BYTES
from isvqa_hf.inference.protocol import Answer, Explanation, TrainingRecord, kept_to_kind
from isvqa_hf.inference.writers import Writer, read_reply
from isvqa_hf.limits import MAX_OPTIONS
from isvqa_hf.metrics.calibration import TEMPERATURES, Calibration
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.processing.batching import batches_in_set_order
from isvqa_hf.records import Example, RegionSet
from isvqa_hf.replies import final_answer
from isvqa_hf.utils import hardware
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.kernels import fast_kernels
from isvqa_hf.vision.store import RegionStore

BATCH_SIZE = 16
SEEN_COCO = "Most chat models were trained on questions about COCO's photos."

Batches = Callable[[Sequence[Turn]], Batch]


class ChatPredictor(Writer):
    """It writes the likeliest reply, or picks the option whose letter is likeliest.

    Args:
        max_error: Abstain where validation does not support this share of errors for a question.
    """

    def __init__(
        self,
        model: ChatModel,
        processor: ChatProcessor,
        precision: str = "fp32",
        max_error: float | None = None,
    ) -> None:
        self.model, self.processor, self.precision = model, processor, precision
        self.prompting, self.device = processor.prompting, model.stock.device
        super().__init__(max_error)
        self.tower = TowerExtractor(model.stock, processor)
        self.tower.set_precision(precision)
        self._recent: Any = LRUCache(CACHE_BYTES, lambda photo: photo.features.nbytes)

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: PathLike,
        device: str | torch.device | None = None,
        precision: str = "auto",
        max_error: float | None = None,
        prompting: dict[str, Any] | None = None,
        **hub_options: Any,
    ) -> Self:
        """Open a folder from `--free_text`, any peft adapters, or an image-text-to-text model.

        Args:
            prompting: Changes to how it is asked: any of the fields of `Prompting`.
        """
        device = hardware.best_device() if device is None else torch.device(device)
        chosen = hardware.choose_precision(precision, device)
        network, processor, folder = open_chat(
            str(name_or_path), chosen, device, prompting, precision == "auto", **hub_options
        )
        # In 16 bits, merging would round most of what the adapters learnt away.
        if folder and network.dtype == torch.float32:
            network = network.merge_and_unload()
        predictor = cls(quickest_model(network, processor.end_ids), processor, chosen, max_error)
        predictor.folder = folder
        return predictor

    @property
    def calibration(self) -> Calibration | None:
        return self.processor.calibration

    @property
    def familiar(self) -> FamiliarWording | None:
        return self.processor.familiar

    @property
    def record(self) -> TrainingRecord:
        processor = self.processor
        found = TrainingRecord.read(self.folder, processor.priors, processor.calibration)
        return replace(found, seen_coco=SEEN_COCO)

    def batches_for(
        self, examples: Sequence[Example], region_store: PathLike | None
    ) -> tuple[Batches, dict[str, str]]:
        """What makes batches about these photos, and their keys. New photos are extracted."""
        places = photo_places(examples)
        if not self.model.reads_stored_tokens:
            return PixelBatches(self.processor), photo_keys(places)
        store = RegionStore.for_extractor(self.tower, region_store)
        keys = store.provide(self.tower, places)
        return SharedBatches(self.processor, lambda path: store[keys[path]]), keys

    def write_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[Explanation]:
        batches, _ = self.batches_for(examples, region_store)
        return self._in_batches(examples, batches, batch_size)

    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        numbers: Any = tuple(None if photo is None else n for n, photo in enumerate(photos))
        batches: Batches = (
            SharedBatches(self.processor, lambda number: self._regions(photos[number]))
            if self.model.reads_stored_tokens
            else PixelBatches(self.processor, photos.__getitem__)
        )
        found = self._in_batches([replace(q, images=numbers) for q in questions], batches, None)
        return [own._replace(answers=own.answers[:top_k]) for own in found]

    def confidence_table(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> tuple[list[str], NDArray[Any]]:
        """The best answers, and [questions, TEMPERATURES] of their confidence."""
        ranked = self.rank(examples, 1, region_store, batch_size)
        best = [answers[0] if answers else Answer(answer="", score=0.0) for answers in ranked]
        chances = np.array([[answer["score"] ** self._temperature] for answer in best])
        return [answer["answer"] for answer in best], chances ** (1 / TEMPERATURES)

    def _in_batches(
        self, examples: Sequence[Example], batches: Batches, batch_size: int | None
    ) -> list[Explanation]:
        found: dict[int, Explanation] = {}
        groups = list(_groups(examples, batch_size or BATCH_SIZE))
        for rows in tqdm(groups, desc="Answering", unit="batch", delay=1, leave=None):
            answers = self._answers([examples[row] for row in rows], batches)
            found |= dict(zip(rows, answers, strict=True))
        return [found[row] for row in range(len(examples))]

    @property
    def _temperature(self) -> float:
        return self.processor.calibration.temperature if self.processor.calibration else 1.0

    def _regions(self, photo: Any) -> RegionSet:
        regions = self._recent.get(key := fingerprint(photo)) or self.tower(photo)
        if regions.features.nbytes <= self._recent.maxsize:
            self._recent[key] = regions
        return regions

    def _answers(self, questions: Sequence[Example], batches: Batches) -> list[Explanation]:
        """Either all of the questions have options, or none has."""
        if questions[0].options:
            return self._chosen(questions, batches)
        found = self._written(questions, batches)
        # Where what it wrote is not on the question's list, it picks from the list.
        strays = {
            row: replace(asked, options=asked.kind.answers)
            for row, (asked, own) in enumerate(zip(questions, found, strict=True))
            if asked.kind
            and 0 < len(asked.kind.answers) <= MAX_OPTIONS
            and not kept_to_kind(asked, own).answers
        }
        chosen = dict(zip(strays, self._chosen([*strays.values()], batches), strict=True))
        return [chosen.get(row, own) for row, own in enumerate(found)]

    def _chosen(self, questions: Sequence[Example], batches: Batches) -> list[Explanation]:
        if not questions:
            return []
        processor = self.processor
        if not processor.opens_reasoning:
            logits = self._run(self.model.answer_logits, questions, batches, processor.first_letter)
            if not any(map(processor.may_open_reasoning, logits.argmax(1).tolist())):
                return [
                    _ranked_options(asked.options, own, 1 / self._temperature)
                    for asked, own in zip(questions, logits[:, processor.letter_ids], strict=True)
                ]
        return self._written(questions, batches, reasons=True)

    def _written(
        self, questions: Sequence[Example], batches: Batches, reasons: bool = False
    ) -> list[Explanation]:
        """A model gets the room to reason only once it shows that it does."""
        processor, most = self.processor, self.processor.most_tokens
        room = max(most, processor.reasoning_tokens)
        most = room if reasons or processor.opens_reasoning else most
        written = self._run(partial(self.model.write, most), questions, batches, Reply())
        cut = (processor.decode(own.token_ids) for own in written if own.is_cut_off)
        if most < room and any(final_answer(text) != text for text in cut):
            return self._written(questions, batches, reasons=True)
        return list(map(self._read, questions, written))

    def _read(self, asked: Example, written: Writing) -> Explanation:
        text, chances = self.processor.decode(written.token_ids), written.chances
        if (answer := final_answer(text)) != text:  # Any one line of reasoning is unlikely.
            tokens = self.processor.tokenizer.encode(
                text[text.rfind(answer) :], add_special_tokens=False
            )
            chances = chances[-len(tokens) - 1 :]
        # A model that we taught has its limit from its longest answer, and it never reasons.
        is_cut_off = written.is_cut_off and not self.processor.is_taught
        score = math.prod(chances) ** (1 / self._temperature)
        return read_reply(text, asked, score, "cut off" if is_cut_off else None)

    def _run(
        self, step: Callable[..., Any], questions: Sequence[Example], batches: Batches, reply: Reply
    ) -> Any:
        turns = [
            Turn(self.wording(asked), asked.images, asked.source, reply) for asked in questions
        ]
        batch = {name: value.to(self.device) for name, value in batches(turns).items()}
        self.model.eval()
        with fast_kernels([self.model.stock.base_model], self.precision, self.device):
            return step(**batch)


def _ranked_options(options: Sequence[str], logits: torch.Tensor, power: float) -> Explanation:
    chances = (logits[: len(options)].float().softmax(0) ** power).tolist()
    ranked = sorted(zip(options, chances, strict=True), key=lambda pair: -pair[1])
    return Explanation([Answer(answer=option, score=chance) for option, chance in ranked])


def _groups(examples: Sequence[Example], size: int) -> Iterator[list[int]]:
    """Row numbers, with a set's questions together and those with options apart."""
    for choosing in (False, True):
        rows = [row for row, example in enumerate(examples) if bool(example.options) == choosing]
        columns = {"photo_keys": [examples[row].images for row in rows]}
        yield from ([rows[n] for n in batch] for batch in batches_in_set_order(columns, size))
