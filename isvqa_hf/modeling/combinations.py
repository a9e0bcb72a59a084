"""Finding a config's backbone and losses, and checking that they can work together."""

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.settings import CountingSettings
from isvqa_hf.modeling.losses import LOSSES
from isvqa_hf.modeling.losses.base import AuxiliaryLoss
from isvqa_hf.utils.plugins import plugin_of


def backbone_of(config: IsvqaConfig) -> type[Backbone]:
    return BACKBONES.require(config.backbone, config.plugins.get("backbone"))


def losses_of(config: IsvqaConfig, for_training: bool) -> list[type[AuxiliaryLoss]]:
    """Only training needs the plug-in that a saved model's loss came from."""
    plugins = {name: config.plugins.get(f"loss {name}") for name in config.losses}
    return [
        LOSSES.require(name, plugin)
        for name, plugin in plugins.items()
        if for_training or not plugin or LOSSES.has(name)
    ]


def plugins_of(config: IsvqaConfig) -> dict[str, str]:
    parts: dict[str, type | None] = {"backbone": backbone_of(config)}
    parts |= {f"loss {name}": LOSSES.get(name) for name in config.losses}
    found = {key: plugin_of(part) if part else config.plugins[key] for key, part in parts.items()}
    return {key: plugin for key, plugin in found.items() if plugin}


def require_text_scoring(config: IsvqaConfig, place: str) -> None:
    """For a question with options, which must not be ignored."""
    if not backbone_of(config).scores_text:
        raise IsvqaError(
            f"{place}: the question has options, and a {config.backbone} model cannot rate text "
            "to pick among them. Use --backbone blip or --free_text, or remove the options."
        )


def require_working_methods(config: IsvqaConfig) -> None:
    backbone, losses = backbone_of(config), losses_of(config, for_training=False)
    counting = [name for name in ("count_across_views", "count_aware") if getattr(config, name)]
    by_region = [loss.name for loss in losses if loss.needs_labelled_regions] + counting
    if by_region and not backbone.takes_any_regions:
        raise IsvqaError(
            f"{by_region[0]} works on regions, and {config.backbone} takes its images whole. "
            "Leave it out, or choose another --backbone."
        )
    visual = [loss.name for loss in losses if loss.needs_images] + counting
    if visual and not backbone.reads_images:
        raise IsvqaError(
            f"{visual[0]} works on images, and {config.backbone} sees none. "
            "Leave it out, or choose another --backbone."
        )
    is_first = config.settings_of(CountingSettings).count_aware_placement == "before"
    if config.count_aware and is_first and backbone.learns_checklist:
        raise IsvqaError(
            "--count_aware_placement before would change the features that a blend's regressions "
            "were fitted to. Leave it out."
        )
    if config.count_across_views and not (config.count_aware or backbone.counts):
        raise IsvqaError("count_across_views needs count_aware, or the counter backbone. Add one.")
