"""The forms in which a batch travels inside the model."""

from typing import NamedTuple

from torch import Tensor

from isvqa_hf.modeling.layers import per_question


class Visuals(NamedTuple):
    features: Tensor  # [sets, regions, feature size]
    boxes: Tensor  # [sets, regions, 4], each within its own image
    mask: Tensor  # [sets, regions], false on padding
    views: Tensor  # [sets, regions], the number of each region's image
    view_counts: Tensor  # [sets], camera slots

    def strip_boxes(self) -> Tensor:
        """The boxes as they lie when a set's images stand side by side in one unit square."""
        corners = self.boxes.unflatten(-1, (2, 2)).clone()
        corners[..., 0] += self.views.unsqueeze(-1)
        corners[..., 0] /= self.view_counts[:, None, None]
        return corners.flatten(-2)

    def per_question(self, set_index: Tensor | None) -> "Visuals":
        return Visuals(*(per_question(values, set_index) for values in self))


class Questions(NamedTuple):
    input_ids: Tensor  # [questions, tokens], padded on the right
    mask: Tensor  # [questions, tokens], false on padding


class EncodedSets(NamedTuple):
    states: Tensor  # [sets, regions or images, width]
    mask: Tensor  # [sets, regions or images]
    visuals: Visuals  # What the states were made from.
    memory: tuple[Tensor, ...] = ()  # [sets, ...]: keys and values, for each layer that reads them
