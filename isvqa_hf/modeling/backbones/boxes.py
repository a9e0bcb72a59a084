"""A small model for a detector's final boxes, which counts those that a question asks about."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_MATCHED_BOXES
from isvqa_hf.modeling.backbones.base import BackboneOutput, RecurrentBackbone, register_backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.across_views import BoxMatching, geometry
from isvqa_hf.modeling.counting.module import CountedBoxes
from isvqa_hf.modeling.counting.numbers import NumberAnswers, gate_of, mixture, spread_of
from isvqa_hf.modeling.heads import AnswerHead
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import Dense, ZeroEmbedding, ZeroLinear, per_question, unit_scale
from isvqa_hf.modeling.recurrent import all_states, strongest_states
from isvqa_hf.records import Example

_QUESTION_PASSES, _FEWEST_EPOCHS, _MOST_EPOCHS = 40_000, 4, 60


@register_backbone
class BoxesBackbone(RecurrentBackbone):
    """Each box counts by how well it fits the question, shared with its matches in other views."""

    name = "boxes"
    preset: ClassVar[dict[str, Any]] = RecurrentBackbone.preset | {
        "hidden_size": 64,
        "hidden_dropout_prob": 0.0,
        "answer_dropout_prob": 0.1,
    }
    counts = adds_counts = True

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        width, self.region_width = config.hidden_size, None
        self.width = width + 4  # With the total, its spread and the gate's two weights.
        self.region_embeddings = None
        self.reader = nn.GRU(config.word_size, width, batch_first=True)
        self.describe = nn.Sequential(
            Dense(config.region_feature_size + 5, width), nn.GELU(), Dense(width, width)
        )
        self.views = ZeroEmbedding(config.max_views, width)
        self.matching = BoxMatching() if config.count_across_views else None
        self.wanted = Dense(width, width)
        self.adjustment = ZeroLinear(width, 4)  # For what the detector misses, and the gate.
        self.fuse = nn.Sequential(Dense(2 * width + 1, width), nn.GELU())

    @classmethod
    def settings_for(
        cls, chosen: dict[str, Any], examples: Sequence[Example], extractor: Any
    ) -> dict[str, Any]:
        return {"count_across_views": any(e.image_count > 1 for e in examples)} | chosen

    @staticmethod
    def default_learning_rate(config: IsvqaConfig) -> float:
        return 1.5e-3

    @staticmethod
    def default_epochs(config: IsvqaConfig, questions: int) -> float | None:
        return min(max(round(_QUESTION_PASSES / questions), _FEWEST_EPOCHS), _MOST_EPOCHS)

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        return 4

    def new_head(self, config: IsvqaConfig) -> nn.Module:
        return TotalHead(config)

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        views = (visuals.view_counts / 4).log()[:, None, None].expand_as(visuals.boxes[..., :1])
        inputs = [unit_scale(visuals.features), *geometry(visuals.boxes), views.to(visuals.boxes)]
        states = self.describe(torch.cat(inputs, dim=-1)) + self.views(visuals.views)
        if self.matching is None:
            return EncodedSets(states, visuals.mask, visuals)
        if not torch.compiler.is_compiling() and states.shape[1] > MAX_MATCHED_BOXES:
            raise IsvqaError(
                f"A set has {states.shape[1]:,} boxes, and at most {MAX_MATCHED_BOXES} can be "
                f"matched. Keep the surest with --region_budget {MAX_MATCHED_BOXES}."
            )
        matches = self.matching(visuals._replace(mask=_is_object(visuals)))
        return EncodedSets(states, visuals.mask, visuals, (matches,))

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        words = all_states(self.reader, self.embeddings(questions.input_ids))
        question = strongest_states(words, questions.mask)
        boxes, mask = (per_question(part, set_index) for part in encoded[:2])
        logits = (boxes * self.wanted(question).unsqueeze(1)).sum(-1).float()
        logits = logits / boxes.shape[-1] ** 0.5
        fits = parts = logits.sigmoid() * per_question(_is_object(encoded.visuals), set_index)
        if encoded.memory:
            parts = fits / (1 + per_question(encoded.memory[0].sum(2), set_index))
        gain, missed, spread, trust = self.adjustment(question).float().split(1, dim=1)
        total = parts.sum(1, keepdim=True) * (1 + gain) + missed

        weights = functional.logsigmoid(logits).masked_fill(~mask, -torch.inf).softmax(1)
        seen = (weights.unsqueeze(2) * boxes).sum(1)
        state = self.fuse(torch.cat([seen, question, total.detach().asinh()], 1).to(boxes.dtype))
        joint = torch.cat([state, total, spread_of(total, spread), -trust, trust], dim=1)

        def counted() -> CountedBoxes:
            places = torch.arange(mask.shape[1], device=mask.device).expand_as(mask)
            return CountedBoxes(places, fits, per_question(encoded.memory[0], set_index))

        return BackboneOutput(
            joint,
            question,
            (total.squeeze(1),),
            attention=lambda: weights,
            total=total.squeeze(1),
            counted=counted if encoded.memory else None,
        )


def _is_object(visuals: Visuals) -> Tensor:
    """An imported photo without any box has one blank region."""
    return visuals.mask & visuals.features.any(-1)


class TotalHead(AnswerHead):
    """Mixes a classifier with a bell curve around the total, which can be any number."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config, config.hidden_size)
        self.numbers = NumberAnswers(config.answers)

    def forward(self, joint: Tensor) -> Tensor:
        state, total, spread, gate = joint.float().split([joint.shape[1] - 4, 1, 1, 2], dim=1)
        gate = gate_of(gate, torch.tensor(bool(self.numbers), device=gate.device))
        return mixture(gate, super().forward(state), self.numbers.around(total, spread))
