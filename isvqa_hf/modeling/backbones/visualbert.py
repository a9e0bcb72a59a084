"""VisualBERT (Li et al., 2019): one BERT over a question's words and then its set's regions."""

from typing import cast

import torch
from torch import Tensor, nn

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import SMALL_TRANSFORMER, Backbone, BackboneOutput
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import (
    EncoderLayer,
    WordEmbeddings,
    ZeroEmbedding,
    ZeroLinear,
    encoder_layers,
    masked_mean,
    per_question,
    state_at,
)


class RegionEmbeddings(nn.Module):
    """The original knows neither boxes nor views, so both start at zero."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.features = nn.Linear(config.region_feature_size, config.hidden_size)
        self.boxes = ZeroLinear(4, config.hidden_size, bias=False)
        self.views = ZeroEmbedding(config.max_views, config.hidden_size)

    def forward(self, visuals: Visuals) -> Tensor:
        where = self.boxes(visuals.strip_boxes()) + self.views(visuals.views)
        return self.features(visuals.features) + where


class VisualBertBackbone(Backbone):
    preset = SMALL_TRANSFORMER | {"language_layers": 3, "cross_layers": 0}
    depth_settings = ("language_layers",)
    appends_mask_token = True

    embeddings: WordEmbeddings

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        if config.cross_layers or config.region_layers:
            raise IsvqaError(
                "VisualBERT has no cross_layers or region_layers. Set language_layers."
            )
        self.embeddings = WordEmbeddings(config)
        self.region_embeddings = RegionEmbeddings(config)
        self.layers = encoder_layers(config, config.language_layers)
        self.reads_one_token = config.pooling == "token"

    def encode_sets(self, visuals: Visuals) -> EncodedSets:
        regions = self.embeddings.norm(self.region_embeddings(visuals))
        return EncodedSets(self.embeddings.dropout(regions), visuals.mask, visuals)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        words = self.embeddings(questions.input_ids)
        question = masked_mean(words, questions.mask)

        states, mask = _joined(words, questions.mask, encoded, set_index)
        *layers, last = self.layers
        for layer in layers:
            states = layer(states, mask)

        def attention() -> Tensor:
            length = questions.mask.shape[1]
            asking, seen = states[:, :length], states[:, length:]
            return cast(EncoderLayer, last).attention.weights(
                asking, questions.mask, seen, mask[:, length:]
            )

        if self.reads_one_token:
            token = state_at(states, questions.mask.sum(1) - 2).unsqueeze(1)  # Before [SEP].
            return BackboneOutput(
                last(states, mask, token).squeeze(1), question, attention=attention
            )
        words = last(states, mask, states[:, : words.shape[1]])
        return BackboneOutput(masked_mean(words, questions.mask), question, attention=attention)

    def read_tokens(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> tuple[Tensor, Tensor]:
        words = self.embeddings(questions.input_ids)
        states, mask = _joined(words, questions.mask, encoded, set_index)
        for layer in self.layers:
            states = layer(states, mask)
        return states[:, : words.shape[1]], states[:, words.shape[1] :]


def _joined(
    words: Tensor, word_mask: Tensor, encoded: EncodedSets, set_index: Tensor | None
) -> tuple[Tensor, Tensor]:
    return (
        torch.cat([words, per_question(encoded.states, set_index)], dim=1),
        torch.cat([word_mask, per_question(encoded.mask, set_index)], dim=1),
    )
