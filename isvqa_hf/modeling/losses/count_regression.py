"""A second head that predicts a count as a number, so that 3 is nearer to 4 than to 9."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import amount_of, kinds_of, question_key
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import mean_over
from isvqa_hf.modeling.losses.base import (
    AuxiliaryLoss,
    LossContext,
    LossInput,
    LossInputs,
    register_loss,
)
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.records import Example
from isvqa_hf.text import asks_for_count, parse_count
from isvqa_hf.utils.flags import flag

logger = logging.getLogger(__name__)

_LARGEST_COUNT = 100  # Squared, one person's "1000" would outweigh a whole batch.
_AMOUNT_WEIGHT, _SMOOTH_BELOW = 2.0, 0.3


def count_error(predicted: Tensor, counts: Tensor) -> Tensor:
    """Mean squared error. A question without a count has NaN, and is left out."""
    return mean_over((predicted.float() - counts.nan_to_num()).square(), ~counts.isnan())


@dataclass(frozen=True)
class CountRegressionSettings:
    count_regression_weight: float = flag(0.1, "The weight of the count regression.", minimum=0)


class Counts(LossInput):
    """[questions]: the agreed answer of a count question as a number, else NaN."""

    def __init__(self, data: TrainingData) -> None:
        self.counts = torch.tensor([_count(example) for example in data.examples])
        self.share = 100 * self.counts.isfinite().float().mean().item()
        if not self.share:
            raise IsvqaError(
                'count_regression would sit idle: no training question asks "how many" and has '
                "a number for its answer. Leave it out of --losses."
            )
        logger.info("Counts are regressed for %.1f%% of the training questions.", self.share)

    def __call__(self, rows: list[int], batch: Mapping[str, Tensor]) -> Tensor:
        return self.counts[rows]


def _count(example: Example) -> float:
    count = parse_count(example.agreed_answer or "") if asks_for_count(example.question) else None
    return math.nan if count is None or count > _LARGEST_COUNT else float(count)


@register_loss
class CountRegression(AuxiliaryLoss):
    name = "count_regression"
    Settings = CountRegressionSettings
    batch_fields: ClassVar[LossInputs] = {"counts": Counts}

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        self.head = None if backbone.adds_counts else nn.Linear(backbone.width, 1)

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        total = self.head(context.output.joint).squeeze(-1) if self.head else context.output.total
        assert total is not None
        error = count_error(total, context.inputs["counts"])
        return {"count_regression": self.settings.count_regression_weight * error}


class Amounts(LossInput):
    """[questions]: the agreed answer where an amount is asked for, else NaN."""

    def __init__(self, data: TrainingData) -> None:
        kinds = kinds_of(data.examples)
        found = (
            amount_of(example.agreed_answer or "", kind.unit) if kind.name == "amount" else None
            for example in data.examples
            for kind in [kinds[question_key(example.question)]]
        )
        self.amounts = torch.tensor([math.nan if own is None else own for own in found])

    def __call__(self, rows: list[int], batch: Mapping[str, Tensor]) -> Tensor:
        return self.amounts[rows]


class AmountRegression(AuxiliaryLoss):
    """What stands for the answer loss on a checklist's amounts. One mistyped label moves little."""

    batch_fields: ClassVar[LossInputs] = {"amounts": Amounts}

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        assert context.output.misses is not None
        amounts = context.inputs["amounts"]
        misses = context.output.misses(amounts.nan_to_num()) * amounts.isfinite()
        errors = functional.smooth_l1_loss(misses, torch.zeros_like(misses), beta=_SMOOTH_BELOW)
        return {"amounts": _AMOUNT_WEIGHT * errors}
