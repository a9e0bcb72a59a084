"""The training losses. Each is one file, which registers itself when it is imported."""

import pkgutil
from importlib import import_module

from isvqa_hf.modeling.losses.base import LOSSES, register_loss

__all__ = ["LOSSES", "register_loss"]

for loss in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{loss.name}")
