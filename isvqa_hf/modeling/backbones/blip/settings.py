"""The settings of a BLIP model, and which published models are of its kind."""

from dataclasses import dataclass, field

from transformers import PreTrainedConfig

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.flags import flag
from isvqa_hf.utils.pretrained import load_config

DEFAULT_WEIGHTS = "Salesforce/blip-vqa-base"


@dataclass(frozen=True)
class BlipSettings:
    head_only: bool = flag(
        False,
        "Train only BLIP's head, on states that are computed once. Without this flag or "
        "--lora_rank, the number of questions decides.",
    )
    decoder_layers: int = 12
    tokens_per_image: int = 1
    question_token_id: int = 0  # Opens a question.
    answer_token_id: int = 0  # Opens an answer.
    end_token_id: int = 0
    absence_token_ids: list[int] = field(default_factory=list)  # Such as "no" and "0".
    cue_token_ids: list[int] = field(default_factory=lambda: [0] * 13)  # Yes, no, and 0 to 10.
    object_label_count: int = 0  # Of its detector, if it has one.
    object_name_count: int = 0  # What a question may call those labels.


def load_blip_config(name: str) -> PreTrainedConfig:
    config = load_config(name)
    if config.model_type != "blip" or config.architectures != ["BlipForQuestionAnswering"]:
        raise IsvqaError(f"{name} is no BLIP for question answering. Use {DEFAULT_WEIGHTS}.")
    return config
