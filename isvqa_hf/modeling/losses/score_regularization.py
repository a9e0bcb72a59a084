"""Score regularization (Guo et al., 2019): the right images must score above a reference."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import answer_targets, mean_over
from isvqa_hf.modeling.layers import Dense, unit_scale
from isvqa_hf.modeling.losses.base import AuxiliaryLoss, LossContext, other_sets, register_loss
from isvqa_hf.utils.flags import flag


def fuse(projected: Tensor, answer: Tensor, fusion: str) -> Tensor:
    if fusion == "concat":
        return torch.cat([projected, answer], dim=-1)
    return projected * answer if fusion == "mul" else projected + answer


def margin_loss(score: Tensor, reference_score: Tensor, margin: float) -> Tensor:
    """The paper's equation 13 has the two scores swapped; its text and code agree with this."""
    return (margin - score + reference_score).relu()


@dataclass(frozen=True)
class ScoreSettings:
    score_fusion: str = flag(
        "mul",
        "How the scorer combines the state and the answer. With none there is no scorer, and the "
        "score is the model's own probability of the true answer.",
        choices=("mul", "add", "concat", "none"),
    )
    score_reference: str = flag(
        "mismatched", "What the right images must score above.", choices=("mismatched", "blind")
    )
    score_weight: float = flag(1.0, "The weight of score regularization.", minimum=0)
    score_margin: float = flag(0.2, "The margin of score regularization.", minimum=0)


@register_loss
class ScoreRegularization(AuxiliaryLoss):
    name = "score_regularization"
    Settings = ScoreSettings
    needs_images = True

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        width = config.word_size
        self.compares_sets = self.settings.score_reference == "mismatched"
        self.has_scorer, self.blind = self.settings.score_fusion != "none", None
        if not self.has_scorer:
            if not self.compares_sets:
                raise IsvqaError("--score_fusion none needs --score_reference mismatched.")
            return
        self.answer_vectors = nn.Embedding(len(config.answers), width)
        self.projection = Dense(backbone.width, width)
        self.blind = None if self.compares_sets else Dense(config.hidden_size, backbone.width)
        self.scorer = nn.Sequential(
            Dense(2 * width if self.settings.score_fusion == "concat" else width, width),
            nn.ReLU(),
            nn.Dropout(0.5),
            Dense(width, 1, bias=False),  # A bias would cancel between the two scores.
        )

    @torch.no_grad()
    def start(self, backbone: Backbone, tokenizer: PreTrainedTokenizerBase) -> None:
        """An answer's vector starts as the mean of its tokens' pretrained vectors."""
        if not self.has_scorer:
            return
        texts = [answer.replace("_", " ") for answer in self.config.answers]
        tokens = tokenizer(texts, add_special_tokens=False)["input_ids"]
        for vector, ids in zip(self.answer_vectors.weight, tokens, strict=True):
            if ids:
                vector.copy_(backbone.words.weight[ids].mean(0))

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        counted = context.answerable
        if self.blind is not None:
            reference = self.blind(context.output.question)
        else:
            others = other_sets(context.set_index, len(context.visuals.mask))
            reference = context.rerun(None, others, context.questions)
            counted = counted & (others != context.set_index)
        targets = answer_targets(context.labels)
        if self.has_scorer:
            answer = targets @ unit_scale(self.answer_vectors.weight)
            scores = (self._score(joint, answer) for joint in (context.output.joint, reference))
        else:
            both = context.logits, context.head(reference)
            scores = ((logits.float().softmax(1) * targets).sum(1) for logits in both)
        shortfall = margin_loss(next(scores), next(scores), self.settings.score_margin)
        return {"score_regularization": self.settings.score_weight * mean_over(shortfall, counted)}

    def _score(self, joint: Tensor, answer: Tensor) -> Tensor:
        fused = fuse(self.projection(joint).relu(), answer, self.settings.score_fusion)
        return self.scorer(fused).squeeze(-1).float()
