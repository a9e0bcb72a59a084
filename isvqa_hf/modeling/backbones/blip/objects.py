"""A detector's boxes as evidence beside BLIP's reading: what it found of the things asked about."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedTokenizerBase

from isvqa_hf.modeling.backbones.blip.weights import BlipSettings
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.module import CountingModule
from isvqa_hf.modeling.layers import ZeroEmbedding, ZeroLinear
from isvqa_hf.vision.naming import LabelMatcher

MENTIONS = 2  # The first thing that a question names, and the last.
_LONGEST_NAME = 6  # Tokens.
_MOST_COUNTED = 16  # In one photo. The module's time grows with the cube.
# DETR is too sure: only from a confidence of 0.9 are most of its boxes right.
_FIRST_SLOPE, _FIRST_THRESHOLD = 2, 2.2
_CLEAR = 8  # A logit beyond which nothing is added.
_PACE = 20  # Adam moves a weight by about the learning rate a step, and these have far to go.


class Found(NamedTuple):
    presence: Tensor  # [pairs, MENTIONS], logits
    amount: Tensor  # [pairs], of the first thing named


class NamedObjects(nn.Module):
    """The names are token sequences in buffers, so that a model needs nothing but its inputs."""

    names: Tensor  # [names, tokens], padded with -1
    meanings: Tensor  # [names, labels]. Label 0 is that of a region that is no object.
    continues: Tensor  # [vocabulary], true for the tokens that go on with a word

    def __init__(self, config: IsvqaConfig, settings: BlipSettings) -> None:
        super().__init__()
        names, labels = settings.object_name_count, 1 + settings.object_label_count
        self.register_buffer("names", torch.full((names, _LONGEST_NAME), -1))
        self.register_buffer("meanings", torch.zeros(names, labels, dtype=torch.bool))
        self.register_buffer("continues", torch.zeros(config.vocab_size, dtype=torch.bool))
        self.trust = ZeroLinear(2, 1)
        self.label_trust = ZeroEmbedding(labels, 1)
        self.counting = CountingModule()

    def spell(self, labels: Sequence[str], tokenizer: PreTrainedTokenizerBase) -> None:
        for row, (name, meant) in enumerate(LabelMatcher(labels).names.items()):
            ids = tokenizer(name, add_special_tokens=False)["input_ids"]
            if len(ids) <= _LONGEST_NAME and tokenizer.unk_token_id not in ids:
                self.names[row, : len(ids)] = torch.tensor(ids)
                self.meanings[row, [1 + labels.index(label) for label in meant]] = True
        self.continues[[n for token, n in tokenizer.get_vocab().items() if token[:2] == "##"]] = (
            True
        )

    def named_in(self, input_ids: Tensor, mask: Tensor) -> Tensor:
        """[questions, MENTIONS, labels]. The longest name wins, so a hot dog is no dog."""
        padded = functional.pad(input_ids * mask, (0, _LONGEST_NAME))
        steps = torch.arange(input_ids.shape[1], device=input_ids.device)
        windows = padded[:, steps.unsqueeze(1) + torch.arange(_LONGEST_NAME + 1).to(steps)]
        lengths = (self.names >= 0).sum(1)
        fits = ((windows[:, :, None, :-1] == self.names) | (self.names < 0)).all(-1)
        longest, name = (lengths * (fits & ~self.continues[windows][..., lengths])).max(-1)
        taken = functional.pad((steps + longest).cummax(1).values[:, :-1], (1, 0))
        begins = (longest > 0) & (taken <= steps)
        order = begins.cumsum(1)
        chosen = torch.stack([order == 1, order == order[:, -1:]], dim=1) & begins.unsqueeze(1)
        return (chosen.unsqueeze(-1) & self.meanings[name].unsqueeze(1)).any(2)

    def forward(self, named: Tensor, objects: Tensor, boxes: Tensor) -> Found:
        """For each pair: what is `named`, and [regions, 2] with label numbers and confidences."""
        labels, confidences = objects.float().unbind(-1)
        labels = labels.long().clamp(0, self.label_trust.num_embeddings - 1)
        sureness = confidences.logit(1e-3) - _FIRST_THRESHOLD
        size = (boxes[..., 2:] - boxes[..., :2]).prod(-1).clamp(min=1e-4).log() / 2 + 2
        learnt = self.trust(torch.stack([sureness, size], -1).to(boxes)) + self.label_trust(labels)
        logits = (_FIRST_SLOPE * sureness + _PACE * learnt.squeeze(-1)).unsqueeze(1)
        is_named = named.gather(2, labels.unsqueeze(1).expand(-1, MENTIONS, -1))
        logits = logits.masked_fill(~is_named, -torch.inf)
        presence = logits.amax(2).clamp(-_CLEAR, _CLEAR)

        best, places = logits[:, 0].topk(min(_MOST_COUNTED, logits.shape[2]))
        counted = boxes.gather(1, places.unsqueeze(-1).expand(-1, -1, 4))
        counts = self.counting.unchecked(counted, best.sigmoid(), best.isfinite(), None, None, 0)
        return Found(presence, counts.count)
