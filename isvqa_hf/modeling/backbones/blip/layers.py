"""BLIP's text layers, over tokens that are packed without padding."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers.activations import ACT2FN
from transformers.modeling_layers import GradientCheckpointingLayer

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.layers import Attention, FeedForward, Packing, WordEmbeddings, masked_mean

KeysAndValues = tuple[Tensor, Tensor]  # Each [groups, items, width].


class Groups(NamedTuple):
    """How packed tokens fall into the groups that read the same items, and which they may read."""

    packing: Packing
    mask: Tensor  # [groups, 1, 1 or tokens, items]


def keys_and_values(
    layer: Attention, items: Tensor, packing: Packing | None = None
) -> KeysAndValues:
    keys, values = layer.key(items), layer.value(items)
    return (packing.unpack(keys), packing.unpack(values)) if packing else (keys, values)


def _heads(layer: Attention, states: Tensor) -> Tensor:
    return states.unflatten(-1, (layer.heads, -1)).transpose(1, 2)


def _attend(layer: Attention, states: Tensor, items: KeysAndValues, groups: Groups) -> Tensor:
    queries = groups.packing.unpack(layer.query(states))
    read = functional.scaled_dot_product_attention(
        _heads(layer, queries),
        _heads(layer, items[0]),
        _heads(layer, items[1]),
        attn_mask=groups.mask,
        dropout_p=layer.attention_dropout if layer.training else 0.0,
    )
    update = layer.output(groups.packing.pack(read.transpose(1, 2).flatten(2)))
    return layer.norm(states + layer.dropout(update))


def attention_weights(layer: Attention, states: Tensor, keys: Tensor, groups: Groups) -> Tensor:
    """[tokens, items]: how much each token reads each item, over all heads."""
    queries = _heads(layer, groups.packing.unpack(layer.query(states)))
    logits = queries @ _heads(layer, keys).transpose(2, 3) / queries.shape[-1] ** 0.5
    weights = logits.float().masked_fill(~groups.mask, -torch.inf).softmax(-1)
    return groups.packing.pack(weights.mean(1))


def singled_out(weights: Tensor, word_mask: Tensor) -> Tensor:
    """From [rows, words, items] to shares: how far one word reads an item more than the rest do.

    The mean would show the few background patches on which every word parks its attention.
    """
    mean = masked_mean(weights, word_mask)
    even = 1 / (mean > 0).sum(1, keepdim=True)
    lift = (weights * word_mask.unsqueeze(2)).amax(1) / (mean + even)
    return lift / lift.sum(1, keepdim=True)


class CrossAttentionLayer(GradientCheckpointingLayer):
    """Tokens read one another and then a context, which never reads them."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.attention = Attention(config)
        self.cross_attention = Attention(config)
        self.feed_forward = FeedForward(config)

    def forward(
        self, states: Tensor, own: Groups, context: KeysAndValues, readers: Groups
    ) -> tuple[Tensor, Tensor]:
        """The next states, and those with which the context was read."""
        asking = _attend(
            self.attention, states, keys_and_values(self.attention, states, own.packing), own
        )
        return self.feed_forward(_attend(self.cross_attention, asking, context, readers)), asking


class AnswerDecoder(nn.Module):
    """Writes an answer from the question's states alone."""

    def __init__(self, config: IsvqaConfig, layers: int) -> None:
        super().__init__()
        self.embeddings = WordEmbeddings(config)
        self.layers = nn.ModuleList(CrossAttentionLayer(config) for _ in range(layers))
        self.transform = nn.Linear(config.hidden_size, config.hidden_size)
        self.activation = ACT2FN[config.hidden_act]
        self.norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.token_bias = nn.Embedding(config.vocab_size, 1)

    def forward(self, tokens: Tensor, question: Iterable[KeysAndValues], mask: Tensor) -> Tensor:
        """The state after each of [rows, tokens]. `question` has an item for each layer."""
        packing = Packing(torch.ones_like(tokens, dtype=torch.bool))
        steps = torch.arange(tokens.shape[1], device=tokens.device)
        own, readers = (
            Groups(packing, steps[:, None] >= steps),
            Groups(packing, mask[:, None, None]),
        )
        states = packing.pack(self.embeddings(tokens))
        for layer, context in zip(self.layers, question, strict=True):
            states, _ = layer(states, own, context, readers)
        return self.norm(self.activation(self.transform(packing.unpack(states))))

    def token_logits(self, states: Tensor) -> Tensor:
        return functional.linear(states, self.embeddings.words.weight, self.token_bias.weight[:, 0])

    def logits_of(self, tokens: Tensor, states: Tensor) -> Tensor:
        """Those of a few tokens alone."""
        return functional.linear(
            states, self.embeddings.words(tokens), self.token_bias(tokens)[:, 0]
        )
