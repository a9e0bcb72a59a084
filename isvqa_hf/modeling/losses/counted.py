"""Teaching a counting module with the answers that are numbers."""

import torch
from torch import Tensor
from torch.nn import functional

from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.settings import CountingSettings
from isvqa_hf.modeling.heads import mean_over
from isvqa_hf.modeling.losses.base import AuxiliaryLoss, LossContext
from isvqa_hf.text import parse_count


class CountedLoss(AuxiliaryLoss):
    """Draws the module's count towards the best answer. It comes with any counting module.

    Through the answer loss alone, a new module scores every region 1 and never recovers.
    """

    Settings = CountingSettings

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        most = self.settings.max_count_regions
        numbers = map(parse_count, config.answers)
        self.numbers = [-1 if n is None or n > most else n for n in numbers]

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        counts = torch.stack(context.output.counts)
        numbers = counts.new_tensor(self.numbers)
        truths = numbers[context.labels.argmax(1)]
        known = context.answerable & (truths >= 0)
        if (amounts := context.inputs.get("amounts")) is not None:  # They are in no answer's logit.
            truths = amounts.nan_to_num(-1)
            known = (truths >= 0) & (truths <= self.settings.max_count_regions)
        errors = functional.smooth_l1_loss(counts, truths.expand_as(counts), reduction="none")
        error = mean_over(errors.sum(0), known)
        return {"counting": self.settings.counting_weight * error}
