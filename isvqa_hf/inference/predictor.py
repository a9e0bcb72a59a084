"""Asking a model."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm.auto import tqdm

from isvqa_hf.data.dataset import Data, examples_of
from isvqa_hf.data.photos import Photo, fingerprint
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.decoding import (
    KindKeeper,
    PriorCorrection,
    attended_regions,
    best_answers,
    best_confidences,
    explanation_of,
    explanations,
)
from isvqa_hf.inference.kv_cache import CACHE_BYTES, SetCache
from isvqa_hf.inference.protocol import Answer, Explanation, Predictor, TrainingRecord
from isvqa_hf.inference.untuned import load_untuned
from isvqa_hf.kinds import TEXT
from isvqa_hf.metrics.calibration import TEMPERATURES, Calibration
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.modeling.combinations import require_text_scoring
from isvqa_hf.modeling.inputs import EncodedSets
from isvqa_hf.modeling.model import ForwardResult, IsvqaForQuestionAnswering
from isvqa_hf.processing.batching import batches_in_set_order
from isvqa_hf.processing.processor import IsvqaProcessor, Stores
from isvqa_hf.records import AttendedRegion, Example
from isvqa_hf.utils import hardware
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.kernels import fast_kernels
from isvqa_hf.utils.pretrained import load_whole_model
from isvqa_hf.vision.features import FeatureStores

BATCH_SIZE = 64
_QUESTION_INPUTS = ("input_ids", "attention_mask", "set_index", "readings")


class IsvqaPredictor(Predictor):
    """A model with its processor: photos and questions in, answers out.

    Args:
        max_error: Abstain below the confidence at which validation supports this share of errors.
        cache_bytes: Memory for the encodings of the image sets that were asked about last.
        prior_correction: How strongly to subtract what the question alone would say.
    """

    has_regions = True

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
        self.processor = processor
        super().__init__(max_error)
        self.device = hardware.best_device() if device is None else torch.device(device)
        self.precision = hardware.choose_precision(precision, self.device)
        self.model = model.to(self.device).eval()
        self._keep_to_kinds = KindKeeper(processor)
        self._stores: FeatureStores | None = None
        self._cache = SetCache(self.model, cache_bytes)
        processor.extractors.to(self.device, self.precision)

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

    @property
    def calibration(self) -> Calibration | None:
        return self.processor.calibration

    @property
    def familiar(self) -> FamiliarWording | None:
        return self.processor.familiar

    def with_kinds(self, examples: Sequence[Example]) -> Sequence[Example]:
        """A saved list of photos' numbers grows with a set that is larger than any in training."""
        asked, checklist = list(super().with_kinds(examples)), self.checklist
        if not (checklist and checklist.set_sizes and self.model.backbone.adds_counts):
            return asked
        largest = max(checklist.set_sizes)
        numbers = set(map(str, range(largest + 1)))
        for row, example in enumerate(asked):
            kind = checklist.kind_of(example.question) if example.image_count > largest else TEXT
            if kind == example.kind and kind.answers and numbers.issuperset(kind.answers):
                more = map(str, range(largest + 1, example.image_count + 1))
                asked[row] = replace(example, kind=replace(kind, answers=(*kind.answers, *more)))
        return asked

    @torch.inference_mode()
    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        self._require_text_scoring(questions)
        words = self._on_device(self.processor.encode_questions([e.question for e in questions]))
        found: list[Explanation] = []
        encoded = self._encoded(photos)
        for input_ids, mask in zip(*(own.split(BATCH_SIZE) for own in words.values()), strict=True):
            asked, set_index = questions[len(found) :][:BATCH_SIZE], mask.new_zeros(len(mask))
            with self._computing():
                result = self.model.read(encoded, input_ids, mask, set_index)
                ranked = self._ranked(result, asked, top_k)
                if not explains:
                    found += map(explanation_of, ranked)
                    continue
                regions = attended_regions(result, encoded.visuals, set_index) or [[]] * len(asked)
                explained = explanations(ranked, result.output, encoded.visuals, set_index)
            found += [
                own._replace(regions=attended, cut_to=self.processor.cut_to(example.question))
                for own, attended, example in zip(explained, regions, asked, strict=True)
            ]
        return found

    @torch.inference_mode()
    def answer_all(
        self,
        examples: Sequence[Example],
        top_k: int,
        region_store: Stores,
        batch_size: int | None,
        zero_features: bool,
    ) -> list[Explanation]:
        found: dict[int, Explanation] = {}
        for rows, batch in self._batches(examples, region_store, batch_size, zero_features):
            with self._computing():
                result, encoded = self._read(batch)
                ranked = self._ranked(result, [examples[row] for row in rows], top_k)
                explained = explanations(ranked, result.output, encoded.visuals, batch["set_index"])
            found |= zip(rows, explained, strict=True)
        return [found[row] for row in range(len(examples))]

    @torch.inference_mode()
    def attend(self, dataset: Data, region_store: Stores = None) -> list[list[AttendedRegion]]:
        examples = examples_of(dataset)
        found: dict[int, list[AttendedRegion]] = {}
        for rows, batch in self._batches(examples, region_store, None, attending=True):
            with self._computing():
                result, encoded = self._read(batch)
                regions = attended_regions(result, encoded.visuals, batch["set_index"])
            if regions is None:
                break
            found |= zip(rows, regions, strict=True)
        return [found.get(row, []) for row in range(len(examples))]

    @torch.no_grad()
    def passes(
        self,
        examples: Sequence[Example],
        region_store: Stores = None,
        batch_size: int | None = None,
    ) -> Iterator[tuple[list[int], ForwardResult, EncodedSets]]:
        """The model's own output for each batch of questions, with their row numbers."""
        for rows, batch in self._batches(examples, region_store, batch_size):
            with self._computing():
                result, encoded = self._read(batch)
            yield rows, result, encoded

    def calibrate(
        self, dataset: Data, region_store: Stores = None, rule: str = "auto"
    ) -> Calibration:
        """Fit the processor's temperature on questions that training did not learn from."""
        examples = self.with_kinds(examples_of(dataset))
        answers, table = self.confidence_table(examples, region_store, None)
        self.processor.calibration = Calibration.of(table, answers, examples, rule)
        return self.processor.calibration

    @torch.inference_mode()
    def confidence_table(
        self, examples: Sequence[Example], region_store: Stores, batch_size: int | None
    ) -> tuple[list[str], NDArray[Any]]:
        """The best answers, and [questions, TEMPERATURES] of their confidence."""
        examples = self.with_kinds(examples)
        answers, table = [""] * len(examples), torch.zeros(len(examples), len(TEMPERATURES))
        for rows, result, _ in self.passes(examples, region_store, batch_size):
            with self._computing():
                result, options = self._keep_to_kinds(result, [examples[row] for row in rows])
                found = best_confidences(result, self.processor, options)
            for row, answer, confidences in zip(rows, *found, strict=True):
                answers[row], table[row] = self._spelled(answer, examples[row]), confidences
        return answers, table.numpy()

    def _spelled(self, answer: str, example: Example) -> str:
        """VQA's own answers are in lower case, and its scorer often compares them as they are."""
        is_vqa = example.accuracy_rule == "official" and not example.options
        return answer.lower() if is_vqa and self.model.config.writes_answers else answer

    def _ranked(
        self, result: ForwardResult, asked: Sequence[Example], top_k: int
    ) -> list[list[Answer]]:
        if self._correction:
            questions = [example.question for example in asked]
            result = result._replace(logits=self._correction(result.logits, questions))
        result, options = self._keep_to_kinds(result, asked)
        ranked = best_answers(result, self.processor, top_k, options)
        for example, answers in zip(asked, ranked, strict=True):
            for answer in answers:
                answer["answer"] = self._spelled(answer["answer"], example)
        return ranked

    def _require_text_scoring(self, examples: Sequence[Example]) -> None:
        if choosing := next((example for example in examples if example.options), None):
            require_text_scoring(self.model.config, choosing.source)

    def _encoded(self, photos: Sequence[Photo | None]) -> EncodedSets:
        def encode() -> EncodedSets:
            inputs = self._on_device(self.processor.encode_images(photos))
            with self._computing():
                return self.model.encode_sets(**inputs)

        if not self.processor.extractors.reads_photos:
            return encode()
        keys = (None if photo is None else fingerprint(photo) for photo in photos)
        return self._cache.get((self.processor.region_budget, *keys), encode)

    def _open_stores(self, store: Stores) -> FeatureStores:
        """Those of the last call stay open, since opening takes longer as a store grows."""
        if self._stores and isinstance(store, str | Path | None):
            folder = None if store is None else Path(store).expanduser()
            store = self._stores if folder == self._stores.folder else store
        self._stores = self.processor.stores(store)
        return self._stores

    def _batches(
        self,
        examples: Sequence[Example],
        region_store: Stores,
        batch_size: int | None,
        zero_features: bool = False,
        attending: bool = False,
    ) -> Iterator[tuple[list[int], dict[str, Tensor]]]:
        """Each with its row numbers. A set's questions come together."""
        self._require_text_scoring(examples)
        stores = self._open_stores(region_store)
        columns = self.processor.encode(examples, stores)
        model = None if attending else self.model  # Attention is not among a backbone's readings.
        collator = self.processor.collator(
            stores, model, self.precision, for_training=False, zero_features=zero_features
        )
        collator.read_ahead(columns)
        groups = list(batches_in_set_order(columns, batch_size or BATCH_SIZE))
        task = "Attending" if attending else "Answering"
        for group in tqdm(groups, desc=task, unit="batch", delay=1, leave=None):
            rows = [{name: column[row] for name, column in columns.items()} for row in group]
            yield group, self._on_device(collator(rows))

    def _read(self, batch: dict[str, Tensor]) -> tuple[ForwardResult, EncodedSets]:
        sets = {name: tensor for name, tensor in batch.items() if name not in _QUESTION_INPUTS}
        asked = {name: tensor for name, tensor in batch.items() if name in _QUESTION_INPUTS}
        encoded = self.model.encode_sets(**sets)
        return self.model.read(encoded, **asked), encoded

    def _computing(self) -> AbstractContextManager[None]:
        """A head beside frozen layers is small, and is left as it is."""
        reader = self.model.backbone.frozen_reader()
        modules = reader.modules if reader else [self.model.backbone]
        return fast_kernels(modules, self.precision, self.device)

    def _on_device(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}
