"""Asking a model."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, overload

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.photos import fingerprint, photo_set
from isvqa_hf.data.predictions import Prediction, exported_id
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.decoding import (
    Grounds,
    PriorCorrection,
    attended_regions,
    best_answers,
    best_confidences,
    grounds_of,
)
from isvqa_hf.inference.frozen_states import frozen_states
from isvqa_hf.inference.kv_cache import CACHE_BYTES, SetCache
from isvqa_hf.inference.protocol import Answer, Explanation, Photos, TrainingRecord
from isvqa_hf.inference.untuned import load_untuned
from isvqa_hf.metrics import credits
from isvqa_hf.metrics.calibration import TEMPERATURES, Calibration, threshold_for
from isvqa_hf.modeling.combinations import require_text_scoring
from isvqa_hf.modeling.inputs import EncodedSets
from isvqa_hf.modeling.loading.int8 import in_int8
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering, Reading
from isvqa_hf.processing.batching import batches_in_set_order
from isvqa_hf.processing.processor import IsvqaProcessor
from isvqa_hf.records import AttendedRegion, Example, check_options
from isvqa_hf.utils import hardware
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.pretrained import load_whole_model
from isvqa_hf.vision.store import RegionStore

logger = logging.getLogger(__name__)

BATCH_SIZE = 64
_CHANCE_OF_UNFAMILIAR = 0.05
_QUESTION_INPUTS = ("input_ids", "attention_mask", "set_index")


class IsvqaPredictor:
    """A model with its processor: photos and questions in, answers out.

    Args:
        max_error: Abstain below the confidence at which validation supports this share of errors.
        cache_bytes: Memory for the encodings of the image sets that were asked about last.
        prior_correction: How strongly to subtract what the question alone would say.
    """

    has_regions: ClassVar[bool] = True

    folder: Path | None = None
    """Where `from_pretrained` found the model."""

    def __init__(
        self,
        model: IsvqaForQuestionAnswering,
        processor: IsvqaProcessor,
        device: str | torch.device | None = None,
        precision: str = "auto",
        max_error: float | None = None,
        cache_bytes: int = CACHE_BYTES,
        prior_correction: float = 0.0,
    ) -> None:
        if processor.answers != model.config.answers:
            raise IsvqaError(
                "The model and the processor have different answers. Use one folder's."
            )
        self._correction = (
            PriorCorrection(processor, prior_correction) if prior_correction else None
        )
        if self._correction and max_error is not None:
            raise IsvqaError(
                "--max_error was calibrated without --prior_correction. Leave one of them out."
            )
        self.threshold = threshold_for(processor.calibration, max_error)
        self.device = hardware.best_device() if device is None else torch.device(device)
        self.precision = hardware.choose_precision(precision, self.device)
        self.model = model.to(self.device).eval()
        if self.precision == "int8":
            self.model = in_int8(self.model)
        self.processor = processor
        self._cache = SetCache(self.model, cache_bytes)
        processor.extractor.to(self.device)

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: PathLike,
        device: str | torch.device | None = None,
        precision: str = "auto",
        max_error: float | None = None,
        cache_bytes: int = CACHE_BYTES,
        prior_correction: float = 0.0,
        **hub_options: Any,
    ) -> Self:
        """Open a model folder, or a published model that can answer untuned."""
        folder = None
        if layout.published_model_type(name_or_path, **hub_options) in (
            layout.MODEL_TYPE,
            layout.ADAPTERS,
            None,
        ):
            folder = layout.find_model_folder(name_or_path, **hub_options)
            model = load_whole_model(IsvqaForQuestionAnswering, folder)
            processor = IsvqaProcessor.from_pretrained(folder)
        else:
            model, processor = load_untuned(
                layout.find_published_model(name_or_path, **hub_options)
            )
        predictor = cls(
            model, processor, device, precision, max_error, cache_bytes, prior_correction
        )
        predictor.folder = folder
        return predictor

    @property
    def reads_photos(self) -> bool:
        return self.model.backbone.reads_images

    @property
    def record(self) -> TrainingRecord:
        """What the model was trained on, and how that went."""
        found = TrainingRecord.read(self.folder, self.processor.priors, self.processor.calibration)
        return replace(found, seen_coco=self.model.seen_coco)

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, questions: str, images: Photos, top_k: int = 5
    ) -> list[Answer]: ...

    @overload
    def __call__(
        self, questions: Sequence[str], images: Photos, top_k: int = 5
    ) -> list[list[Answer]]: ...

    @torch.inference_mode()
    def __call__(
        self, questions: str | Sequence[str], images: Photos, top_k: int = 5
    ) -> list[Answer] | list[list[Answer]]:
        """The best answers to one question, or one such list per question, about one image set.

        The list is empty where the predictor abstains.
        """
        asked = [questions] if isinstance(questions, str) else questions
        words = self.processor.encode_questions(asked)
        self._point_out_unfamiliar(asked)
        answers = []
        with self._autocast():
            encoded = self._encoded(images)
            chunks = (tensor.split(BATCH_SIZE) for tensor in self._on_device(words).values())
            texts = (asked[n : n + BATCH_SIZE] for n in range(0, len(asked), BATCH_SIZE))
            for input_ids, mask, own in zip(*chunks, texts, strict=True):
                reading = self.model.read(encoded, input_ids, mask, input_ids.new_zeros(len(mask)))
                answers += self._sure_answers(reading, own, top_k, [()] * len(own))
        return answers[0] if isinstance(questions, str) else answers

    @torch.inference_mode()
    def explain(
        self, question: str, images: Photos, top_k: int = 5, options: Sequence[str] = ()
    ) -> Explanation:
        """The best answers to one question, the most attended regions and each photo's share."""
        if options:
            check_options(options, "The question")
            require_text_scoring(self.model.config, "The question")
        input_ids, mask = self._on_device(self.processor.encode_questions([question])).values()
        with self._autocast():
            encoded, set_index = self._encoded(images), input_ids.new_zeros(1)
            reading = self.model.read(encoded, input_ids, mask, set_index)
            [regions] = attended_regions(reading, encoded.visuals, set_index) or [[]]
            [answers] = self._sure_answers(reading, [question], top_k, [options])
            best = [answers[0]["answer"] if answers else ""]
            [grounds] = grounds_of(best, reading.output, encoded.visuals, set_index)
        unfamiliar = self._point_out_unfamiliar([question])
        cut_to = self.processor.cut_to(question)
        return Explanation(answers, regions, unfamiliar, grounds.shares, grounds.photo, cut_to)

    def attend_to(self, question: str, images: Photos) -> list[AttendedRegion]:
        """The regions of `explain`."""
        return self.explain(question, images, top_k=1).regions

    @torch.inference_mode()
    def predict(
        self,
        dataset: Data,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[Prediction]:
        """The best answer to each question of a `load_annotations` dataset, in its order.

        The answer is "" where the predictor abstains. With `zero_features` the model sees each
        region's box, and nothing of what is in it.
        """
        examples = examples_of(dataset)
        found = self._answered(examples, 1, region_store, batch_size, zero_features)
        return [
            self._prediction(example, best, grounds)
            for example, ([best], grounds) in zip(examples, found, strict=True)
        ]

    def _prediction(self, example: Example, best: Answer, grounds: Grounds) -> Prediction:
        found = Prediction(question_id=exported_id(example.question_id), **best)
        if best["score"] < self.threshold:
            found["answer"] = ""
            return found
        if grounds.shares:
            found["photo_shares"] = grounds.shares
        if grounds.photo is not None:
            found["answer_photo"] = os.path.basename(example.images[grounds.photo] or "")
        if grounds.objects:
            found["objects"] = grounds.objects
        return found

    @torch.inference_mode()
    def rank(
        self,
        dataset: Data,
        top_k: int,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[list[Answer]]:
        """Like `predict`, but with each question's `top_k` answers, and without abstaining."""
        found = self._answered(examples_of(dataset), top_k, region_store, batch_size, zero_features)
        return [answers for answers, _ in found]

    def _answered(
        self,
        examples: Sequence[Example],
        top_k: int,
        region_store: PathLike | None,
        batch_size: int | None,
        zero_features: bool,
    ) -> list[tuple[list[Answer], Grounds]]:
        found: dict[int, tuple[list[Answer], Grounds]] = {}
        self._point_out_unfamiliar([example.question for example in examples])
        for rows, batch in self._batches(examples, region_store, batch_size, "Answering"):
            if zero_features:
                batch["region_features"].zero_()
            with self._autocast():
                reading, encoded = self._read(batch)
                answers = self._ranked(reading, *_asked(examples, rows), top_k)
                best = [ranked[0]["answer"] for ranked in answers]
                grounds = grounds_of(best, reading.output, encoded.visuals, batch["set_index"])
            found |= dict(zip(rows, zip(answers, grounds, strict=True), strict=True))
        for row, example in enumerate(examples):
            for answer in found[row][0]:
                answer["answer"] = self._spelled(answer["answer"], example)
        return [found[row] for row in range(len(examples))]

    @torch.inference_mode()
    def attend(
        self, dataset: Data, region_store: PathLike | None = None
    ) -> list[list[AttendedRegion]]:
        """For each question, the few regions that got the most attention, in falling order."""
        examples = examples_of(dataset)
        found: dict[int, list[AttendedRegion]] = {}
        for rows, batch in self._batches(examples, region_store, None, "Attending"):
            reading, encoded = self._read(batch)
            if (regions := attended_regions(reading, encoded.visuals, batch["set_index"])) is None:
                break
            found |= dict(zip(rows, regions, strict=True))
        return [found.get(row, []) for row in range(len(examples))]

    def calibrate(
        self, dataset: Data, region_store: PathLike | None = None, rule: str = "auto"
    ) -> Calibration:
        """Fit the processor's temperature on questions that training did not learn from."""
        examples = examples_of(dataset)
        answers, table = self.confidence_table(examples, region_store, None)
        self.processor.calibration = Calibration.fit(table, credits(answers, examples, rule))
        return self.processor.calibration

    @torch.inference_mode()
    def confidence_table(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> tuple[list[str], NDArray[Any]]:
        """The best answers, and [questions, TEMPERATURES] of their confidence."""
        answers, table = [""] * len(examples), torch.zeros(len(examples), len(TEMPERATURES))
        for rows, batch in self._batches(examples, region_store, batch_size, "Answering"):
            with self._autocast():
                reading, _ = self._read(batch)
                found = best_confidences(reading, self.processor, _asked(examples, rows)[1])
            for row, answer, confidences in zip(rows, *found, strict=True):
                answers[row], table[row] = self._spelled(answer, examples[row]), confidences
        return answers, table.numpy()

    def _spelled(self, answer: str, example: Example) -> str:
        """VQA's own answers are in lower case, and its scorer often compares them as they are."""
        is_vqa = example.accuracy_rule == "official" and not example.options
        return answer.lower() if is_vqa and self.model.config.writes_answers else answer

    def _point_out_unfamiliar(self, questions: Sequence[str]) -> bool:
        familiar = self.processor.familiar
        strange = familiar.unfamiliar(questions) if familiar else []
        # Some in every hundred are so by chance.
        if len(strange) > _CHANCE_OF_UNFAMILIAR * len(questions):
            more = f" and {len(strange) - 1:,} more are" if len(strange) > 1 else " is"
            logger.warning(
                "%r%s unlike the questions that this model was trained on. It can only choose "
                "among their answers, so do not trust it here.",
                strange[0][:80],
                more,
            )
        return bool(strange)

    def _ranked(
        self,
        reading: Reading,
        questions: Sequence[str],
        options: Sequence[Sequence[str]],
        top_k: int,
    ) -> list[list[Answer]]:
        if self._correction:
            reading = reading._replace(logits=self._correction(reading.logits, questions))
        return best_answers(reading, self.processor, top_k, options)

    def _sure_answers(
        self,
        reading: Reading,
        questions: Sequence[str],
        top_k: int,
        options: Sequence[Sequence[str]],
    ) -> list[list[Answer]]:
        if top_k < 1:
            raise IsvqaError(f"top_k is {top_k}. Ask for at least one answer.")
        ranked = self._ranked(reading, questions, options, top_k)
        return [answers if answers[0]["score"] >= self.threshold else [] for answers in ranked]

    def _encoded(self, images: Photos) -> EncodedSets:
        def encode() -> EncodedSets:
            return self.model.encode_sets(**self._on_device(self.processor.encode_images(images)))

        if not self.processor.extractor.reads_photos:
            return encode()
        photos = (None if photo is None else fingerprint(photo) for photo in photo_set(images))
        return self._cache.get((self.processor.region_budget, *photos), encode)

    def _batches(
        self,
        examples: Sequence[Example],
        region_store: PathLike | None,
        batch_size: int | None,
        task: str,
    ) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Each with its row numbers. A set's questions come together."""
        if choosing := next((example for example in examples if example.options), None):
            require_text_scoring(self.model.config, choosing.source)
        store = RegionStore.for_extractor(self.processor.extractor, region_store)
        columns = self.processor.encode(examples, store)
        rows: Any = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        collator = self.processor.collator(store)
        groups = list(batches_in_set_order(columns, batch_size or BATCH_SIZE))
        loader = DataLoader(
            rows,
            batch_sampler=groups,
            collate_fn=collator,
            pin_memory=self.device.type == "cuda",
        )
        with frozen_states(self.model, collator, [columns], self.precision):
            batches = tqdm(loader, desc=task, unit="batch", delay=1)
            yield from zip(groups, map(self._on_device, batches), strict=True)

    def _read(self, batch: dict[str, Tensor]) -> tuple[Reading, EncodedSets]:
        sets = {name: tensor for name, tensor in batch.items() if name not in _QUESTION_INPUTS}
        encoded = self.model.encode_sets(**sets)
        return self.model.read(encoded, *(batch[name] for name in _QUESTION_INPUTS)), encoded

    def _autocast(self) -> torch.autocast:
        return hardware.autocast(self.precision, self.device)

    def _on_device(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(self.device, non_blocking=True) for name, tensor in tensors.items()}


def _asked(examples: Sequence[Example], rows: list[int]) -> tuple[list[str], list[Sequence[str]]]:
    return [examples[row].question for row in rows], [examples[row].options for row in rows]
