"""Opening models, configs and tokenizers through transformers, never running their code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import AutoConfig, AutoTokenizer, PreTrainedConfig, PreTrainedTokenizerBase
from transformers.utils import logging

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.hub_access import FETCH_ERRORS, reason, remedy


@contextmanager
def loading(name: object) -> Iterator[None]:
    """Turn a failure into one message, and hush transformers' account of parts we never use."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except IsvqaError:
        raise
    except (*FETCH_ERRORS, SafetensorError) as error:
        advice = remedy(error) or "Check the path, or the name and your connection."
        raise IsvqaError(f"{name} cannot be loaded ({reason(error)}). {advice}") from error
    finally:
        logging.set_verbosity(verbosity)


def hub_name(name: str | None) -> str | None:
    """None for a local folder, whose path must not go into anything that is published."""
    return name if name and not Path(name).expanduser().exists() else None


def load_config(name: str, **hub_options: Any) -> PreTrainedConfig:
    with loading(name):
        return AutoConfig.from_pretrained(name, trust_remote_code=False, **hub_options)


def load_model(
    model_class: Any,
    name: object,
    dtype: torch.dtype = torch.float32,
    hub_options: dict[str, Any] | None = None,
    **parts: Any,
) -> tuple[Any, dict[str, Any]]:
    """The model, and transformers' account of its missing and unexpected tensors.

    Given a `config` and a `state_dict`, it is built from those, and `name` is only for messages.
    """
    with loading(name):
        return model_class.from_pretrained(
            None if parts else name,
            dtype=dtype,
            output_loading_info=True,
            trust_remote_code=False,
            use_kernels=False,  # By default, transformers fetches compiled layers from the Hub.
            **parts | (hub_options or {}),
        )


def load_whole_model(model_class: Any, name: object, *how: Any, **parts: Any) -> Any:
    """transformers would fill a missing tensor with random numbers, and only warn."""
    model, info = load_model(model_class, name, *how, **parts)
    if missing := sorted(info["missing_keys"]):
        raise IsvqaError(f"{name} lacks weights, such as {missing[0]}. Copy or fetch it again.")
    return model


def load_tokenizer(name: object) -> PreTrainedTokenizerBase:
    with loading(name):
        return AutoTokenizer.from_pretrained(name, trust_remote_code=False)
