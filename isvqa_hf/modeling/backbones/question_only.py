"""Baselines that never see an image: what they get right, the wording gave away."""

from torch import Tensor, nn

from isvqa_hf.modeling.backbones.base import (
    SMALL_TRANSFORMER,
    Backbone,
    BackboneOutput,
    RecurrentBackbone,
    register_backbone,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Questions
from isvqa_hf.modeling.layers import Dense, Dropout, WordEmbeddings, encoder_layers, masked_mean


@register_backbone
class QuestionLstmBackbone(RecurrentBackbone):
    name = "question_lstm"
    reads_images = False

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.reader = nn.LSTM(config.word_size, self.width, batch_first=True)
        self.dropout = Dropout(config.hidden_dropout_prob)
        self.hidden = Dense(self.width, self.width)

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        _, question = self.read_question(questions)
        return BackboneOutput(self.hidden(self.dropout(question)).relu(), question)


@register_backbone
class QuestionBertBackbone(Backbone):
    name = "question_bert"
    preset = SMALL_TRANSFORMER | {"language_layers": 3, "answer_head": "mlp"}
    reads_images = False

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.embeddings = WordEmbeddings(config)
        self.layers = encoder_layers(config, config.language_layers)
        self.reads_one_token = config.pooling == "token"

    def forward(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        words = self.embeddings(questions.input_ids)
        for layer in self.layers:
            words = layer(words, questions.mask)
        question = words[:, 0] if self.reads_one_token else masked_mean(words, questions.mask)
        return BackboneOutput(question, question)
