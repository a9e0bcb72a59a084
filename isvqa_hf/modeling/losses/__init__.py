"""Training methods by name. A new one is one file and one line here."""

from isvqa_hf.errors import IsvqaError, did_you_mean
from isvqa_hf.modeling.losses.base import AuxiliaryLoss
from isvqa_hf.modeling.losses.count_regression import CountRegression
from isvqa_hf.modeling.losses.learned_mixin import LearnedMixin
from isvqa_hf.modeling.losses.rubi import Rubi
from isvqa_hf.modeling.losses.score_regularization import ScoreRegularization
from isvqa_hf.modeling.losses.scrubbing import Scrubbing

LOSSES: dict[str, type[AuxiliaryLoss]] = {
    "score_regularization": ScoreRegularization,
    "scrubbing": Scrubbing,
    "count_regression": CountRegression,
    "rubi": Rubi,
    "learned_mixin": LearnedMixin,
}


def loss_class(name: str) -> type[AuxiliaryLoss]:
    if name not in LOSSES:
        hint = did_you_mean(name, LOSSES) or f" Choose from: {', '.join(LOSSES)}."
        raise IsvqaError(f"There is no loss {name!r}.{hint}")
    return LOSSES[name]
