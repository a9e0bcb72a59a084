"""Published SmolVLM and Idefics3 models: their settings, their prompt and their tensors."""

from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor
from transformers import AutoModelForImageTextToText, PreTrainedConfig, PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.modeling.loading.weights import CLASSIFIER, PretrainedWeights, renamed
from isvqa_hf.utils.pretrained import load_config, load_tokenizer, load_whole_model

MODEL_TYPES = ("idefics3", "smolvlm")
DEFAULT_WEIGHTS = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class VlmSettings:
    num_key_value_heads: int | None = None
    rope_theta: float = 10_000.0
    tokens_per_image: int = 1
    opening_ids: list[int] = field(default_factory=list)
    before_image_ids: list[int] = field(default_factory=list)
    after_image_ids: list[int] = field(default_factory=list)
    end_token_id: int | None = None


def load_vlm_config(name: str) -> PreTrainedConfig:
    config = load_config(name)
    if config.model_type not in MODEL_TYPES:
        raise IsvqaError(
            f"{name} is a {config.model_type} model. Name one of the SmolVLM or Idefics3 family, "
            f"such as {DEFAULT_WEIGHTS}."
        )
    return config


# What Idefics3's processor writes for a photo that it does not cut into tiles.
_IMAGE, _IMAGE_EDGE, _WHOLE_IMAGE = "<image>", "<fake_token_around_image>", "<global-img>"
_QUESTION = "\0"

ANSWER_CUE = " Answer:"
"""Ends a trained model's prompt. After the template's own ending it would begin a sentence."""

INSTRUCTION = "\nGive a very brief answer."
"""Follows the question for an untuned model."""


@dataclass(frozen=True)
class ChatFrame:
    opening: list[int]
    before_image: list[int]
    after_image: list[int]
    closing: list[int]  # After the question, up to where the answer begins.

    @classmethod
    def of(cls, tokenizer: PreTrainedTokenizerBase) -> Self:
        if not tokenizer.chat_template:
            raise IsvqaError(
                f"{tokenizer.name_or_path} has no chat template. Use an Instruct model."
            )
        content: Any = [{"type": "image"}, {"type": "text", "text": _QUESTION}]
        prompt = tokenizer.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=False,
        )
        opening, closing = str(prompt).partition(_IMAGE)[0], str(prompt).partition(_QUESTION)[2]
        parts = [opening, _IMAGE_EDGE + _WHOLE_IMAGE, _IMAGE_EDGE, closing]
        return cls(*tokenizer(parts, add_special_tokens=False)["input_ids"])


_RENAMES = [
    (r"^(?=layers|norm)", "backbone.decoder."),
    (r"^embed_tokens\.", "backbone.embeddings.words."),
]
# Format versions 1 and 2 have their own names for the layers. A name may be a module's.
FORMER_NAMES = [
    (r"^backbone\.(?=(layers|norm)\b)", "backbone.decoder."),
    (r"\.attention\.norm\b", ".input_layernorm"),
    (r"\.attention\.(?:(q)uery|(k)ey|(v)alue|(o)utput)\b", r".self_attn.\1\2\3\4_proj"),
    (r"\.feed_forward\.norm\b", ".post_attention_layernorm"),
    (r"\.feed_forward\.gate\b", ".mlp.gate_proj"),
    (r"\.feed_forward\.expand\b", ".mlp.up_proj"),
    (r"\.feed_forward\.output\b", ".mlp.down_proj"),
]


def read_vlm(name: str, config: Any) -> PretrainedWeights:
    text, vision = config.text_config, config.vision_config
    is_plain_llama = (
        text.model_type == "llama"
        and text.rope_parameters["rope_type"] == "default"
        and text.head_dim * text.num_attention_heads == text.hidden_size
        and not (text.attention_bias or text.mlp_bias)
    )
    if not is_plain_llama:
        raise IsvqaError(f"{name} has a language model of another design. Use a SmolVLM.")
    frame = ChatFrame.of(tokenizer := load_tokenizer(name))
    shared = ("vocab_size", "hidden_size", "num_attention_heads", "intermediate_size", "hidden_act")
    settings = {key: getattr(text, key) for key in shared} | {
        "language_layers": text.num_hidden_layers,
        "num_key_value_heads": text.num_key_value_heads,
        "max_position_embeddings": text.max_position_embeddings,
        "layer_norm_eps": text.rms_norm_eps,
        "rope_theta": float(text.rope_parameters["rope_theta"]),
        "region_feature_size": text.hidden_size,
        "tokens_per_image": (vision.image_size // vision.patch_size // config.scale_factor) ** 2,
        "opening_ids": frame.opening,
        "before_image_ids": frame.before_image,
        "after_image_ids": frame.after_image,
        "end_token_id": tokenizer.eos_token_id,
    }
    model = load_whole_model(AutoModelForImageTextToText, name)
    theirs = model.model.text_model.state_dict()
    token_vectors = model.lm_head.weight.detach()

    def new_head(answers: list[str]) -> dict[str, Tensor]:
        """An answer's row is the mean of its tokens, as they would follow the prompt."""
        if answers == [WRITTEN_ANSWER]:
            return {"backbone.next_token.weight": token_vectors}
        texts = [" " + answer.replace("_", " ").capitalize() for answer in answers]
        tokens = tokenizer(texts, add_special_tokens=False)["input_ids"]
        return {f"{CLASSIFIER}weight": torch.stack([token_vectors[ids].mean(0) for ids in tokens])}

    tensors = {renamed(key, _RENAMES): tensor for key, tensor in theirs.items()}
    return PretrainedWeights(name, settings, tensors, new_head=new_head)
