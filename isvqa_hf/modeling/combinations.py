"""Which methods can work on which backbone."""

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones import backbone_class
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.losses import loss_class


def require_working_methods(config: IsvqaConfig) -> None:
    backbone = backbone_class(config.backbone)
    visual = [name for name in config.losses if loss_class(name).needs_images]
    counting = [name for name in ("count_across_views", "count_aware") if getattr(config, name)]
    by_region = [name for name in config.losses if loss_class(name).needs_regions] + counting
    if by_region and not backbone.reads_regions:
        raise IsvqaError(
            f"{by_region[0]} works on regions, and {config.backbone} takes its images whole. "
            "Leave it out, or choose another --backbone."
        )
    if (visual := visual + counting) and not backbone.reads_images:
        raise IsvqaError(
            f"{visual[0]} works on images, and {config.backbone} sees none. "
            "Leave it out, or choose another --backbone."
        )
    if config.count_across_views and not (config.count_aware or backbone.counts):
        raise IsvqaError("count_across_views needs count_aware, or the counter backbone. Add one.")
