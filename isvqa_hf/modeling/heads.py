"""From the backbone's joint vector to answer logits, and the loss on them."""

import torch
from torch import Tensor, nn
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


def answer_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    """Cross-entropy against soft scores rescaled to sum to one. A row of zeros adds nothing."""
    totals = labels.float().sum(-1)
    answerable = totals > 0
    targets = labels / totals.where(answerable, 1.0).unsqueeze(-1)
    losses = functional.cross_entropy(
        logits.float(), targets, reduction="none", label_smoothing=smoothing
    )
    return (losses * answerable).sum() / answerable.sum().clamp(min=1)
