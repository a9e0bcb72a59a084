"""A batch for a chat model: with pixels, or with the tokens that its frozen tower has stored."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from xxhash import xxh3_128

from isvqa_hf.chat.model import UNSCORED
from isvqa_hf.chat.processor import ChatProcessor, Reply
from isvqa_hf.data.photos import Photo
from isvqa_hf.records import RegionSet
from isvqa_hf.utils.kernels import fast_kernels
from isvqa_hf.vision.extractors import RegionExtractor

GRID = "image_grid_thw"  # Qwen's rows and columns of a photo, from which positions follow.


class TowerExtractor(RegionExtractor):
    """Keeps a photo's tokens unrounded, with the text that takes its mark's place in a prompt."""

    name = "chat_tokens"
    has_boxes = False

    def __init__(self, stock: Any, processor: ChatProcessor) -> None:
        self.stock, self.processor = stock, processor
        self.feature_size = stock.config.get_text_config().hidden_size

    def __call__(self, photo: Photo | Image.Image) -> RegionSet:
        processor, base = self.processor, self.stock.base_model
        inputs = processor.stock(
            images=[[processor.prompting.shown(photo)]],
            text=[processor.stock.image_token],
            images_kwargs=processor.image_options,
            return_text_replacement_offsets=True,
            return_tensors="pt",
        )
        [[mark]] = inputs.pop("text_replacement_offsets")
        taken = inspect.signature(base.get_image_features).parameters
        inputs = inputs.to(self.stock.device, self.stock.dtype)
        with fast_kernels([base], self.precision, self.stock.device):
            output = base.get_image_features(**{k: v for k, v in inputs.items() if k in taken})
        tokens = torch.cat([part.flatten(0, -2) for part in output.pooler_output])
        tokens = tokens.to("cpu", self.stock.dtype)
        notes = {"text": mark["replacement"]} | (
            {GRID: inputs[GRID].tolist()} if GRID in inputs else {}
        )
        # numpy has no bfloat16, so the store gets its bits.
        features = tokens.view(torch.int16) if tokens.dtype == torch.bfloat16 else tokens
        return RegionSet.of_photo(features.numpy(), np.zeros((len(tokens), 4)), notes=notes)

    def extract_files(self, photos: Sequence[tuple[str, str]]) -> Iterator[list[RegionSet]]:
        return ([self(path)] for path, _ in photos)

    @property
    def settings(self) -> dict[str, Any]:
        prompting = self.processor.prompting
        return {"image_size": prompting.image_size, "image_tiles": prompting.image_tiles}

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {"weights": self._digest}

    @cached_property
    def _digest(self) -> str:
        """Of the image processor and all weights but the language model's, which tuning changes."""
        stock = self.stock
        words = (stock.get_decoder(), stock.get_output_embeddings())
        others = {id(weights) for part in words for weights in part.parameters()}
        settings: Mapping[str, Any] = self.processor.stock.image_processor.to_dict()
        digest = xxh3_128(repr(sorted(settings.items())).encode())
        for weights in stock.parameters():
            if id(weights) not in others:
                digest.update(weights.detach().cpu().flatten().view(torch.uint8).numpy().data)
        return digest.hexdigest()


def tokens_of(photo: RegionSet) -> Tensor:
    tokens = torch.tensor(photo.features)
    return tokens.view(torch.bfloat16) if tokens.dtype == torch.int16 else tokens


Batch = dict[str, Tensor]


class Turn(NamedTuple):
    """One question as it is put. Without a reply, the model is to write one."""

    wording: str
    photos: tuple[Any, ...]  # None for a missing camera.
    place: str
    reply: Reply = Reply()


@dataclass(frozen=True)
class PixelBatches:
    processor: ChatProcessor
    photo_of: Callable[[Any], Any] = str

    def __call__(self, turns: Sequence[Turn]) -> Batch:
        processor = self.processor
        texts = [processor.prompt(turn.wording, turn.photos) + turn.reply.text for turn in turns]
        inputs = processor.stock(
            images=[
                [processor.prompting.shown(self.photo_of(p)) for p in t.photos if p is not None]
                for t in turns
            ],
            text=texts,
            images_kwargs=processor.image_options,
            add_special_tokens=processor.lacks_start(texts[0]),
            padding=True,
            padding_side="right" if turns[0].reply.scored else "left",
            return_tensors="pt",
        )
        for turn, mask in zip(turns, inputs["attention_mask"], strict=True):
            processor.require_room(int(mask.sum()), turn.place)
        return _with_labels(dict(inputs), turns)


@dataclass(frozen=True)
class SharedBatches:
    processor: ChatProcessor
    regions_of: Callable[[Any], RegionSet]

    def __call__(self, turns: Sequence[Turn]) -> Batch:
        sets = {
            photos: [self.regions_of(photo) for photo in photos if photo is not None]
            for photos in dict.fromkeys(turn.photos for turn in turns)
        }
        prefixes, questions = {}, []
        for turn in turns:
            ids = self._token_ids(turn, sets[turn.photos])
            end = len(ids) - ids[::-1].index(self.processor.config.image_token_id)
            prefixes[turn.photos] = ids[:end]
            questions.append(ids[end:])
        photos = [photo for own in sets.values() for photo in own]
        numbers = {own: number for number, own in enumerate(sets)}
        batch = {
            "image_tokens": torch.cat(list(map(tokens_of, photos))),
            "set_index": torch.tensor([numbers[turn.photos] for turn in turns]),
        }
        batch["prefix_ids"], batch["prefix_mask"] = self._padded(list(prefixes.values()), "left")
        batch["input_ids"], batch["attention_mask"] = self._padded(questions, "right")
        if grids := [grid for photo in photos for grid in (photo.notes or {}).get(GRID, ())]:
            batch[GRID] = torch.tensor(grids)
        return _with_labels(batch, turns)

    def _token_ids(self, turn: Turn, photos: Sequence[RegionSet]) -> list[int]:
        """The whole text is tokenized at once, since tokens may span the edge of a photo's part."""
        processor, texts = self.processor, ((photo.notes or {})["text"] for photo in photos)
        mark = re.escape(processor.stock.image_token)
        prompt = re.sub(mark, lambda _: next(texts), processor.prompt(turn.wording, turn.photos))
        ids = processor.token_ids(prompt + turn.reply.text)
        processor.require_room(len(ids), turn.place)
        return ids

    def _padded(self, rows: list[list[int]], side: str) -> tuple[Tensor, Tensor]:
        ids = pad_sequence(list(map(torch.tensor, rows)), True, -1, side)
        return ids.where(ids >= 0, self.processor.end_ids[0]), (ids >= 0).long()


def _with_labels(batch: Batch, turns: Sequence[Turn]) -> Batch:
    if not turns[0].reply.scored:
        return batch
    ids, mask = batch["input_ids"], batch["attention_mask"]
    first = mask.sum(1, keepdim=True) - torch.tensor([[turn.reply.scored] for turn in turns])
    is_scored = (torch.arange(ids.shape[1]) >= first) & mask.bool()
    return batch | {"labels": ids.where(is_scored, UNSCORED)}
