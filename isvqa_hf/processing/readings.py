"""What a frozen backbone makes of each question with each photo: computed once, then an input."""

import json
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from tqdm.auto import tqdm
from xxhash import xxh3_128_digest

from isvqa_hf.modeling.backbones.base import FrozenReader
from isvqa_hf.modeling.inputs import Questions, Visuals
from isvqa_hf.utils.caches import BlobCache
from isvqa_hf.utils.fingerprints import weights_fingerprint
from isvqa_hf.utils.kernels import fast_kernels
from isvqa_hf.vision.store import RegionStore

STATES_FILE = "frozen_states.sqlite"
_PAIRS_AT_ONCE, _PHOTOS_AT_ONCE = 64, 16
_BLANK = ""  # The key of any photo whose features are zeroed.

Pair = tuple[str, tuple[int, ...]]  # A photo's key and a question's tokens.


class ReadingStore:
    """Kept beside the features that they were read from, by weights, precision, photo and question.

    Args:
        zero_features: Whether to read zeros in place of every photo's features.
    """

    def __init__(
        self, reader: FrozenReader, store: RegionStore, precision: str, zero_features: bool = False
    ) -> None:
        self.reader, self.store, self.precision = reader, store, precision
        self.zero_features = zero_features
        self._file = BlobCache(store.folder / STATES_FILE, is_bounded=store.is_default)

    def __call__(self, asked: Sequence[Sequence[Pair]]) -> Tensor:
        """[questions, photos, numbers], padded with zeros, from each question's pairs."""
        pairs = {self._key(pair): pair for own in asked for pair in own}
        found = self._file.read(pairs)
        for lot in _lots(pair for key, pair in pairs.items() if key not in found):
            found |= self._compute(lot)
        rows = {key: np.frombuffer(value, np.float32) for key, value in found.items()}
        shape = len(asked), max(map(len, asked)), max(map(len, rows.values()))
        table = np.zeros(shape, np.float32)
        for padded, own in zip(table, asked, strict=True):
            for slot, row in enumerate(rows[self._key(pair)] for pair in own):
                padded[slot, : len(row)] = row
        return torch.from_numpy(table)

    def provide(self, pairs: Iterable[Pair]) -> None:
        """Compute those that are missing, with all of a photo's questions together."""
        lots = _lots({self._key(pair): pair for pair in pairs}.values())
        for lot in tqdm(lots, desc="Reading photos", unit="batch", delay=1, leave=None):
            found = self._file.read(map(self._key, lot))
            if missing := [pair for pair in lot if self._key(pair) not in found]:
                self._compute(missing)

    def _key(self, pair: Pair) -> bytes:
        photo = _BLANK if self.zero_features else pair[0]
        return xxh3_128_digest(json.dumps([self._weights, self.precision, photo, pair[1]]).encode())

    @cached_property
    def _weights(self) -> str:
        return weights_fingerprint(self.reader.weights)

    def _compute(self, pairs: Sequence[Pair]) -> dict[bytes, bytes]:
        numbers: dict[str, int] = {}
        set_index = [numbers.setdefault(key, len(numbers)) for key, _ in pairs]
        photos = [self.store.read_set([key]) for key in numbers]
        first = self.reader.weights[0]
        visuals = Visuals.of(photos).to(device := first.device, first.dtype)
        if self.zero_features:
            visuals.features.zero_()
        questions = Questions.of([ids for _, ids in pairs]).to(device)
        with fast_kernels(self.reader.modules, self.precision, device):
            rows = self.reader.read(visuals, torch.tensor(set_index, device=device), questions)
        found = {
            self._key(pair): row.float().cpu().numpy().tobytes()
            for pair, row in zip(pairs, rows, strict=True)
        }
        self._file.write(found)
        return found


def _lots(pairs: Iterable[Pair]) -> list[list[Pair]]:
    """A photo's questions stay together, since they share its keys and values."""
    by_photo: dict[str, list[Pair]] = {}
    for pair in pairs:
        by_photo.setdefault(pair[0], []).append(pair)
    lots: list[list[Pair]] = []
    photos = _PHOTOS_AT_ONCE
    for own in by_photo.values():
        for start in range(0, len(own), _PAIRS_AT_ONCE):
            more = own[start : start + _PAIRS_AT_ONCE]
            if photos == _PHOTOS_AT_ONCE or len(lots[-1]) + len(more) > _PAIRS_AT_ONCE:
                lots.append([])
                photos = 0
            lots[-1] += more
            photos += 1
    return lots
