"""From questions, answers and photos to what the model reads."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self, TypeAlias

import torch
from datasets import Dataset, List, Value
from torch import Tensor
from transformers import BatchFeature, PreTrainedTokenizerBase

from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.dataset import Data, examples_of, to_dataset
from isvqa_hf.data.photos import Photo
from isvqa_hf.errors import IsvqaError
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.accuracy import AnswerTargets
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.modeling.inputs import QuestionFormat
from isvqa_hf.processing.batching import SetCollator, pad_questions, pad_sets
from isvqa_hf.processing.readings import ReadingStore
from isvqa_hf.records import Example, RegionSet, check_question
from isvqa_hf.text import answer_key, is_real_answer
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import PathLike, read_json, write_json
from isvqa_hf.utils.pretrained import load_tokenizer
from isvqa_hf.vision.extractors import ObjectExtractor, RegionExtractor
from isvqa_hf.vision.extractors.named import DETECTOR, MAIN, Extractors
from isvqa_hf.vision.features import FeatureStores
from isvqa_hf.vision.regions import within_budget
from isvqa_hf.vision.store import RegionStore

logger = logging.getLogger(__name__)

MAX_QUESTION_TOKENS = 64
_COLUMN_TYPES = {
    "input_ids": "int32",
    "photo_keys": "string",
    "answer_ids": "int32",
    "answer_scores": "float32",
}

Stores: TypeAlias = FeatureStores | RegionStore | PathLike | None
"""Open stores, the folder of the user's own, or None for those in the Hugging Face cache."""


