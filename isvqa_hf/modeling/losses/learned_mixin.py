"""Learned-Mixin+H (Clark et al., 2019): training adds the prior, so the model need not learn it."""

from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import mean_over
from isvqa_hf.modeling.losses.base import AuxiliaryLoss, LossContext


class LearnedMixin(AuxiliaryLoss):
    """The softmax form. Low entropy keeps the gate from switching the prior off."""

    batch_fields = ("answer_priors",)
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
            "mixin_entropy": self.config.mixin_entropy_weight * entropy,
        }
