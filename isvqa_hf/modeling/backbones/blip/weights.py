"""A published BLIP's question encoder and answer decoder, under our names."""

from functools import partial

import torch
from torch import Tensor
from transformers import BlipForQuestionAnswering

from isvqa_hf.modeling.backbones.blip.settings import load_blip_config
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.modeling.loading.tensor_names import our_name
from isvqa_hf.modeling.loading.weights import BERT_SETTINGS, PretrainedWeights
from isvqa_hf.text import answer_key
from isvqa_hf.utils.pretrained import load_tokenizer, load_whole_model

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