class IsvqaProcessor:
    """The tokenizer, the region extractors, the answer vocabulary and the training priors.

    Args:
        extractor: One, or several by name. The main one is named "region".
        max_question_tokens: Longer questions are cut, and counted in the log.
        question_format: The tokens around each question; BERT's by default.
        region_budget: The most regions that a set keeps.
        familiar: The wording of the training questions, for a model that has only their answers.
        rare_token_ids: Words that few training questions have, which are never published.
    """

    model_input_names = ("input_ids",)  # What the Trainer's samplers measure lengths on.

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        extractor: RegionExtractor | Mapping[str, RegionExtractor],
        answers: Sequence[str],
        priors: AnswerPriors | None = None,
        max_question_tokens: int = MAX_QUESTION_TOKENS,
        question_format: QuestionFormat | None = None,
        region_budget: int | None = None,
        familiar: FamiliarWording | None = None,
        rare_token_ids: Sequence[int] = (),
    ) -> None:
        self.tokenizer = tokenizer
        self.extractors = Extractors.of(extractor)
        self.answers = list(answers)
        self.priors = priors
        self.calibration: Calibration | None = None
        self.max_question_tokens = max_question_tokens
        self.question_format = question_format or QuestionFormat.bert(tokenizer)
        self.region_budget = region_budget
        self.familiar = familiar
        self.rare_token_ids = list(rare_token_ids)
        self._never_predicted = torch.tensor([not is_real_answer(answer) for answer in answers])
        self._answer_ids = {answer_key(answer): n for n, answer in enumerate(self.answers)}
        self.soft_labels = AnswerTargets(self.answers)

    @property
    def extractor(self) -> RegionExtractor:
        """The main one of `extractors`."""
        return self.extractors[MAIN]

    @extractor.setter
    def extractor(self, extractor: RegionExtractor) -> None:
        self.extractors[MAIN] = extractor

    def __call__(
        self,
        images: Photo | Sequence[Photo | None] | Sequence[Sequence[Photo | None]],
        text: str | Sequence[str],
        return_tensors: str = "pt",
        padding: bool | str = True,
        truncation: bool = True,
    ) -> BatchFeature:
        """The model's inputs for questions about one image set, or about a list of sets each.

        Questions are always padded to the longest, and cut at `max_question_tokens`.
        """
        if padding not in (True, False, "longest"):
            raise IsvqaError(f"padding is {padding!r}. Give True, which pads to the longest.")
        batch = self.encode_questions([text] if isinstance(text, str) else text)
        count = len(batch["input_ids"])
        is_nested = isinstance(images, list | tuple) and any(
            isinstance(own, list | tuple) for own in images
        )
        sets: Any = images if is_nested else [images]
        if len(sets) not in (1, count):
            raise IsvqaError(
                f"Got {count} questions and {len(sets)} image sets. Give one set, or one for each."
            )
        batch |= self.encode_images(*sets) | {"set_index": torch.arange(count) % len(sets)}
        return BatchFeature(batch, tensor_type=return_tensors)

    def encode_questions(self, questions: Sequence[str]) -> dict[str, Tensor]:
        if not questions:
            raise IsvqaError("No question was given. Ask at least one.")
        for number, question in enumerate(questions, start=1):
            check_question(question, f"Question {number}")
        return pad_questions(self.tokenize(questions), self.pad_token_id)

    def encode_images(self, *sets: Photo | Sequence[Photo | None]) -> dict[str, Tensor]:
        """Each set's photos, in camera order. None stands for a missing camera."""
        found = [self.extractors.regions_of(photos) for photos in sets]
        batch: dict[str, Tensor] = {}
        for regions in found:
            regions[MAIN] = self.within_budget(regions[MAIN])
        for name in self.extractors:
            batch |= pad_sets([regions[name] for regions in found], name)
        return batch

    @property
    def pad_token_id(self) -> int:
        return self.tokenizer.pad_token_id

    def cut_to(self, question: str) -> str | None:
        """The part of a question that the model reads, if that is not all of it."""
        [words], room = self._words([question])
        return str(self.tokenizer.decode(words[:room])) if len(words) > room else None

    def _words(self, questions: Sequence[str]) -> tuple[list[list[int]], int]:
        """Each question's own tokens, and how many of them fit."""
        form = self.question_format
        words = self.tokenizer(
            list(map(form.spell, questions)),
            add_special_tokens=False,
            split_special_tokens=True,
            verbose=False,
        )["input_ids"]
        return words, max(
            self.max_question_tokens - len(form.opening_ids) - len(form.closing_ids), 1
        )

    def tokenize(self, questions: Sequence[str]) -> list[list[int]]:
        form, (words, room) = self.question_format, self._words(questions)
        if cut := sum(len(ids) > room for ids in words):
            logger.warning(
                "%d of %d questions were cut to %d tokens.",
                cut,
                len(words),
                self.max_question_tokens,
            )
        unknown = self.tokenizer.unk_token_id
        rows = list(zip(questions, words, map(form.own_opening, questions), strict=True))
        if unread := [text for text, ids, own in rows if unknown in ids and own is None]:
            logger.warning(
                "The model's tokenizer cannot read part of %d of %d questions, such as %r. For "
                "another language, train with a multilingual --text_encoder, or with none.",
                len(unread),
                len(words),
                unread[0][:80],
            )
        return [
            [*(form.opening_ids if own is None else [own]), *ids[:room], *form.closing_ids]
            for _, ids, own in rows
        ]

    def decode(self, token_ids: Sequence[int]) -> str:
        """An answer that the model wrote, in the training table's spelling if it has one."""
        text = str(self.tokenizer.decode(list(token_ids), skip_special_tokens=True))
        # WordPiece forgets whether there were spaces around a sign.
        text = re.sub(r"(?<=\w) ([-:/']) (?=\w)", r"\1", text).strip().removesuffix(".")
        return text if (index := self.answer_id(text)) is None else self.answers[index]

    def answer_id(self, answer: str) -> int | None:
        return self._answer_ids.get(answer_key(answer))

    def answer_tokens(self, answers: Sequence[str]) -> list[list[int]]:
        words = [answer.replace("_", " ") for answer in answers]
        limit = {"truncation": True, "max_length": self.max_question_tokens}
        encoded = self.tokenizer(
            words, add_special_tokens=False, split_special_tokens=True, **limit
        )
        return encoded["input_ids"]

    @property
    def temperature(self) -> float:
        return self.calibration.temperature if self.calibration else 1.0

    def within_budget(self, regions: RegionSet) -> RegionSet:
        return within_budget(regions, self.region_budget, self.extractor.best_first)

    def answer_probabilities(self, logits: Tensor, temperature: float | None = None) -> Tensor:
        """[questions, answers], calibrated. `<unk>`, if a pretrained head has it, gets none."""
        temperature = temperature or self.temperature
        barred = self._never_predicted.to(logits.device)
        return (logits.float() / temperature).masked_fill(barred, -torch.inf).softmax(-1)

    def stores(self, store: Stores = None) -> FeatureStores:
        """One store for each extractor."""
        if isinstance(store, FeatureStores):
            return store if store.serve(self.extractors) else self.stores(store.folder)
        if isinstance(store, RegionStore):
            store = None if store.is_default else store.folder
        return FeatureStores(self.extractors, store)

    def encode(self, examples: Sequence[Example], store: Stores = None) -> dict[str, list[Any]]:
        """The columns `input_ids` and `photo_keys`. Photos that `store` lacks are extracted."""
        keys = self.stores(store).provide(photo_places(examples))
        return {
            "input_ids": self.tokenize([example.question for example in examples]),
            "photo_keys": [[path and keys[path] for path in e.images] for e in examples],
        }

    def prepare(self, data: Data, store: Stores = None, rule: str = "auto") -> Dataset:
        """The rows that `collator` reads: the columns of `encode`, and the soft labels."""
        examples = examples_of(data)
        labels = [self.soft_labels(example, rule) for example in examples]
        stores = self.stores(store)
        columns: dict[str, list[Any]] = self.encode(examples, stores) | {
            "answer_ids": [list(row) for row in labels],
            "answer_scores": [list(row.values()) for row in labels],
        }
        for own in stores.stores.values():
            own.pin(key for keys in columns["photo_keys"] for key in keys)
        dataset = data if isinstance(data, Dataset) else to_dataset(examples)
        for name, values in columns.items():
            dataset = dataset.add_column(name, values, feature=List(Value(_COLUMN_TYPES[name])))
        return dataset

    def collator(
        self,
        store: Stores = None,
        model: Any = None,
        precision: str = "fp32",
        *,
        for_training: bool = True,
        zero_features: bool = False,
    ) -> SetCollator:
        """Given a `model` with a frozen backbone, batches bring its readings in place of photos."""
        stores, budget = self.stores(store), self.region_budget
        collator = SetCollator(
            stores, self.pad_token_id, len(self.answers), budget, zero_features=zero_features
        )
        reader = None if model is None else model.backbone.frozen_reader()
        # Count-aware features and a budget make a photo's regions depend on the rest of its set.
        if reader and not (reader.part == MAIN and (budget or model.config.count_aware)):
            collator.readings = ReadingStore(reader, stores[reader.part], precision, zero_features)
            if not (for_training and model.losses and reader.part == MAIN):  # They read it again.
                collator.unread = reader.part
        return collator

    def save_pretrained(self, save_directory: PathLike) -> None:
        folder = Path(save_directory)
        self.tokenizer.save_pretrained(folder)
        if self.priors is not None:
            self.priors.save(folder, self.answers)
        self.save_calibration(folder)
        settings = {
            "max_question_tokens": self.max_question_tokens,
            "question_format": asdict(self.question_format),
            "region_budget": self.region_budget,
            "extractor": self.extractors.described[MAIN].name,
            "extractors": self.extractors.save(folder / layout.EXTRACTOR_FOLDER),
            "answers": self.answers,
            "familiar": self.familiar and asdict(self.familiar),
            "rare_token_ids": self.rare_token_ids,
        }
        write_json(folder / layout.PROCESSOR_FILE, settings)

    def save_calibration(self, folder: Path) -> None:
        Calibration.save(self.calibration, folder)

    @classmethod
    def from_pretrained(cls, name_or_path: PathLike, **options: Any) -> Self:
        hub_options = {key: options[key] for key in layout.HUB_OPTIONS if key in options}
        folder = layout.find_model_folder(name_or_path, **hub_options)
        settings, tokenizer = read_json(folder / layout.PROCESSOR_FILE), load_tokenizer(folder)
        settings["question_format"] = _take_question_format(settings, tokenizer)
        if familiar := settings.get("familiar"):
            settings["familiar"] = FamiliarWording(**familiar)
        extractors = Extractors.load(folder / layout.EXTRACTOR_FOLDER, _take_extractors(settings))
        priors = AnswerPriors.load(folder)
        processor = cls(tokenizer, extractors, priors=priors, **settings)
        processor.calibration = Calibration.load(folder)
        return processor


def _take_extractors(settings: dict[str, Any]) -> dict[str, Any]:
    name = settings.pop("extractor")
    if "extractors" in settings:
        return dict(settings.pop("extractors"))
    # Up to format version 3 there is one, and BLIP's may hold a detector.
    own = settings.pop("extractor_settings")
    entries = {
        MAIN: {"name": name, "plugin": settings.pop("extractor_plugin", None), "settings": own}
    }
    if detector := own.pop("labelled_by", None):
        entries[DETECTOR] = {"name": ObjectExtractor.name, "settings": detector}
    return entries


def _take_question_format(
    settings: dict[str, Any], tokenizer: PreTrainedTokenizerBase
) -> QuestionFormat:
    if "question_format" in settings:
        return QuestionFormat(**settings.pop("question_format"))
    # Format versions 1 and 2 describe it by these two settings.
    cue, with_mask = settings.pop("answer_cue", None), settings.pop("append_mask_token", False)
    return QuestionFormat.cued(tokenizer, cue) if cue else QuestionFormat.bert(tokenizer, with_mask)
