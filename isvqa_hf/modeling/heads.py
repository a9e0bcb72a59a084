"""From the backbone's joint vector to answers: logits, their loss, and greedy writing."""

from collections.abc import Callable
from itertools import takewhile
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional

from isvqa_hf.modeling.config import IsvqaConfig


class AnswerHead(nn.Module):
    def __init__(self, config: IsvqaConfig, width: int) -> None:
        super().__init__()
        self.transform: nn.Module = nn.Identity()
        if config.answer_head == "mlp":
            self.transform = nn.Sequential(
                nn.Linear(width, 2 * width), nn.GELU(), nn.LayerNorm(2 * width, eps=1e-12)
            )
            width *= 2
        elif config.answer_head == "norm":
            self.transform = nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.answer_dropout_prob)
        self.classifier = nn.Linear(width, len(config.answers))

    def forward(self, joint: Tensor) -> Tensor:
        # bf16 has so few digits that close answers would tie.
        with torch.autocast(joint.device.type, enabled=False):
            joint = joint.to(self.classifier.weight.dtype)
            return self.classifier(self.dropout(self.transform(joint)))


def answer_targets(labels: Tensor) -> Tensor:
    """Soft scores rescaled to sum to one. A row of zeros stays so."""
    totals = labels.float().sum(-1, keepdim=True)
    return labels / totals.where(totals > 0, 1.0)


def mean_over(values: Tensor, counted: Tensor) -> Tensor:
    """Zero where nothing counts, yet in the graph: processes wait for every gradient."""
    return values.where(counted, 0.0).sum() / shared_count(counted.sum())


def shared_count(count: Tensor) -> Tensor:
    """In training, the processes' mean count. Their mean loss is then that of their joint batch."""
    if not (
        torch.is_grad_enabled() and distributed.is_available() and distributed.is_initialized()
    ):
        return count.clamp(min=1)
    distributed.all_reduce(count)
    return count.clamp(min=1) / distributed.get_world_size()


def answer_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy against `answer_targets`. A question with no known answer adds nothing."""
    losses = functional.cross_entropy(
        logits.float(), answer_targets(labels), reduction="none", label_smoothing=smoothing
    )
    return mean_over(losses, labels.sum(-1) > 0)


MOST_TOKENS = 8


class Written(NamedTuple):
    token_ids: list[int]
    chance: float  # Given that the model writes its own answer.


def write_greedily(
    first: Tensor, chances: Tensor, step: Callable[[Tensor], Tensor], end_id: int
) -> list[Written]:
    """Continue each first token. `step` gives the next logits from the [rows, tokens] so far."""
    tokens, ended = first.unsqueeze(1), first == end_id
    while tokens.shape[1] < MOST_TOKENS and not ended.all():
        chance, token = step(tokens).float().softmax(-1).max(-1)
        chances = chances * chance.masked_fill(ended, 1.0)
        tokens, ended = torch.cat([tokens, token.unsqueeze(1)], dim=1), ended | (token == end_id)
    return [
        Written(list(takewhile(end_id.__ne__, ids)), chance)
        for ids, chance in zip(tokens.tolist(), chances.tolist(), strict=True)
    ]
