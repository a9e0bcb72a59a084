"""A small trained layer that reads the stitched patches of a whole set."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from isvqa_hf.modeling.backbones.blend.ridge import is_summary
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
        self.amounts = nn.Linear(width, questions)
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
        is_patch = (visuals.mask & ~is_summary(visuals)).unsqueeze(2)
        barred, patches = (~is_patch) * NEVER, is_patch.sum(1).clamp(min=1)

        preferred = _LR_MULTIPLIER * self.cameras(visuals.views)
        attention = (states @ queries.T + preferred + barred).mT.softmax(2)
        mean = ((is_patch.mT.to(states) @ states) / patches.unsqueeze(1))[sets, 0]
        state = torch.cat([(attention @ states)[sets, numbers], mean], dim=1)
        # The patch that speaks most for an answer counts, wherever it is.
        evidence = (self.evidence(states) + barred).logsumexp(1) - patches.log()
        logits = (self.classifier(state) + evidence[sets]).gather(1, table.slots[numbers])

        amounts = (
            functional.softplus(_AMOUNT_SHARPNESS * self.amounts(states) + _FIRST_AMOUNT) * is_patch
        )
        amounts = amounts[sets, :, numbers]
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
