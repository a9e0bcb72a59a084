"""Each pair of a question and a photo, and what BLIP makes of it."""

from collections.abc import Callable
from typing import NamedTuple, Self

import torch
from torch import Tensor

from isvqa_hf.modeling.inputs import Visuals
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


class PairStates(NamedTuple):
    words: Tensor  # [pairs, tokens, width]: the question's states, once it has read the photo
    opening: Tensor  # [pairs, width]: the decoder's first state
    evidence: Callable[[], Tensor]  # Gives [pairs]: how sure BLIP is that it found something.
    attention: Callable[[], Tensor] | None = None  # Gives [pairs, tokens of the photo].

    def as_readings(self, mask: Tensor) -> list[Tensor]:
        """One vector for each pair, without the padding."""
        parts = zip(self.evidence().unsqueeze(1), self.opening, self.words, mask, strict=True)
        return [torch.cat([*first, words[real].flatten()]) for *first, words, real in parts]

    @classmethod
    def of_readings(cls, readings: Tensor, tokens: int, width: int) -> Self:
        readings = torch.nn.functional.pad(
            readings, (0, 1 + (1 + tokens) * width - readings.shape[1])
        )
        states = readings[:, 1:].unflatten(1, (-1, width))
        return cls(states[:, 1:], states[:, 0], lambda: readings[:, 0])
