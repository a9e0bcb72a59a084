"""Which backbone a run uses when the user does not name one."""

from pathlib import Path

from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.training.model_arguments import ModelArguments, PretrainingArguments
from isvqa_hf.vision.imports.boxes import SOURCE_PREFIX
from isvqa_hf.vision.manifest import stored_identity

FOR_PHOTOS = "blip"
FOR_BOXES = "boxes"
FOR_REGIONS = IsvqaConfig.backbone

# These flags ask for a model that is built here, or for regions that an extractor finds.
_REGION_FLAGS = (
    *("text_encoder", "tokenizer_name", "train_word_embeddings", "hidden_size", "language_layers"),
    *("extractor", "image_encoder", "grid_cells", "detector", "region_budget"),
    *("count_aware", "count_across_views", "teacher"),
)


def default_backbone(args: ModelArguments, region_store: str | None) -> type[Backbone]:
    """The pretrained model, unless the flags or the store are for a small one."""
    pretrained, small = BACKBONES[FOR_PHOTOS], BACKBONES[FOR_REGIONS]
    stored = stored_identity(Path(region_store).expanduser()) if region_store else None
    if isinstance(args, PretrainingArguments) or any(
        name in args.config_settings for name in small.Settings.__dataclass_fields__
    ):
        return small
    if stored and stored.get("source", "").startswith(SOURCE_PREFIX):
        return BACKBONES[FOR_BOXES]
    asks_for_regions = any(getattr(args, name) for name in _REGION_FLAGS) or (
        stored and pretrained.extractor and stored.get("name") != pretrained.extractor.name
    )
    return small if asks_for_regions else pretrained


def default_extractor() -> str:
    """The extractor of a run that is given no flag for one."""
    own = BACKBONES[FOR_PHOTOS].extractor
    return own.name if own else "grid"
