"""Asking a trained model."""

from collections.abc import Sequence
from typing import Any, Self, TypedDict, overload

import torch
from datasets import Dataset
from torch import Tensor
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from isvqa_hf import hardware
from isvqa_hf.batching import set_order
from isvqa_hf.data.predictions import Prediction, exported_id
from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import PathLike
from isvqa_hf.folder import find_model_folder
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.pretrained import load_whole_model
from isvqa_hf.processing import IsvqaProcessor
from isvqa_hf.vision.photos import Photo
from isvqa_hf.vision.store import RegionStore

BATCH_SIZE = 64


class Answer(TypedDict):
    answer: str
    score: float


class IsvqaPredictor:
    """A model with its processor: photos and questions in, answers out."""

    def __init__(
        self,
        model: IsvqaForQuestionAnswering,
        processor: IsvqaProcessor,
        device: str | torch.device | None = None,
        precision: str = "auto",
    ) -> None:
        if processor.answers != model.config.answers:
            raise IsvqaError(
                "The model and the processor have different answers. Use one folder's."
            )
        self.device = hardware.best_device() if device is None else torch.device(device)
        self.precision = hardware.choose_precision(precision, self.device)
        self.model = model.to(self.device).eval()
        self.processor = processor
        processor.extractor.to(self.device)

    @classmethod
    def from_pretrained(
        cls,
        name_or_path: PathLike,
        device: str | torch.device | None = None,
        precision: str = "auto",
        **hub_options: Any,
    ) -> Self:
        folder = find_model_folder(name_or_path, **hub_options)
        model = load_whole_model(IsvqaForQuestionAnswering, folder)
        return cls(model, IsvqaProcessor.from_pretrained(folder), device, precision)

    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, questions: str, images: Photo | Sequence[Photo | None], top_k: int = 5
    ) -> list[Answer]: ...

    @overload
    def __call__(
        self, questions: Sequence[str], images: Photo | Sequence[Photo | None], top_k: int = 5
    ) -> list[list[Answer]]: ...

    @torch.inference_mode()
    def __call__(
        self, questions: str | Sequence[str], images: Photo | Sequence[Photo | None], top_k: int = 5
    ) -> list[Answer] | list[list[Answer]]:
        """The best answers to one question, or one such list per question, about one image set."""
        if top_k < 1:
            raise IsvqaError(f"top_k is {top_k}. Ask for at least one answer.")
        words = self.processor.encode_questions(
            [questions] if isinstance(questions, str) else questions
        )
        regions = self.processor.encode_images(images)
        answers = []
        with hardware.autocast(self.precision, self.device):
            encoded = self.model.encode_sets(**self._on_device(regions))
            chunks = (tensor.split(BATCH_SIZE) for tensor in self._on_device(words).values())
            for input_ids, mask in zip(*chunks, strict=True):
                logits = self.model.answer(encoded, input_ids, mask, input_ids.new_zeros(len(mask)))
                answers += self._best(logits, top_k)
        return answers[0] if isinstance(questions, str) else answers

    @torch.inference_mode()
    def predict(
        self,
        dataset: Dataset,
        region_store: PathLike | None = None,
        batch_size: int | None = None,
        zero_features: bool = False,
    ) -> list[Prediction]:
        """The best answer to each question of a `load_annotations` dataset, in its order.

        With `zero_features` the model sees each region's box, and nothing of what is in it.
        """
        store = RegionStore.for_extractor(self.processor.extractor, region_store)
        rows = self.processor.prepare(dataset, store).select_columns(["input_ids", "photo_keys"])
        order = set_order(rows)
        batches = DataLoader(
            rows, batch_size or BATCH_SIZE, sampler=order, collate_fn=self.processor.collator(store)
        )
        answers = []
        with hardware.autocast(self.precision, self.device):
            for batch in tqdm(batches, desc="Answering", unit="batch"):
                if zero_features:
                    batch["region_features"].zero_()
                answers += self._best(self.model(**self._on_device(batch)).logits, top_k=1)
        best = {row: found[0] for row, found in zip(order, answers, strict=True)}
        return [
            Prediction(question_id=exported_id(question_id), **best[row])
            for row, question_id in enumerate(dataset["question_id"][:])
        ]

    def _on_device(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: tensor.to(self.device) for name, tensor in tensors.items()}

    def _best(self, logits: Tensor, top_k: int) -> list[list[Answer]]:
        # A stable sort breaks ties as the trainer's argmax does.
        ranked = self.processor.answer_probabilities(logits).sort(descending=True, stable=True)
        scores, ids = (tensor[:, :top_k].tolist() for tensor in ranked)
        return [
            [
                Answer(answer=self.processor.answers[index], score=score)
                for index, score in zip(row_ids, row_scores, strict=True)
                if score > 0
            ]
            for row_ids, row_scores in zip(ids, scores, strict=True)
        ]
