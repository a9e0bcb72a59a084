"""BERT's building blocks, on `scaled_dot_product_attention`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from isvqa_hf.modeling.config import IsvqaConfig

_WORTHWHILE_PADDING = 0.1


class Packing:
    """Between [batch, tokens, ...] and [real tokens, ...].

    Finding the real tokens would stall a GPU and split a compiled graph, so those keep the padding.
    """

    def __init__(self, mask: Tensor, always: bool = False) -> None:
        """With `always`, only a compiled graph keeps the padding."""
        self.shape = mask.shape
        self.places: Tensor | None = None
        if (always or mask.is_cpu) and not torch.compiler.is_compiling():
            places = mask.flatten().nonzero().squeeze(1)
            most = mask.numel() - 1 if always else (1 - _WORTHWHILE_PADDING) * mask.numel()
            if len(places) <= most:
                self.places = places

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self.places is None else flat.index_select(0, self.places)

    def unpack(self, packed: Tensor) -> Tensor:
        if self.places is not None:
            flat = packed.new_zeros(self.shape.numel(), *packed.shape[1:])
            packed = flat.index_copy_(0, self.places, packed)
        return packed.unflatten(0, self.shape)


def per_question(per_set: Tensor, set_index: Tensor | None) -> Tensor:
    """Give each question its set's row. Without an index the rows are per question already."""
    return per_set if set_index is None else per_set.index_select(0, set_index)


def state_at(states: Tensor, places: Tensor) -> Tensor:
    """One position of each row. `take_along_dim` would fix the batch size of an exported model."""
    return states[torch.arange(states.shape[0], device=states.device), places.clamp(min=0)]


def masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    weights = mask.unsqueeze(-1).to(states.dtype)
    return (states * weights).sum(1) / weights.sum(1).clamp(min=1)


@contextmanager
def evaluating(*modules: nn.Module) -> Iterator[None]:
    """Without dropout, also in the midst of training."""
    training = [module for module in modules if module.training]
    for module in training:
        module.eval()
    try:
        yield
    finally:
        for module in training:
            module.train()


class Dropout(nn.Dropout):
    """Dropout that takes four decisions from each random number on a CPU.

    There torch draws one number per element on a single thread, a seventh of a training step.
    """

    def forward(self, input: Tensor) -> Tensor:
        is_slow = input.is_cpu and not torch.compiler.is_compiling()
        if not (self.training and is_slow and 0 < self.p < 1):
            return super().forward(input)
        words = torch.empty((input.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: input.numel()].view(input.shape)
        keep = draws >= int(self.p * 2**16) - 2**15
        return (input * keep).div_(1 - self.p)


class OwnStart(nn.Module):
    """A module whose first weights come from its `reset_parameters`, not from BERT's rule."""

    reset_parameters: Callable[[], None]


class ZeroEmbedding(nn.Embedding):
    """An embedding that starts at zero, so adding it leaves a pretrained model as it was."""


class ZeroLinear(nn.Linear):
    """A projection that starts at zero, for the same reason."""


class Dense(nn.Linear, OwnStart):
    """A layer outside a transformer. With no norm after it, its start has to suit its size."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class WordEmbeddings(nn.Module):
    """Questions have one segment, so a checkpoint's segment vector is folded into `positions`."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.vocab_size, config.hidden_size)
        self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, input_ids: Tensor) -> Tensor:
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        return self.dropout(self.norm(self.words(input_ids) + self.positions(positions)))


def _attend(queries: Tensor, keys: Tensor, values: Tensor, **options: Any) -> Tensor:
    """A CPU learns in fp32 here: on short rows, its bf16 backward pass is several times slower."""
    attend = functional.scaled_dot_product_attention
    if not (queries.is_cpu and queries.requires_grad and torch.is_autocast_enabled("cpu")):
        return attend(queries, keys, values, **options)
    with torch.autocast("cpu", enabled=False):
        return attend(queries.float(), keys.float(), values.float(), **options)


