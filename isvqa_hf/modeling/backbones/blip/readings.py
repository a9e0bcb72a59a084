"""What BLIP makes of each pair of a question and a photo, and keeping it while BLIP is frozen."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
import xxhash
from torch import Tensor

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.blip.layers import KeysAndValues
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import Packing


class Photos(NamedTuple):
    """Where each photo's tokens are among the regions of its set."""

    places: Tensor  # [sets, photos, tokens]
    mask: Tensor  # [sets, photos, tokens]
    views: Tensor  # [sets, photos]

    @classmethod
    def of(cls, visuals: Visuals, tokens_per_image: int) -> Self:
        sets, regions = visuals.mask.shape
        if torch.compiler.is_compiling():
            # Shapes cannot follow values, so photos must be whole. An exported program would
            # refuse an axis of one, so one more photo is added and masked.
            steps = torch.arange(tokens_per_image, device=visuals.mask.device)
            numbers = torch.arange(regions // tokens_per_image + 1, device=steps.device)
            places = numbers.unsqueeze(1) * tokens_per_image + steps
            inside = places.clamp(max=regions - 1)
            mask = visuals.mask[:, inside] & (places < regions)
            return cls(inside.expand(sets, -1, -1), mask, visuals.views[:, inside[:, 0]])
        begins = visuals.views.diff(dim=1, prepend=visuals.views[:, :1] - 1) != 0
        numbers = (begins.cumsum(1) - 1) * visuals.mask
        sizes = numbers.new_zeros(sets, int(numbers.max()) + 1)
        sizes = sizes.scatter_add(1, numbers, visuals.mask.long())
        steps = torch.arange(int(sizes.max()), device=sizes.device)
        places = ((sizes.cumsum(1) - sizes).unsqueeze(2) + steps).clamp(max=regions - 1)
        return cls(places, steps < sizes.unsqueeze(2), visuals.views.gather(1, places[..., 0]))

    def tokens(self, states: Tensor, numbers: Tensor) -> tuple[Tensor, Tensor]:
        """[len(numbers), tokens, width] and its mask, for photos numbered through the batch."""
        sets, slots = numbers // self.places.shape[1], numbers % self.places.shape[1]
        return states[sets.unsqueeze(1), self.places[sets, slots]], self.mask[sets, slots]


class Pairs(NamedTuple):
    """Each question with each photo of its set. Those of one photo stand together."""

    questions: Tensor  # [pairs]
    slots: Tensor  # [pairs], the photo's place in its set
    photos: Tensor  # [pairs], the photo's number in the batch

    @classmethod
    def of(cls, photos: Photos, set_index: Tensor) -> "Pairs":
        present = photos.mask[set_index, :, 0]
        count = present.shape[1]
        places = torch.arange(present.shape[0] * count, device=present.device)
        pairs = cls(
            places // count, places % count, set_index[places // count] * count + places % count
        )
        if torch.compiler.is_compiling():
            return pairs
        kept = places[present.flatten()]
        return pairs.take(kept[pairs.photos[kept].argsort(stable=True)])

    def take(self, rows: Tensor) -> "Pairs":
        return Pairs(*(part[rows] for part in self))

    def by_photo(self, word_mask: Tensor) -> tuple[Tensor, Packing]:
        """The photos that are read, and the words that read each, so that they share its keys."""
        numbers = self.photos
        if not torch.compiler.is_compiling():
            numbers, photo_of_pair = numbers.unique_consecutive(return_inverse=True)
            words = torch.zeros_like(numbers).index_add(0, photo_of_pair, word_mask.sum(1))
            word_mask = torch.arange(int(words.max()), device=words.device) < words.unsqueeze(1)
        return numbers, Packing(word_mask, always=True)


_PATIENCE_SECONDS = 120  # For another job that is writing.


class Readings(NamedTuple):
    states: Tensor  # [pairs, 2 * width]: the question's mean state, and the decoder's first
    evidence: Callable[[], Tensor]  # Gives [pairs]: how sure BLIP is that it found something.
    question: Callable[[Tensor], list[KeysAndValues]]  # What the decoder reads, for some pairs.
    attention: Callable[[], Tensor]  # Gives [pairs, tokens of the photo].


class FrozenStates:
    """Each pair's states are computed once, and found by content in later steps and runs.

    Once a photo has been seen whole, its first token can stand in for it.
    """

    def __init__(self, database: sqlite3.Connection, weights_mark: bytes) -> None:
        self._database, self._weights_mark = database, weights_mark
        self._whole: dict[bytes, bytes] = {}  # From a photo's first token alone to all its tokens.
        database.execute("CREATE TABLE IF NOT EXISTS states (key BLOB PRIMARY KEY, numbers BLOB)")

    @classmethod
    @contextmanager
    def open(cls, path: Path, weights: Iterable[Tensor], precision: str) -> Iterator[Self]:
        mark = xxhash.xxh3_128(precision.encode())
        for tensor in weights:
            mark.update(_bytes(tensor))
        try:
            with closing(sqlite3.connect(path, _PATIENCE_SECONDS)) as database:
                yield cls(database, mark.digest())
        except sqlite3.Error as error:
            raise IsvqaError(
                f"{path} cannot be used ({error}). It only saves time: delete it and try again."
            ) from error

    def recall(
        self,
        encoded: EncodedSets,
        photos: Photos,
        pairs: Pairs,
        asked: Questions,
        read: Callable[[Pairs, Questions], Readings],
    ) -> Readings:
        def read_rows(rows: Tensor) -> Readings:
            return read(pairs.take(rows), Questions(*(part[rows] for part in asked)))

        def question(rows: Tensor) -> list[KeysAndValues]:
            in_order, places = rows.unique(return_inverse=True)
            return read_rows(in_order).question(places)

        keys = self._keys(encoded, photos, pairs, asked)
        query = "SELECT key, numbers FROM states WHERE key = ?"
        found = dict(row for key in keys for row in self._database.execute(query, [key]))
        if missing := [row for row, key in enumerate(keys) if key not in found]:
            new = read_rows(pairs.photos.new_tensor(missing))
            table = torch.cat([new.states, new.evidence().unsqueeze(1)], dim=1).cpu().numpy()
            added = {keys[row]: own.tobytes() for row, own in zip(missing, table, strict=True)}
            found |= added
            if not torch.is_grad_enabled():  # The pairs that a loss makes up do not come again.
                with self._database as database:
                    database.executemany(
                        "INSERT OR IGNORE INTO states VALUES (?, ?)", added.items()
                    )
        rows = np.stack([np.frombuffer(found[key], np.float32) for key in keys])
        numbers = torch.from_numpy(rows).to(encoded.states.device)
        return Readings(
            numbers[:, :-1],
            lambda: numbers[:, -1],
            question,
            lambda: read(pairs, asked).attention(),
        )

    def _keys(
        self, encoded: EncodedSets, photos: Photos, pairs: Pairs, asked: Questions
    ) -> list[bytes]:
        numbers = pairs.photos.unique()
        mark_of = {}
        for number, tokens, mask in zip(
            numbers.tolist(), *photos.tokens(encoded.states, numbers), strict=True
        ):
            first, mark = _digest(tokens, mask[:1]), _digest(tokens, mask)
            if mark == first:
                mark = self._whole.get(first, first)
            elif not torch.is_grad_enabled():
                self._whole.setdefault(first, mark)
            mark_of[number] = mark
        return [
            xxhash.xxh3_128_digest(self._weights_mark + mark_of[photo] + _digest(ids, mask))
            for photo, ids, mask in zip(pairs.photos.tolist(), *asked, strict=True)
        ]


def _digest(padded: Tensor, mask: Tensor) -> bytes:
    return xxhash.xxh3_128_digest(_bytes(padded[: int(mask.sum())]))


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().view(torch.uint8).numpy().data
