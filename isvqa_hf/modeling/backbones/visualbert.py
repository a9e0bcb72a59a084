"""VisualBERT (Li et al., 2019): one BERT over a question's words and then its set's regions."""

from typing import Any, cast

import torch
import transformers
from torch import Tensor, nn
from transformers import PreTrainedTokenizerBase

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import (
    SMALL_TRANSFORMER,
    Backbone,
    BackboneOutput,
    register_backbone,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, QuestionFormat, Questions, Visuals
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
from isvqa_hf.modeling.loading.weights import PretrainedWeights, read_bert_shaped

_RENAMES = [
    (r"^visual_bert\.", ""),
    (r"^cls\.", "head.classifier."),
    (r"^embeddings\.visual_projection\.", "region_embeddings.features."),
]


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


@register_backbone
class VisualBertBackbone(Backbone):
    name = "visualbert"
    preset = SMALL_TRANSFORMER | {"language_layers": 3}
    model_types = ("visual_bert",)

    embeddings: WordEmbeddings

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.embeddings = WordEmbeddings(config)
        self.region_embeddings = RegionEmbeddings(config)
        self.layers = encoder_layers(config, config.language_layers)
        self.reads_one_token = config.pooling == "token"

    @classmethod
    def read_weights(cls, name: str, config: Any) -> PretrainedWeights:
        if config.bypass_transformer:
            raise IsvqaError(f"{name} sets bypass_transformer. Use a VisualBERT that does not.")
        weights = read_bert_shaped(
            transformers.VisualBertForQuestionAnswering,
            name,
            config,
            _RENAMES,
            language_layers=config.num_hidden_layers,
            region_feature_size=config.visual_embedding_dim,
            answer_head="linear",
            answer_dropout_prob=config.hidden_dropout_prob,
        )
        bias = "backbone.region_embeddings.features.bias"
        weights.fold("visual_token_type_embeddings", row=1, into=bias)
        weights.fold("visual_position_embeddings", row=0, into=bias)
        return weights

    def question_format(self, tokenizer: PreTrainedTokenizerBase) -> QuestionFormat:
        return QuestionFormat.bert(tokenizer, with_mask=True)  # Its head reads the mask token.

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
