"""Asking a chat model that runs here: a published one, or one with adapters."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from tqdm.auto import tqdm

from isvqa_hf.chat.batches import Batch, PixelBatches, SharedBatches, TowerExtractor, Turn
from isvqa_hf.chat.loading import open_chat
from isvqa_hf.chat.model import ChatModel, quickest_model
from isvqa_hf.chat.processor import ChatProcessor, Reply
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.photos import fingerprint, photo_keys
from isvqa_hf.inference.kv_cache import CACHE_BYTES
from isvqa_hf.inference.protocol import Answer, TrainingRecord
from isvqa_hf.inference.writers import Asked, Writer
from isvqa_hf.metrics.calibration import TEMPERATURES, threshold_for
from isvqa_hf.modeling.loading.int8 import quantize
from isvqa_hf.processing.batching import batches_in_set_order
from isvqa_hf.records import Example, RegionSet
from isvqa_hf.utils import hardware
from isvqa_hf.utils.files import PathLike
from isvqa_hf.vision.store import RegionStore

BATCH_SIZE = 16
SEEN_COCO = "Most chat models were trained on questions about COCO's photos."

Batches = Callable[[Sequence[Turn]], Batch]


class ChatPredictor(Writer):
    """It writes the likeliest reply, or picks the option whose letter is likeliest.

    Args:
        max_error: Abstain below the confidence at which validation supports this share of errors.
    """

    folder: Path | None = None
    """Where `from_pretrained` found the adapters."""

    def __init__(
        self,
        model: ChatModel,
        processor: ChatProcessor,
        precision: str = "fp32",
        max_error: float | None = None,
    ) -> None:
        self.model, self.processor, self.precision = model, processor, precision
        self.prompting, self.device = processor.prompting, model.stock.device
        self.threshold = threshold_for(processor.calibration, max_error)
        self.tower = TowerExtractor(model.stock, processor)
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
        model = quickest_model(network, processor.end_ids)
        if chosen == "int8":
            quantize(model.stock.get_decoder())
        predictor = cls(model, processor, chosen, max_error)
        predictor.folder = folder
        return predictor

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

    def answer_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[list[Answer]]:
        batches, _ = self.batches_for(examples, region_store)
        found: dict[int, list[Answer]] = {}
        groups = list(_groups(examples, batch_size or BATCH_SIZE))
        for rows in tqdm(groups, desc="Answering", unit="batch", delay=1, leave=None):
            answers = self._answers([Asked.of(examples[row]) for row in rows], batches)
            found |= dict(zip(rows, answers, strict=True))
        return [found[row] for row in range(len(examples))]

    def answer_one(self, asked: Asked) -> list[Answer]:
        if not self.model.reads_stored_tokens:
            return self._answers([asked], PixelBatches(self.processor))[0]
        photos = asked.photos
        numbers: Any = tuple(None if photo is None else n for n, photo in enumerate(photos))
        batches = SharedBatches(self.processor, lambda number: self._regions(photos[number]))
        return self._answers([asked._replace(photos=numbers)], batches)[0]

    def confidence_table(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> tuple[list[str], NDArray[Any]]:
        """The best answers, and [questions, TEMPERATURES] of their confidence."""
        best = [answers[0] for answers in self.answer_all(examples, region_store, batch_size)]
        chances = np.array([[answer["score"] ** self._temperature] for answer in best])
        return [answer["answer"] for answer in best], chances ** (1 / TEMPERATURES)

    @property
    def _temperature(self) -> float:
        return self.processor.calibration.temperature if self.processor.calibration else 1.0

    def _regions(self, photo: Any) -> RegionSet:
        regions = self._recent.get(key := fingerprint(photo)) or self.tower(photo)
        if regions.features.nbytes <= self._recent.maxsize:
            self._recent[key] = regions
        return regions

    @torch.no_grad()
    def _answers(self, questions: Sequence[Asked], batches: Batches) -> list[list[Answer]]:
        """Either all of the questions have options, or none has."""
        processor, choosing = self.processor, bool(questions[0].options)
        reply = processor.first_letter if choosing else Reply()
        turns = [
            Turn(self.prompting.wording(q.question, q.options), q.photos, q.place, reply)
            for q in questions
        ]
        batch = {name: value.to(self.device) for name, value in batches(turns).items()}
        with hardware.autocast(self.precision, self.device):
            if choosing:
                logits = self.model.eval().answer_logits(**batch)[:, processor.letter_ids].float()
                found = list(map(_ranked_options, questions, logits))
            else:
                written = self.model.eval().write(self.prompting.max_new_tokens, **batch)
                found = [
                    [(asked.answer_in(processor.decode(ids)), chance)]
                    for asked, (ids, chance) in zip(questions, written, strict=True)
                ]
        power = 1 / self._temperature
        return [[Answer(answer=text, score=chance**power) for text, chance in row] for row in found]


def _ranked_options(asked: Asked, logits: torch.Tensor) -> list[tuple[str, float]]:
    chances = logits[: len(asked.options)].softmax(0).tolist()
    return sorted(zip(asked.options, chances, strict=True), key=lambda pair: -pair[1])


def _groups(examples: Sequence[Example], size: int) -> Iterator[list[int]]:
    """Row numbers, with a set's questions together and those with options apart."""
    for choosing in (False, True):
        rows = [row for row, example in enumerate(examples) if bool(example.options) == choosing]
        columns = {"photo_keys": [examples[row].images for row in rows]}
        yield from ([rows[n] for n in batch] for batch in batches_in_set_order(columns, size))
