"""RUBi and Learned-Mixin: in training, a guess from the wording explains the easy answers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import mean_over
from isvqa_hf.modeling.layers import Dense
from isvqa_hf.modeling.losses.base import (
    AuxiliaryLoss,
    LossContext,
    LossInput,
    LossInputs,
    register_loss,
)
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.text import answer_key
from isvqa_hf.utils.flags import flag


@register_loss
class Rubi(AuxiliaryLoss):
    name = "rubi"
    replaces_answer_loss = True

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        width, answers = config.hidden_size, len(config.answers)
        self.guesser = nn.Sequential(Dense(width, width), nn.ReLU(), Dense(width, answers))
        self.classifier = Dense(answers, answers)

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        guess = self.guesser(context.output.question.detach())
        return {
            "rubi": context.answer_loss(context.logits * guess.float().sigmoid()),
            "rubi_question": context.answer_loss(self.classifier(guess)),
        }


_LEAST_PRIOR = 0.05  # Beside the commonest answer. Rarer ones would be overcorrected.


@dataclass(frozen=True)
class LearnedMixinSettings:
    mixin_entropy_weight: float = flag(0.036, "The weight of Learned-Mixin's entropy.", minimum=0)


class TypePriors(LossInput):
    """[questions, answers]: how common each answer is in training for the question's type.

    An answer that the type never has counts as its commonest. Were the prior to rule it out, the
    model would not learn to, and would choose it once the prior is gone.
    """

    def __init__(self, data: TrainingData) -> None:
        priors = AnswerPriors.from_examples(data.examples)
        column = {answer_key(answer): index for index, answer in enumerate(data.config.answers)}
        self.types = priors.types_of(data.examples)
        self.answer_count = len(data.config.answers)
        self.seen: dict[str, tuple[Tensor, Tensor]] = {}
        for name in set(self.types):
            counts = {column[k]: n for k, n in priors.counts_by_key(name).items() if k in column}
            beside_top = torch.tensor([*counts.values()]) / max(counts.values(), default=1)
            self.seen[name] = torch.tensor([*counts]).long(), beside_top.clamp(min=_LEAST_PRIOR)

    def __call__(self, rows: list[int], batch: Mapping[str, Tensor]) -> Tensor:
        table = torch.ones(len(rows), self.answer_count)
        for line, row in zip(table, rows, strict=True):
            columns, beside_top = self.seen[self.types[row]]
            line[columns] = beside_top
        return table / table.sum(1, keepdim=True)


@register_loss
class LearnedMixin(AuxiliaryLoss):
    """The softmax form. Low entropy keeps the gate from switching the prior off."""

    name = "learned_mixin"
    Settings = LearnedMixinSettings
    batch_fields: ClassVar[LossInputs] = {"answer_priors": TypePriors}
    replaces_answer_loss = True

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        self.gate = nn.Linear(backbone.width, 1)

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        trust = functional.softplus(self.gate(context.output.joint).float())
        bias = trust * context.inputs["answer_priors"].clamp(min=1e-12).log()
        log_shares = bias.log_softmax(-1)
        entropy = mean_over(-(log_shares.exp() * log_shares).sum(-1), context.answerable)
        return {
            "learned_mixin": context.answer_loss(context.logits + bias),
            "mixin_entropy": self.settings.mixin_entropy_weight * entropy,
        }
