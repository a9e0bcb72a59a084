"""LXMERT (Tan and Bansal, 2019) over the stitched regions of an image set, and its weights."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import PreTrainedConfig

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import (
    SMALL_TRANSFORMER,
    Backbone,
    BackboneOutput,
    register_backbone,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.settings import CountingSettings
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import (
    Attention,
    Dropout,
    EncoderLayer,
    WordEmbeddings,
    ZeroEmbedding,
    encoder_layers,
    masked_mean,
    per_question,
)
from isvqa_hf.modeling.loading.weights import (
    POSITIONS,
    PretrainedWeights,
    our_name,
    read_bert_shaped,
    renamed,
)
from isvqa_hf.utils.flags import flag

_PTH_RENAMES = [
    (r"(^|(?<=\.))module\.", ""),
    (r"^(lxrt_encoder\.model\.)?bert\.", "lxmert."),
    (r"^logit_fc\.", "answer_head.logit_fc."),
]
_HEAD_WIDTH = 64


def read_pth(path: Path) -> tuple[dict[str, Tensor], list[str], dict[str, Any]]:
    """The tensors under transformers' names, the names of those left out, and the settings."""
    remedy = "Give a *_LXRT.pth or BEST.pth of LXMERT's, or a folder in transformers' layout."
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A file of another kind can raise nearly anything.
        cause = "tensors alone" if isinstance(error, pickle.UnpicklingError) else "whole"
        raise IsvqaError(f"{path} is not a PyTorch file, or not {cause}. {remedy}") from error
    if not isinstance(state, dict) or not all(isinstance(t, Tensor) for t in state.values()):
        raise IsvqaError(f"{path} holds more than a model's tensors. {remedy}")

    every = {renamed(str(name), _PTH_RENAMES): tensor.float() for name, tensor in state.items()}
    weights = {k: v for k, v in every.items() if k.startswith(("lxmert.", "answer_head."))}
    try:
        return weights, sorted(every.keys() - weights.keys()), _settings(weights)
    except (KeyError, IndexError, ValueError) as error:
        raise IsvqaError(f"{path} is not an LXMERT: it lacks {error}. {remedy}") from error


def _settings(weights: dict[str, Tensor]) -> dict[str, Any]:
    def shape(name: str) -> torch.Size:
        return weights[f"lxmert.{name}.weight"].shape

    def depth(stack: str) -> int:
        return len({name.split(".")[3] for name in weights if f".encoder.{stack}." in name})

    vocab_size, width = shape("embeddings.word_embeddings")
    return {
        "vocab_size": vocab_size,
        "hidden_size": width,
        "num_attention_heads": max(width // _HEAD_WIDTH, 1),  # No tensor's shape says.
        "intermediate_size": shape("encoder.x_layers.0.lang_inter.dense")[0],
        "max_position_embeddings": shape("embeddings.position_embeddings")[0],
        "region_feature_size": shape("encoder.visn_fc.visn_fc")[1],
        "language_layers": depth("layer"),
        "region_layers": depth("r_layers"),
        "cross_layers": depth("x_layers"),
    }


_RENAMES = [
    (r"^lxmert\.(encoder\.)?", ""),
    (r"^answer_head\.logit_fc\.3\.", "head.classifier."),
    (r"^answer_head\.logit_fc\.", "head.transform."),
    (r"^visn_fc\.visn_fc\.", "region_embeddings.features."),
    (r"^visn_fc\.visn_layer_norm\.", "region_embeddings.features_norm."),
    (r"^visn_fc\.box_fc\.", "region_embeddings.boxes."),
    (r"^visn_fc\.box_layer_norm\.", "region_embeddings.boxes_norm."),
    (r"^r_layers\.", "region_layers."),
    (r"^x_layers\.", "cross_layers."),
    # Each half of a cross layer is a BERT layer under other names.
    (r"\.visual_attention\.(att\.)?", ".cross_attention."),
    (r"\.lang_", ".words."),
    (r"\.visn_", ".regions."),
    (r"\.self_att\.", ".attention."),
    (r"\.inter\.", ".intermediate."),
]


def read_lxmert(name: str, config: PreTrainedConfig) -> PretrainedWeights:
    return read_bert_shaped(
        transformers.LxmertForQuestionAnswering,
        name,
        config,
        _RENAMES,
        language_layers=config.l_layers,
        region_layers=config.r_layers,
        cross_layers=config.x_layers,
        region_feature_size=config.visual_feat_dim,
        layer_norm_eps=1e-12,  # Fixed in transformers' code, whatever the config says.
    )


def read_original(name: str) -> PretrainedWeights:
    theirs, ignored, settings = read_pth(Path(name))
    tensors = {our_name(key, _RENAMES): tensor for key, tensor in theirs.items()}
    fixed = ("vocab_size", "hidden_size", "intermediate_size")
    weights = PretrainedWeights(name, settings, tensors, ignored=ignored, fixed=fixed)
    weights.fold("token_type_embeddings", row=0, into=POSITIONS)
    return weights


@dataclass(frozen=True)
class LxmertSettings:
    region_layers: int = flag(5, "LXMERT's layers over regions alone.", minimum=0)
    cross_layers: int = flag(5, "LXMERT's layers over words and regions.", minimum=1)
    one_way: bool = flag(False, "Keep the regions from reading the words, which is faster.")


class RegionEmbeddings(nn.Module):
    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.features = nn.Linear(config.region_feature_size, config.hidden_size)
        self.features_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.boxes = nn.Linear(4, config.hidden_size)
        self.boxes_norm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)
        self.views = ZeroEmbedding(config.max_views, config.hidden_size)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(self, visuals: Visuals) -> Tensor:
        what = self.features_norm(self.features(visuals.features))
        where = self.boxes_norm(self.boxes(visuals.strip_boxes()))
        return self.dropout((what + where) / 2 + self.views(visuals.views))


