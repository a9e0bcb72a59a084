"""Opening a chat model with its processor, and giving it, reading and writing low-rank adapters."""

import copy
import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForImageTextToText

from isvqa_hf.chat.processor import ChatProcessor
from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.prompts import REASONING_TOKENS, Prompting
from isvqa_hf.metrics import AnswerPriors
from isvqa_hf.metrics.calibration import Calibration
from isvqa_hf.metrics.wording import FamiliarWording
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.checksums import add_checksums, require_intact
from isvqa_hf.utils.files import read_json
from isvqa_hf.utils.pretrained import load_config, load_whole_model, loading

logger = logging.getLogger(__name__)

_PARTS = ("processor", "tokenizer")  # Older tools save only a preprocessor_config.json.


def is_chat_model(config: Any) -> bool:
    return type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder


def chat_config(name: str, **hub_options: Any) -> Any:
    if not is_chat_model(config := load_config(name, **hub_options)):
        raise IsvqaError(
            f"{name} is a {config.model_type} model, which does not chat about images. Name an "
            "image-text-to-text model, or the --output_dir of a finished training run."
        )
    return config


def weights_dtype(own: Any, precision: str, device: torch.device, is_auto: bool) -> torch.dtype:
    """A 16-bit checkpoint stays at 16 bits where the device has them. Every GPU has float16."""
    if own in (torch.bfloat16, torch.float16) and precision == "bf16":
        return torch.bfloat16  # Autocast would round them to that at every step.
    return own if own == torch.float16 and device.type != "cpu" and is_auto else torch.float32


def load_network(
    name: str, precision: str, device: torch.device, is_auto: bool = False, **hub_options: Any
) -> Any:
    dtype = weights_dtype(chat_config(name, **hub_options).dtype, precision, device, is_auto)
    network = load_whole_model(AutoModelForImageTextToText, name, dtype, hub_options)
    logger.info("Loaded %s in %s.", name, str(dtype).removeprefix("torch."))
    return network.requires_grad_(False).to(device)


def with_new_adapters(network: Any, rank: int, revision: str | None) -> Any:
    """On every linear layer of the language model. The vision tower stays as it is."""
    from peft import LoraConfig, get_peft_model

    decoder = network.get_decoder()
    home = next(name for name, module in network.named_modules() if module is decoder)
    layers = (name for name, module in decoder.named_modules() if isinstance(module, nn.Linear))
    endings = "|".join(sorted({name.rpartition(".")[2] for name in layers}))
    targets = rf"{re.escape(home)}\.(.*\.)?({endings})"
    adapted = get_peft_model(
        network, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=targets), revision=revision
    )
    if os.path.isdir(name := network.name_or_path):
        adapted.active_peft_config.base_model_name_or_path = os.path.abspath(name)
    return adapted


def with_saved_adapters(network: Any, folder: Path, is_trainable: bool = False) -> Any:
    from peft import PeftModel

    with loading(folder):
        return PeftModel.from_pretrained(network, folder, is_trainable=is_trainable)


def restore_adapters(adapted: Any, folder: Path) -> None:
    from peft import set_peft_model_state_dict

    require_intact([folder / layout.ADAPTER_FILE])
    set_peft_model_state_dict(adapted, load_file(folder / layout.ADAPTER_FILE))


def save_adapters(adapted: Any, folder: Path) -> None:
    """peft's own method would also write a model card, and ask the Hub about the base model."""
    from peft import get_peft_model_state_dict

    config = copy.copy(adapted.active_peft_config)
    config.inference_mode = True
    kind = type(adapted.get_base_model())  # For AutoPeftModel.
    config.auto_mapping = {"base_model_class": kind.__name__, "parent_library": kind.__module__}
    config.save_pretrained(folder)
    tensors = get_peft_model_state_dict(adapted, save_embedding_layers=False)
    save_file(tensors, folder / layout.ADAPTER_FILE, metadata={"format": "pt"})
    add_checksums([folder / layout.ADAPTER_FILE])


def open_chat(
    name: str,
    precision: str,
    device: torch.device,
    changes: dict[str, Any] | None = None,
    is_auto: bool = False,
    is_trainable: bool = False,
    **hub_options: Any,
) -> tuple[Any, ChatProcessor, Path | None]:
    """The network, its processor, and the folder of its adapters if `name` has some.

    Args:
        changes: To the `Prompting` that the folder was saved with.
        is_auto: Whether the user left the precision to us, or asked for float16.
    """
    folder, base = None, os.path.expanduser(name)
    if layout.published_model_type(name, **hub_options) == layout.ADAPTERS:
        folder = layout.find_adapter_folder(name, **hub_options)
        base, revision = _base_of(folder)
        hub_options = {key: hub_options[key] for key in hub_options.keys() - {"subfolder"}}
        hub_options["revision"] = revision or "main"
    network = load_network(base, precision, device, is_auto, **hub_options)
    is_ours = bool(folder and (folder / layout.CHAT_FILE).exists())
    settings = read_json(folder / layout.CHAT_FILE) if folder and is_ours else {}
    prompting = replace(saved := Prompting(**settings.get("prompting", {})), **changes or {})
    has_own = folder and all(any(folder.glob(f"*{part}_config.json")) for part in _PARTS)
    source = str(folder) if has_own and prompting.image_tiles == saved.image_tiles else base
    is_taught = is_trainable or is_ours
    processor = ChatProcessor.load(source, network.config, prompting, is_taught, **hub_options)
    if not (is_taught or "max_new_tokens" in (changes or {})):
        processor.reasoning_tokens = REASONING_TOKENS
    if familiar := settings.get("familiar"):
        processor.familiar = FamiliarWording(**familiar)
    if folder:
        network = with_saved_adapters(network, folder, is_trainable)
        processor.priors = AnswerPriors.load(folder)
        # Asked in another way, it is not as sure as it was on validation.
        processor.calibration = Calibration.load(folder) if prompting == saved else None
    return network, processor, folder


def _base_of(folder: Path) -> tuple[str, str | None]:
    path = folder / layout.ADAPTER_CONFIG_FILE
    config = read_json(path)
    base = config.get("base_model_name_or_path")
    if not isinstance(base, str) or (os.path.isabs(base) and not os.path.isdir(base)):
        raise IsvqaError(
            f"{path}: its base model, {base}, is not there. Restore it, or give its new place as "
            "base_model_name_or_path in that file."
        )
    return base, config.get("revision")
