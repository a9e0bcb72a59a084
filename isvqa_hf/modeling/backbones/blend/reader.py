"""A small trained layer that reads the stitched patches of a whole set."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.blend.summaries import is_patch
from isvqa_hf.modeling.backbones.blend.table import (
    NEVER,
    ROOT_OFFSET,
    BlendSettings,
    QuestionTable,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.inputs import EncodedSets, Visuals
from isvqa_hf.modeling.layers import ZeroEmbedding, ZeroLinear

# So far down the softplus that it acts as an exponential, and a few patches can hold the total.
_FIRST_AMOUNT = -3.0
_POINTING_SHARPNESS = 5
_AMOUNT_SHARPNESS = 8  # With less, a short run seldom finds an object as small as a platelet.
_DETECTOR_GAIN, _LEAST_LIKENESS = 10, 0.3  # A unit starts to respond at about this cosine.
# Of all units to a patch. In plain scenes many words are alike, and amounts would then diverge.
_MOST_RESPONSE = 12
# Adam moves a weight by about the learning rate a step, and these few have far to go.
_LR_MULTIPLIER = 10


class ReaderOutput(NamedTuple):
    scores: Tensor
    state: Tensor  # [questions, 2 * width]: what it attended to, and the mean patch
    attention: Tensor  # [questions, regions]. For an amount, each patch's share of it.


class PatchReader(nn.Module):
    """A question picks an answer by attention, and gives each patch an amount to add up.

    The answers alone teach it whether the photos' amounts add up or show the same things.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: IsvqaConfig, settings: BlendSettings, table: QuestionTable) -> None:
        super().__init__()
        size, width, questions = config.region_feature_size, config.hidden_size, len(table)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("deviation", torch.ones(size))
        self.dropout = nn.Dropout(config.hidden_dropout_prob)
        self.projection = nn.Linear(size, width)
        # From random weights, a rare word may start out counted against, and never recover.
        self.amounts = ZeroLinear(width, questions)
        self.evidence = nn.Linear(width, table.slot_count, bias=False)
        self.classifier = ZeroLinear(2 * width, table.slot_count)
        self.cameras = ZeroEmbedding(config.max_views, questions)
        self.gates = ZeroEmbedding(questions, 2)  # For sameness, and for pointing.
        # A set's first total is then the question's mean amount.
        patches = settings.patches_per_photo * (settings.photos_per_set + 1) / 2
        self.patch_share = 1 / (patches * math.log1p(math.exp(_FIRST_AMOUNT)))

    def standardise(self, patches: Tensor) -> None:
        self.mean.copy_(patches.mean(0))
        deviation = patches.std(0, correction=0)
        self.deviation.copy_(deviation + 1e-3 * deviation.mean() + 1e-12)

    def start_from(self, words: Tensor, standardised: Tensor) -> None:
        """Each unit begins as a detector of one visual word.

        From random weights, a hundred totals less often teach it an object as small as a platelet.
        """
        width, size = self.projection.weight.shape
        detectors = words[torch.arange(width) % len(words)]
        self.projection.weight.copy_(_DETECTOR_GAIN * detectors / math.sqrt(size))
        self.projection.bias.fill_(-_DETECTOR_GAIN * _LEAST_LIKENESS)
        response = self.projection(standardised).relu().sum(1).mean()
        for own in self.projection.parameters():
            own.div_((response / _MOST_RESPONSE).clamp(min=1))

    def standardised(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.deviation

    def encode_sets(self, visuals: Visuals) -> Tensor:
        # Whole features are dropped for a set. Dropping single numbers would average out.
        gain = self.dropout((1 / self.deviation).expand(visuals.mask.shape[0], 1, -1))
        return functional.gelu(
            self.projection(torch.addcmul(-self.mean * gain, visuals.features, gain))
        )

    def forward(
        self,
        table: QuestionTable,
        encoded: EncodedSets,
        sets: Tensor,
        numbers: Tensor,
        queries: Tensor,
    ) -> ReaderOutput:
        """`queries` has a vector for each number. All are read, since a set is asked them all."""
        states, visuals = encoded.states.float(), encoded.visuals
        counted = is_patch(visuals).unsqueeze(1).to(states)
        patches = counted.sum(2).clamp(min=1)
        # One product, with the patches last: a processor is slow on a short last dimension.
        heads = queries, self.evidence.weight, self.amounts.weight
        scores = torch.cat(heads).expand(states.shape[0], -1, -1) @ states.mT
        looks, evidence, amounts = (scores + (1 - counted) * NEVER).split([*map(len, heads)], dim=1)

        attention = (looks + _LR_MULTIPLIER * self.cameras(visuals.views).mT).softmax(2)
        pooled = torch.cat([attention, counted / patches.unsqueeze(2)], dim=1) @ states
        state = torch.cat([pooled[sets, numbers], pooled[sets, -1]], dim=1)
        # The patch that speaks most for an answer counts, wherever it is.
        evidence = evidence.logsumexp(2) - patches.log()
        logits = (self.classifier(state) + evidence[sets]).gather(1, table.slots[numbers])

        amounts = amounts[sets, numbers] + self.amounts.bias[numbers].unsqueeze(1)
        amounts = functional.softplus(_AMOUNT_SHARPNESS * amounts + _FIRST_AMOUNT)
        by_camera = amounts.new_zeros(amounts.shape[0], self.cameras.num_embeddings)
        by_camera = self.patch_share * by_camera.scatter_add(1, visuals.views[sets], amounts)
        sameness, pointing = (_LR_MULTIPLIER * self.gates(numbers)).unbind(1)
        total = by_camera.sum(1).lerp(by_camera.amax(1), sameness.sigmoid())
        pointer = (_POINTING_SHARPNESS + pointing).unsqueeze(1) * (by_camera + 1e-9).log()
        logits = table.pointed(numbers, logits, pointer.masked_fill(by_camera == 0, NEVER))

        is_summed = (table.is_amount | table.points)[numbers]
        shares = amounts / (amounts.sum(1, keepdim=True) + 1e-12)
        return ReaderOutput(
            table.scores(numbers, logits, (total + ROOT_OFFSET).sqrt()),
            state,
            shares.where(is_summed.unsqueeze(1), attention[sets, numbers]),
        )
