"""From BLIP's joint vector to the logits of the training answers."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.blip.sets import Joint, normalized
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.numbers import NumberAnswers, gate_of, mixture
from isvqa_hf.modeling.layers import ZeroEmbedding, ZeroLinear

# Its own words match the user's far less often than a known answer does. Chosen on DAQUAR.
_WRITING_HANDICAP = 4
_SCALE_PACE = 10  # Adam moves a weight by about the learning rate a step, and this has far to go.


class TokenHead(nn.Module):
    """An answer's logit is the decoder's for its first token, plus a correction that starts at 0.

    The last logit can stand for the best token that begins no known answer. For a set, the result
    is mixed with the set head's pointer and sum.
    """

    def __init__(self, config: IsvqaConfig, backbone: Any) -> None:
        super().__init__()
        self._backbone = (backbone,)  # In a tuple, so that its weights are not saved twice.
        self.state_width, self.writes = config.hidden_size, config.writes_answers
        self.log_scale = ZeroEmbedding(1, 1)
        self.dropout = nn.Dropout(config.answer_dropout_prob)
        self.classifier = ZeroLinear(sum(backbone.pooling.widths[:3]), len(config.answers))
        self.numbers = NumberAnswers(config.answers)

    def set_scale(self, scale: float) -> None:
        self.log_scale.weight.data.fill_(math.log(scale) / _SCALE_PACE)

    def forward(self, joint: Tensor) -> Tensor:
        # bf16 has so few digits that close answers would tie.
        with torch.autocast(joint.device.type, enabled=False):
            joint = joint.to(self.classifier.weight.dtype)
            parts = Joint(*joint.split(self._backbone[0].pooling.widths, dim=1))
            return mixture(
                gate_of(parts.gate, parts.is_open > 0),
                self._by_evidence(parts),
                self.numbers.of_cameras(parts.pointer),
                self.numbers.around(parts.total, parts.spread),
            )

    def _by_evidence(self, parts: Joint) -> Tensor:
        [backbone], state = self._backbone, parts.reading[:, self.state_width :]
        decoder = backbone.decoder
        logits = decoder.logits_of(backbone.first_tokens, state)
        inputs = [self.dropout(normalized(parts.reading)), parts.of_set, parts.followed]
        correction = self.classifier(torch.cat(inputs, dim=1))
        if self.writes:
            best = backbone.other_token_logits(state.detach()).argmax(1)
            written = (state * decoder.embeddings.words(best)).sum(1, keepdim=True)
            logits = torch.cat([logits, written + decoder.token_bias(best) - _WRITING_HANDICAP], 1)
            # No training answer is a written one, so a correction would only suppress it.
            correction = functional.pad(correction[:, :-1], (0, 1))
        return (_SCALE_PACE * self.log_scale.weight).exp() * logits + correction
