"""The default for a checklist: a reader of patches, two ridge regressions and BLIP, blended."""

from isvqa_hf.modeling.backbones.blend.backbone import BlendBackbone

__all__ = ["BlendBackbone"]
