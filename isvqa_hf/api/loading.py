"""From a model's name or folder to the predictor that can run it."""

import os
from typing import Any

import torch

from isvqa_hf.chat.loading import is_chat_model
from isvqa_hf.chat.predictor import ChatPredictor
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.predictor import IsvqaPredictor
from isvqa_hf.modeling.loading.warm_start import family_of
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.pretrained import load_config


def load_predictor(
    name_or_path: PathLike,
    device: str | torch.device | None = None,
    precision: str = "auto",
    max_error: float | None = None,
    prior_correction: float = 0.0,
    prompting: dict[str, Any] | None = None,
    **hub_options: Any,
) -> IsvqaPredictor | ChatPredictor:
    """Open any model folder or published model that can answer."""
    name, how = str(name_or_path), (device, precision, max_error)
    if not _chats(name, hub_options):
        if prompting:
            raise IsvqaError(
                f"--{min(prompting)} is for chat models, and {name} is none. Leave it out."
            )
        return IsvqaPredictor.from_pretrained(
            name, *how, prior_correction=prior_correction, **hub_options
        )
    if prior_correction:
        raise IsvqaError(f"{name} writes its answers. Leave out --prior_correction.")
    return ChatPredictor.from_pretrained(name, *how, prompting, **hub_options)


def _chats(name: str, hub_options: dict[str, Any]) -> bool:
    kind = layout.published_model_type(name, **hub_options)
    if kind in (layout.MODEL_TYPE, layout.ADAPTERS, None):
        return kind == layout.ADAPTERS
    config = load_config(os.path.expanduser(name), **hub_options)
    family = family_of(config)  # BLIP counts as image-text-to-text, but has no chat template.
    return is_chat_model(config) and not (family and family.writes_when_tuned)
