"""The set head: from BLIP's reading of each photo to one answer about them all."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.blip.objects import Found
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.numbers import NumberAnswers, gate_of, mixture, spread_of
from isvqa_hf.modeling.layers import Dense, ZeroEmbedding, ZeroLinear, masked_mean

# Its own words match the user's far less often than a known answer does. Chosen on DAQUAR.
_WRITING_HANDICAP = 4
_SCALE_PACE = 10  # Adam moves a weight by about the learning rate a step, and this has far to go.


_WIDTH = 128
_SHARPNESS = 4  # One photo that says yes must outweigh several that lean to no.
_FIRST_GATE = (2.0, 0.0, 0.0)  # The best evidence, the pointer and the sum.
# Adam moves a weight by about the learning rate a step, and these few have far to go.
_PACE, _CAMERA_PACE = 5, 50


class Cues(NamedTuple):
    """A few numbers for each photo that mean the same for any question, so few labels suffice."""

    signs: Tensor  # [..., kinds]: logits that something was found. The first is the evidence.
    amounts: Tensor  # [..., kinds]: what the photo could add to a total

    @classmethod
    def of(cls, evidence: Tensor, logits: Tensor, found: Found | None) -> "Cues":
        """`logits` are BLIP's for "yes", "no", and "0" to "10"."""
        yes, no, numbers = logits[:, 0], logits[:, 1], logits[:, 2:]
        expected = (numbers.softmax(1) * torch.arange(11, device=logits.device)).sum(1)
        some = numbers[:, 1:].logsumexp(1) - numbers[:, 0]
        signs = [evidence, (yes - no) / 2, some / 2, expected.log1p()]
        signs.append((yes - numbers.logsumexp(1)) / 4)
        amounts = [expected, (yes - no).sigmoid(), some.sigmoid()]
        if found:
            signs += [*found.presence.unbind(1), found.presence.amin(1)]
            amounts += [found.amount, found.presence[:, 0].sigmoid()]
        return cls(torch.stack(signs, dim=1), torch.stack(amounts, dim=1))


class Joint(NamedTuple):
    """The parts of the joint vector, each [questions, its width]."""

    reading: Tensor  # Of the photos with the best evidence.
    of_set: Tensor
    followed: Tensor  # By camera, where that evidence was.
    pointer: Tensor  # By camera.
    total: Tensor
    spread: Tensor
    gate: Tensor
    is_open: Tensor  # 0 where the answer is the plain model's.


class Combined(NamedTuple):
    joint: Joint
    evidence_shares: Tensor  # [questions, photos]
    shares: Tensor  # [questions, photos], over the three ways by their weights
    pointing: Tensor  # [questions]


def normalized(states: Tensor) -> Tensor:
    """A reading is the question's mean state and the decoder's first. Each is normalised alone."""
    halves = states.unflatten(-1, (2, -1))
    return functional.layer_norm(halves, halves.shape[-1:]).flatten(-2)


class SetHead(nn.Module):
    """Prepares three answers: by the best evidence, a pointer to a photo, and a sum of counts.

    A gate learns from the answers which of them a question wants. Only `cameras` and `views` know
    the photos' order, and they start at zero.
    """

    def __init__(self, config: IsvqaConfig, has_objects: bool) -> None:
        super().__init__()
        reading, cameras = 2 * config.hidden_size, config.max_views
        signs, amounts = 5 + 3 * has_objects, 3 + 2 * has_objects
        self.widths = (reading, 2 * (_WIDTH + signs), cameras, cameras, 1, 1, 3, 1)
        self.has_objects, self.has_numbers = has_objects, bool(NumberAnswers(config.answers))
        self.dropout = nn.Dropout(config.answer_dropout_prob)
        self.describe = Dense(reading + signs, _WIDTH)
        self.scores = ZeroLinear(reading + _WIDTH, 3, bias=False)
        self.choice_widths = [3, signs, signs, amounts, 1]
        self.choices = ZeroLinear(reading + config.hidden_size, sum(self.choice_widths))
        self.cameras = ZeroLinear(reading + config.hidden_size, cameras, bias=False)
        self.views = ZeroEmbedding(cameras, _WIDTH)

    def forward(
        self, question: Tensor, readings: Tensor, cues: Cues, views: Tensor, present: Tensor
    ) -> Combined:
        """All but the `question`'s own vector are [questions, photos, ...]."""
        inputs, signs = self.dropout(normalized(readings)), cues.signs
        content = self.describe(torch.cat([inputs, signs], dim=-1))
        # Hidden for half of the questions, the order is learnt only where nothing else will do.
        ordered = torch.ones_like(question[:, :1])
        ordered = ordered.bernoulli_(0.5) if self.training else ordered
        places = _CAMERA_PACE * ordered.unsqueeze(2) * self.views(views)
        hidden, placed = functional.gelu(content), functional.gelu(content + places)
        relevance, aim, gain = self.scores(torch.cat([inputs, _PACE * hidden], -1)).unbind(-1)
        overall = torch.cat([masked_mean(inputs, present), question], dim=1)
        choices = _PACE * self.choices(overall)
        gate, for_relevance, for_aim, for_amount, spread = choices.split(self.choice_widths, 1)

        def weighted(values: Tensor, weights: Tensor) -> Tensor:
            return (values * weights.unsqueeze(1)).sum(-1)

        def over_photos(logits: Tensor) -> Tensor:
            return logits.masked_fill(~present, -torch.inf).softmax(1)

        relevance = relevance + _PACE * ordered * self.cameras(overall).gather(1, views)
        best = over_photos(_SHARPNESS * signs[..., 0] + relevance + weighted(signs, for_relevance))
        pointer = over_photos(signs[..., 0] + aim + weighted(signs, for_aim))
        amounts = weighted(cues.amounts, for_amount.softmax(1)) * 2 * gain.sigmoid() * present
        total = amounts.sum(1, keepdim=True)

        # The mean and the maximum, unlike a sum, stay in range for sets larger than in training.
        described = torch.cat([placed, _PACE * signs], dim=-1)
        highest = described.masked_fill(~present.unsqueeze(2), -torch.inf).amax(1)
        is_used = (present.sum(1, keepdim=True) > 1) | self.has_objects
        gate, is_open = gate + gate.new_tensor(_FIRST_GATE), is_used & self.has_numbers
        joint = Joint(
            reading=(best.unsqueeze(2) * readings).sum(1),
            of_set=torch.cat([masked_mean(described, present), highest], dim=1) * is_used,
            followed=_CAMERA_PACE * ordered * self.by_camera(best, views) * is_used,
            pointer=self.by_camera(pointer, views),
            total=total,
            spread=spread_of(total, spread - 1),
            gate=gate,
            is_open=is_open.to(total),
        )
        weights = gate_of(gate, is_open).exp()
        each = torch.stack([best, pointer, over_photos(amounts.clamp(min=1e-9).log())], dim=2)
        return Combined(joint, best, weighted(each, weights), weights[:, 1] > 0.5)

    def by_camera(self, shares: Tensor, views: Tensor) -> Tensor:
        table = shares.new_zeros(shares.shape[0], self.views.num_embeddings)
        return table.scatter_add(1, views, shares)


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
