"""Building blocks of the models from before transformers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.layers import Dense, Dropout, ZeroEmbedding, ZeroLinear, unit_scale


class WordVectors(nn.Module):
    """Normalised, because a pretrained table's entries are too small to move a recurrent layer."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.word_size)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.dropout(unit_scale(self.words(input_ids)).tanh())


class RegionVectors(nn.Module):
    """L2-normalised features. The originals know neither boxes nor views, so both start at zero."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.boxes = ZeroLinear(4, config.region_feature_size, bias=False)
        self.views = ZeroEmbedding(config.max_views, config.region_feature_size)

    def forward(self, visuals: Visuals) -> Tensor:
        where = self.boxes(visuals.strip_boxes()) + self.views(visuals.views)
        return unit_scale(visuals.features) + where


class BatchNorm(nn.BatchNorm1d):
    """A batch of one, as an epoch may end in, has no spread: it takes the running statistics."""

    def forward(self, input: Tensor) -> Tensor:
        if len(input) > 1:
            return super().forward(input)
        return functional.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
        )


@contextmanager
def running_statistics(model: nn.Module) -> Iterator[None]:
    """For a pass over spoilt inputs, which must not leak into what predictions use."""
    norms = [part for part in model.modules() if isinstance(part, BatchNorm) and part.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()


class AdditiveAttention(nn.Module):
    """Weights softmax(w · tanh(W₁ state + W₂ query)) over a sequence."""

    def __init__(self, state_width: int, query_width: int, width: int) -> None:
        super().__init__()
        self.keys = Dense(state_width, width, bias=False)
        self.query = Dense(query_width, width)
        self.score = Dense(width, 1, bias=False)

    def forward(self, states: Tensor, mask: Tensor, query: Tensor) -> Tensor:
        hidden = (self.keys(states) + self.query(query).unsqueeze(1)).tanh()
        return masked_softmax(self.score(hidden), mask)

    def pool(self, states: Tensor, mask: Tensor, query: Tensor) -> Tensor:
        return (self(states, mask, query) * states).sum(1)


def all_states(layer: nn.RNNBase, inputs: Tensor) -> Tensor:
    """Never autocast: a CPU without native bf16 has no such LSTM."""
    with torch.autocast(inputs.device.type, enabled=False):
        return layer(inputs.to(next(layer.parameters()).dtype))[0]


def strongest_states(states: Tensor, mask: Tensor) -> Tensor:
    """Each unit's highest state. A new layer's last has all but forgotten what to count."""
    return unit_scale(states.masked_fill(~mask.unsqueeze(-1), -1.0).amax(1))


def masked_softmax(logits: Tensor, mask: Tensor) -> Tensor:
    """Over the second axis of [batch, items, maps]."""
    return logits.masked_fill(~mask.unsqueeze(-1), torch.finfo(logits.dtype).min).softmax(1)


def glimpses(logits: Tensor, regions: Tensor, mask: Tensor) -> Tensor:
    """One weighted mean of the regions for each map in [batch, regions, maps], end to end."""
    return (masked_softmax(logits, mask).transpose(1, 2) @ regions).flatten(1)


def agreement(first: Tensor, second: Tensor) -> Tensor:
    """The fusion of Zhang et al. (2018): high where both are high and alike."""
    return (first + second).relu() - (first - second).square()
