"""The settings of the counting modules."""

from dataclasses import dataclass

from isvqa_hf.modeling.backbones.base import BACKBONES
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.settings import declare_settings
from isvqa_hf.utils.flags import flag


@dataclass(frozen=True)
class CountingSettings:
    count_aware_placement: str = flag(
        "after",
        "Whether count-aware features are added after or before the backbone's work on a set.",
        choices=("after", "before"),
    )
    counting_weight: float = flag(1.0, "The weight of the loss on the module's count.", minimum=0)
    count_hidden_size: int = flag(64, "The width of count-aware's question reader.", minimum=1)
    max_count_regions: int = flag(32, "The most regions that are counted.", minimum=1)


def has_counting_module(config: IsvqaConfig) -> bool:
    return config.count_aware or (
        config.backbone in BACKBONES and BACKBONES[config.backbone].counts
    )


declare_settings("counting module", CountingSettings, has_counting_module)
