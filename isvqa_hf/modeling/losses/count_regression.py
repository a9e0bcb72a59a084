"""A second head that predicts a count as a number, so that 3 is nearer to 4 than to 9."""

from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import mean_over
from isvqa_hf.modeling.losses.base import AuxiliaryLoss, LossContext


def count_error(predicted: Tensor, counts: Tensor) -> Tensor:
    """Mean squared error. A question without a count has NaN, and is left out."""
    return mean_over((predicted.float() - counts.nan_to_num()).square(), ~counts.isnan())


class CountRegression(AuxiliaryLoss):
    batch_fields = ("counts",)

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        self.head = nn.Linear(backbone.width, 1)

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        error = count_error(self.head(context.output.joint).squeeze(-1), context.inputs["counts"])
        return {"count_regression": self.config.count_regression_weight * error}
