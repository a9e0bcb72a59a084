"""The keys and values of the image sets that were asked about last, kept for further questions."""

from collections.abc import Callable, Hashable

from cachetools import LRUCache
from torch import nn

from isvqa_hf.modeling.inputs import EncodedSets
from isvqa_hf.utils.fingerprints import weights_state

CACHE_BYTES = 2**30


class SetCache:
    def __init__(self, model: nn.Module, most_bytes: int) -> None:
        self.model = model
        self.sets: LRUCache[Hashable, EncodedSets] = LRUCache(most_bytes, getsizeof=_size)

    def get(self, key: Hashable, encode: Callable[[], EncodedSets]) -> EncodedSets:
        key = key, self.model.training, weights_state(self.model.parameters())
        if key in self.sets:
            return self.sets[key]
        encoded = encode()
        if _size(encoded) <= self.sets.maxsize:
            self.sets[key] = encoded
        return encoded


def _size(encoded: EncodedSets) -> int:
    own = (encoded.states, *encoded.visuals.tensors(), *encoded.memory)
    return sum(part.nbytes for part in own) + sum(map(_size, encoded.parts.values()))
