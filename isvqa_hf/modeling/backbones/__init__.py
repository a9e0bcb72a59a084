"""The backbones. Each family is one file or folder, which registers itself when it is imported."""

import pkgutil
from importlib import import_module

from isvqa_hf.modeling.backbones.base import BACKBONES, register_backbone

__all__ = ["BACKBONES", "register_backbone"]

for family in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{family.name}")
