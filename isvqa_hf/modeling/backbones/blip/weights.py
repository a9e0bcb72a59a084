"""Published BLIP models: which they are, their settings, and their tensors under our names."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from transformers import BlipForQuestionAnswering, PreTrainedConfig

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.modeling.loading.weights import BERT_SETTINGS, PretrainedWeights, our_name
from isvqa_hf.text import answer_key
from isvqa_hf.utils.flags import flag
from isvqa_hf.utils.pretrained import load_config, load_tokenizer, load_whole_model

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


_RENAMES = [
    (r"^text_encoder\.", ""),
    (r"^text_decoder\.bert\.encoder\.layer\.", "decoder.layers."),
    (r"^text_decoder\.bert\.", "decoder."),
    (r"^text_decoder\.cls\.predictions\.transform\.dense\.", "decoder.transform."),
    (r"^text_decoder\.cls\.predictions\.transform\.", "decoder."),
    (r"^text_decoder\.cls\.predictions\.bias", "decoder.token_bias.weight"),
    (r"\.crossattention\.", ".cross_attention."),
]
# The extractor has the tower, and the decoder's output layer is its word table again.
_ELSEWHERE = ("vision_model.", "text_decoder.cls.predictions.decoder.")
_CUE_WORDS = ("yes", "no", *map(str, range(11)))
_WORDS_FOR_ABSENCE = ("no", "0", "none", "nothing")


def read_blip(name: str) -> PretrainedWeights:
    config, tokenizer = load_blip_config(name), load_tokenizer(name)
    text, vision = config.text_config, config.vision_config
    theirs = load_whole_model(BlipForQuestionAnswering, name).state_dict()
    tensors = {our_name(k, _RENAMES): v for k, v in theirs.items() if not k.startswith(_ELSEWHERE)}
    tensors["backbone.decoder.token_bias.weight"].unsqueeze_(1)
    settings = {key: getattr(text, key) for key in (*BERT_SETTINGS, "max_position_embeddings")} | {
        "language_layers": text.num_hidden_layers,
        "decoder_layers": text.num_hidden_layers,
        "region_feature_size": vision.hidden_size,
        "tokens_per_image": 1 + (vision.image_size // vision.patch_size) ** 2,
        "question_token_id": tokenizer.cls_token_id,
        "answer_token_id": text.bos_token_id,
        "end_token_id": text.sep_token_id,
        "absence_token_ids": tokenizer.convert_tokens_to_ids(list(_WORDS_FOR_ABSENCE)),
        "cue_token_ids": tokenizer.convert_tokens_to_ids(list(_CUE_WORDS)),
    }
    new_head = partial(first_tokens, name)
    return PretrainedWeights(name, settings, tensors, [WRITTEN_ANSWER], new_head=new_head)


def first_tokens(name: str, answers: list[str]) -> dict[str, Tensor]:
    """The token with which BLIP would begin each answer. Like the keys, it writes "2" for "Two"."""
    tokenizer = load_tokenizer(name)
    keys = [answer_key(answer) for answer in answers if answer != WRITTEN_ANSWER]
    spelt = tokenizer(keys, add_special_tokens=False)["input_ids"] if keys else []
    firsts = [ids[0] if ids else tokenizer.unk_token_id for ids in spelt]
    return {"backbone.first_tokens": torch.tensor(firsts, dtype=torch.long)}
