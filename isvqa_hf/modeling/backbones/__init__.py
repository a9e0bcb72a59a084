"""Backbones by name. A new one is one file and one line here."""

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.backbones.lxmert import LxmertBackbone
from isvqa_hf.modeling.backbones.visualbert import VisualBertBackbone

BACKBONES: dict[str, type[Backbone]] = {
    "lxmert": LxmertBackbone,
    "visualbert": VisualBertBackbone,
}


def backbone_class(name: str) -> type[Backbone]:
    if name not in BACKBONES:
        raise IsvqaError(f"There is no backbone {name!r}. Choose from: {', '.join(BACKBONES)}.")
    return BACKBONES[name]
