"""The strong baseline (Kazemi and Elqursh, 2017), and Counter (Zhang et al., 2018) on top of it."""

import torch
from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import BackboneOutput, RecurrentBackbone, register_backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.regions import RegionCounter
from isvqa_hf.modeling.inputs import EncodedSets, Questions
from isvqa_hf.modeling.layers import Dense, Dropout, per_question
from isvqa_hf.modeling.recurrent import (
    BatchNorm,
    agreement,
    glimpses,
    masked_softmax,
)


@register_backbone
class StrongBackbone(RecurrentBackbone):
    name = "strong"

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        features, width = config.region_feature_size, self.width
        self.reader = nn.LSTM(config.word_size, width, batch_first=True)
        # One layer over [region; question], in two halves so that the first runs once per set.
        self.region_keys = Dense(features, width // 2, bias=False)
        self.question_keys = Dense(width, width // 2)
        self.maps = Dense(width // 2, 2, bias=False)
        self.fusion = Dense(2 * features + width, width)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        _, question = self.read_question(questions)
        keys = per_question(self.region_keys(self.dropout(encoded.states)), set_index)
        logits = self.maps((keys + self.question_keys(self.dropout(question)).unsqueeze(1)).relu())
        regions, mask = (per_question(part, set_index) for part in encoded[:2])
        seen = glimpses(logits, regions, mask)
        joint = self.fusion(self.dropout(torch.cat([seen, question], dim=1))).relu()
        return BackboneOutput(
            joint, question, attention=lambda: masked_softmax(logits, mask).mean(2)
        )


@register_backbone
class CounterBackbone(RecurrentBackbone):
    name = "counter"
    counts = True

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        features, width = config.region_feature_size, self.width
        self.reader = nn.GRU(config.word_size, width, batch_first=True)
        self.region_keys = Dense(features, width // 2, bias=False)
        self.question_keys = Dense(width, width // 2)
        self.maps = Dense(width // 2, 2)
        self.counter = RegionCounter(config)
        self.from_regions = Dense(2 * features, width)
        self.from_question = Dense(width, width)
        self.from_count = nn.Sequential(
            Dense(self.counter.code_width, width), nn.ReLU(), BatchNorm(width)
        )
        self.norm = BatchNorm(width)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        _, question = self.read_question(questions)
        keys = per_question(self.region_keys(self.dropout(encoded.states)), set_index)
        logits = self.maps(agreement(keys, self.question_keys(self.dropout(question)).unsqueeze(1)))
        regions, mask = (per_question(part, set_index) for part in encoded[:2])
        seen = glimpses(logits, regions, mask)
        counts, counted = self.counter(logits[..., 0], encoded.visuals, set_index)
        fused = agreement(
            self.from_regions(self.dropout(seen)), self.from_question(self.dropout(question))
        )
        joint = self.norm(fused + self.from_count(counts.code.to(fused.dtype)))
        return BackboneOutput(
            joint,
            question,
            (counts.count,),
            attention=lambda: masked_softmax(logits, mask).mean(2),
            counted=counted,
        )