class Attention(nn.Module):
    """`states` read `context`; then the residual and the norm."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        width = config.hidden_size
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.heads = config.num_attention_heads
        self.attention_dropout = config.attention_probs_dropout_prob

    def forward(
        self,
        states: Tensor,
        context: Tensor,
        context_mask: Tensor,
        states_index: Tensor | None = None,
        context_index: Tensor | None = None,
    ) -> Tensor:
        """A side that comes with an index is per set: it is projected once, then handed out."""
        memory = per_question(self.memory(context), context_index)
        return self.read(states, memory, context_mask, states_index)

    def memory(self, context: Tensor) -> Tensor:
        """The keys and the values, side by side. They depend on no reader, and can be kept."""
        # Not where they are adapted, nor in inference, whose kernels go by each layer's own weight.
        if torch.is_grad_enabled() and type(self.key) is type(self.value) is nn.Linear:
            weight = torch.cat([self.key.weight, self.value.weight])
            return functional.linear(context, weight, torch.cat([self.key.bias, self.value.bias]))
        return torch.cat([self.key(context), self.value(context)], dim=-1)

    def read(
        self, states: Tensor, memory: Tensor, mask: Tensor, states_index: Tensor | None = None
    ) -> Tensor:
        keys, values = memory.chunk(2, dim=-1)
        read = _attend(
            self._split_heads(per_question(self.query(states), states_index)),
            self._split_heads(keys),
            self._split_heads(values),
            attn_mask=mask[:, None, None, :],
            dropout_p=self.attention_dropout if self.training else 0.0,
        )
        update = self.dropout(self.output(read.transpose(1, 2).flatten(2)))
        return self.norm(per_question(states, states_index) + update)

    def weights(
        self, states: Tensor, mask: Tensor, context: Tensor, context_mask: Tensor
    ) -> Tensor:
        """[batch, context]: how much each item is read, over all heads and all of `mask`."""
        queries, keys = self._split_heads(self.query(states)), self._split_heads(self.key(context))
        logits = queries @ keys.transpose(2, 3) / queries.shape[-1] ** 0.5
        logits = logits.float().masked_fill(~context_mask[:, None, None, :], -torch.inf)
        return masked_mean(logits.softmax(-1).mean(1), mask)

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class FeedForward(nn.Module):
    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.expand = nn.Linear(config.hidden_size, config.intermediate_size)
        self.activation = ACT2FN[config.hidden_act]
        self.output = nn.Linear(config.intermediate_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, states: Tensor) -> Tensor:
        return self.norm(states + self.dropout(self.output(self.activation(self.expand(states)))))


class EncoderLayer(GradientCheckpointingLayer):
    """One BERT layer."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.feed_forward = FeedForward(config)

    def forward(self, states: Tensor, mask: Tensor, wanted: Tensor | None = None) -> Tensor:
        """`wanted`, a part of `states`, limits the work to the positions that are read later."""
        if wanted is not None:
            return self.feed_forward(self.attention(wanted, states, mask))
        packing = Packing(mask)
        return packing.unpack(self.feed_forward(packing.pack(self.attention(states, states, mask))))


def encoder_layers(config: IsvqaConfig, count: int) -> nn.ModuleList:
    return nn.ModuleList(EncoderLayer(config) for _ in range(count))


def unit_scale(vectors: Tensor) -> Tensor:
    """The L2 norm, times a constant that leaves the entries near 1 at any width. Zero stays."""
    return functional.rms_norm(vectors, vectors.shape[-1:], eps=1e-6)


def last_state(states: Tensor, mask: Tensor) -> Tensor:
    """The state at the last real token, which in a causal layer no padding has touched."""
    return state_at(states, mask.sum(1) - 1)


def differences(values: Tensor) -> Tensor:
    """From [batch, n, ...] to [batch, n, n, ...]: each item less each other."""
    return values.unsqueeze(2) - values.unsqueeze(1)