class CrossLayer(nn.Module):
    """One attention serves both directions. Only pre-training reads the last layer's regions."""

    def __init__(self, config: IsvqaConfig, is_last: bool, one_way: bool) -> None:
        super().__init__()
        self.cross_attention = Attention(config)
        self.words = EncoderLayer(config)
        has_regions = "masked_regions" in config.objectives if is_last else not one_way
        self.regions = EncoderLayer(config) if has_regions else None
        self.is_last = is_last
        self.first_word_only = is_last and config.pooling == "token"

    def forward(
        self,
        words: Tensor,
        word_mask: Tensor,
        regions: Tensor,
        region_mask: Tensor,
        memory: Tensor | None,
        set_index: Tensor | None,
        all_tokens: bool,
    ) -> tuple[Tensor, Tensor]:
        """`memory` is that of `regions`, where it was made with the set."""
        memory = self.cross_attention.memory(regions) if memory is None else memory
        seeing = self.cross_attention.read(words, per_question(memory, set_index), region_mask)
        if self.regions is not None and (all_tokens or not self.is_last):
            hearing = self.cross_attention(regions, words, word_mask, states_index=set_index)
            regions = self.regions(hearing, region_mask)
        wanted = seeing[:, :1] if self.first_word_only and not all_tokens else None
        return self.words(seeing, word_mask, wanted), regions


@register_backbone
class LxmertBackbone(Backbone):
    name = "lxmert"
    Settings = LxmertSettings
    preset = SMALL_TRANSFORMER | {"language_layers": 3, "region_layers": 0, "cross_layers": 2}
    model_types = ("lxmert",)
    opens_files = True
    seen_coco = (
        "The public LXMERT was pre-trained on the questions of COCO's training and most of its "
        "validation photos."
    )

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.embeddings = WordEmbeddings(config)
        self.layers = encoder_layers(config, config.language_layers)
        self.region_embeddings = RegionEmbeddings(config)
        self.region_layers = encoder_layers(config, self.settings.region_layers)
        self.one_way, depth = self.settings.one_way, self.settings.cross_layers
        self.cross_layers = nn.ModuleList(
            CrossLayer(config, number == depth - 1, self.one_way) for number in range(depth)
        )
        # Count-aware features change the regions for each question, and so their memory.
        placement = config.settings_of(CountingSettings).count_aware_placement
        self.keeps_memory = not (config.count_aware and placement == "after")
        self.pooler = nn.Linear(self.width, self.width) if config.pooling == "token" else None

    @classmethod
    def read_weights(cls, name: str, config: PreTrainedConfig | None) -> PretrainedWeights:
        return read_original(name) if config is None else read_lxmert(name, config)

    @staticmethod
    def questions_per_set(config: IsvqaConfig) -> int:
        return 4 if config.settings_of(LxmertSettings).region_layers else 1

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        regions = self.region_embeddings(visuals)
        for layer in self.region_layers:
            regions = layer(regions, visuals.mask)
        # Until they have read a question, the regions are the same for all.
        readers: Any = list(self.cross_layers)[: None if self.one_way else 1]
        memory = tuple(r.cross_attention.memory(regions) for r in readers if self.keeps_memory)
        return EncodedSets(regions, visuals.mask, visuals, memory)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        words = self._read_question(questions)
        question = masked_mean(words, questions.mask)
        words, _, attention = self._cross(
            words, questions.mask, encoded, set_index, all_tokens=False
        )
        if self.pooler is None:
            return BackboneOutput(masked_mean(words, questions.mask), question, attention=attention)
        return BackboneOutput(self.pooler(words[:, 0]).tanh(), question, attention=attention)

    def read_tokens(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> tuple[Tensor, Tensor]:
        words = self._read_question(questions)
        return self._cross(words, questions.mask, encoded, set_index, all_tokens=True)[:2]

    def _read_question(self, questions: Questions) -> Tensor:
        words = self.embeddings(questions.input_ids)
        for layer in self.layers:
            words = layer(words, questions.mask)
        return words

    def _cross(
        self,
        words: Tensor,
        word_mask: Tensor,
        encoded: EncodedSets,
        set_index: Tensor | None,
        all_tokens: bool,
    ) -> tuple[Tensor, Tensor, Callable[[], Tensor]]:
        """The words, the regions, and the way to how the last layer's words read the regions."""
        regions, region_mask = encoded.states, per_question(encoded.mask, set_index)
        for layer, memory in zip_longest(self.cross_layers, encoded.memory):
            last: tuple[Any, ...] = layer.cross_attention, words, regions, set_index
            words, regions = layer(
                words, word_mask, regions, region_mask, memory, set_index, all_tokens
            )
            if not self.one_way:
                set_index = None  # Regions that have read a question belong to it.

        def attention() -> Tensor:
            layer, words, regions, index = last
            return layer.weights(words, word_mask, per_question(regions, index), region_mask)

        return words, regions, attention


__all__ = ["LxmertBackbone"]
