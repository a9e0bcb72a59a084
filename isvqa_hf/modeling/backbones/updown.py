"""Up-Down (Anderson et al., 2018): one attention map, and gated layers throughout."""

from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import BackboneOutput, RecurrentBackbone, register_backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Questions
from isvqa_hf.modeling.layers import Dense, Dropout, per_question
from isvqa_hf.modeling.recurrent import glimpses, masked_softmax


def _gated(both_halves: Tensor) -> Tensor:
    values, gates = both_halves.chunk(2, dim=-1)
    return values.tanh() * gates.sigmoid()


@register_backbone
class UpDownBackbone(RecurrentBackbone):
    name = "updown"
    # The product of two gated layers is tiny, and a linear head alone is slow to hear it.
    preset = RecurrentBackbone.preset | {"answer_head": "norm"}

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        features, width = config.region_feature_size, self.width
        self.reader = nn.GRU(config.word_size, width, batch_first=True)
        # One layer over [region; question], in two halves so that the first runs once per set.
        self.region_keys = Dense(features, 2 * width, bias=False)
        self.question_keys = Dense(width, 2 * width)
        self.map = Dense(width, 1, bias=False)
        self.from_question = Dense(width, 2 * width)
        self.from_regions = Dense(features, 2 * width)
        self.dropout = Dropout(config.hidden_dropout_prob)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        _, question = self.read_question(questions)
        keys = per_question(self.region_keys(encoded.states), set_index)
        logits = self.map(_gated(keys + self.question_keys(question).unsqueeze(1)))
        regions, mask = (per_question(part, set_index) for part in encoded[:2])
        seen = glimpses(logits, regions, mask)
        asked = _gated(self.from_question(self.dropout(question)))
        return BackboneOutput(
            asked * _gated(self.from_regions(self.dropout(seen))),
            question,
            attention=lambda: masked_softmax(logits, mask).mean(2),
        )
