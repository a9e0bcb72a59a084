"""Score regularization (Guo et al., 2019): the right images must score above a reference."""

import torch
from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import answer_targets, mean_over
from isvqa_hf.modeling.layers import Dense, unit_scale
from isvqa_hf.modeling.losses.base import AuxiliaryLoss, LossContext


def fuse(projected: Tensor, answer: Tensor, fusion: str) -> Tensor:
    if fusion == "concat":
        return torch.cat([projected, answer], dim=-1)
    return projected * answer if fusion == "mul" else projected + answer


def margin_loss(score: Tensor, reference_score: Tensor, margin: float) -> Tensor:
    """The paper's equation 13 has the two scores swapped; its text and code agree with this."""
    return (margin - score + reference_score).relu()


class ScoreRegularization(AuxiliaryLoss):
    needs_images = True

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        width = config.word_size
        self.answer_vectors = nn.Embedding(len(config.answers), width)
        self.projection = Dense(backbone.width, width)
        is_blind = config.score_reference == "blind"
        self.blind = Dense(config.hidden_size, backbone.width) if is_blind else None
        self.scorer = nn.Sequential(
            Dense(2 * width if config.score_fusion == "concat" else width, width),
            nn.ReLU(),
            nn.Dropout(0.5),
            Dense(width, 1, bias=False),  # A bias would cancel between the two scores.
        )

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        counted = context.answerable
        if self.blind is not None:
            reference = self.blind(context.output.question)
        else:
            others = other_sets(context.set_index, len(context.visuals.mask))
            reference = context.rerun(None, others, context.questions)
            counted = counted & (others != context.set_index)
        answer = answer_targets(context.labels) @ unit_scale(self.answer_vectors.weight)
        scores = (self._score(joint, answer) for joint in (context.output.joint, reference))
        shortfall = margin_loss(next(scores), next(scores), self.config.score_margin)
        return {"score_regularization": self.config.score_weight * mean_over(shortfall, counted)}

    def _score(self, joint: Tensor, answer: Tensor) -> Tensor:
        fused = fuse(self.projection(joint).relu(), answer, self.config.score_fusion)
        return self.scorer(fused).squeeze(-1).float()


def other_sets(set_index: Tensor, set_count: int) -> Tensor:
    """For each question a random set that is not its own, unless the batch has no other."""
    return (set_index + torch.randint_like(set_index, 1, max(set_count, 2))) % set_count
