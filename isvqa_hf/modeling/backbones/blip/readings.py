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
from isvqa_hf.modeling.backbones.blip.photos import Pairs, Photos
from isvqa_hf.modeling.inputs import EncodedSets, Questions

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
