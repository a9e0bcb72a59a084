"""Counting the regions that a question attends to, and telling a backbone the result."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.across_views import SameObject
from isvqa_hf.modeling.counting.module import CountedBoxes, CountingModule, Counts, box_distances
from isvqa_hf.modeling.counting.settings import CountingSettings
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.layers import Dense, ZeroLinear, per_question, unit_scale
from isvqa_hf.modeling.recurrent import AdditiveAttention, all_states, strongest_states


class RegionCounter(nn.Module):
    """The counting module over each question's `max_count_regions` highest attention logits."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__()
        self.most = config.settings_of(CountingSettings).max_count_regions
        self.code_width = self.most + 1
        self.counting = CountingModule()
        self.same_object = SameObject(config) if config.count_across_views else None

    def forward(
        self, logits: Tensor, visuals: Visuals, set_index: Tensor | None
    ) -> tuple[Counts, Callable[[], CountedBoxes] | None]:
        """The counts, and with `count_across_views` a way to the boxes that were matched.

        `shares` and `votes` are for all regions, and zero for those not counted.
        """
        logits = logits.float().masked_fill(~per_question(visuals.mask, set_index), -torch.inf)
        best, places = logits.topk(min(self.most, logits.shape[1]), dim=1, sorted=False)
        sets = torch.arange(len(logits), device=logits.device) if set_index is None else set_index
        picks = sets.unsqueeze(1), places
        features, boxes, mask, views, view_counts, _ = visuals
        same_object = None
        if self.same_object is not None:
            top = (values[picks] for values in (features, boxes, mask, views))
            same_object = self.same_object(Visuals._make([*top, view_counts[sets], {}]))
        counts = self.counting.unchecked(
            boxes[picks], best.sigmoid(), mask[picks], views[picks], same_object, self.most
        )
        shares, votes = (
            torch.zeros_like(logits).scatter(1, places, top)
            for top in (counts.shares, counts.votes)
        )

        def counted() -> CountedBoxes:
            same = 1 - box_distances(boxes[picks].float(), views[picks], same_object)
            return CountedBoxes(places, best.sigmoid(), same)

        return replace(counts, shares=shares, votes=votes), None if same_object is None else counted


class CountAwareFeatures(nn.Module):
    """Adds to each region its share of the count, the question and the count itself.

    The sum passes through a projection that starts at zero, so a pretrained model is unchanged.
    """

    def __init__(self, config: IsvqaConfig, region_width: int) -> None:
        super().__init__()
        width = config.settings_of(CountingSettings).count_hidden_size
        self.reader = nn.LSTM(config.word_size, width, batch_first=True)
        self.region_keys = Dense(region_width, width)
        self.question_keys = Dense(width, width)
        self.relevance = Dense(width, 1)
        self.counter = RegionCounter(config)
        self.attention = AdditiveAttention(region_width, width, width)
        self.from_region = ZeroLinear(region_width, region_width, bias=False)
        self.from_question = ZeroLinear(width, region_width, bias=False)
        self.from_count = ZeroLinear(self.counter.code_width, region_width, bias=False)

    def forward(
        self,
        regions: Tensor,
        visuals: Visuals,
        set_index: Tensor | None,
        words: Tensor,
        word_mask: Tensor,
    ) -> tuple[Tensor, Tensor, Callable[[], CountedBoxes] | None]:
        """[sets, regions, width] to [questions, regions, width], the counts and their boxes."""
        states = all_states(self.reader, unit_scale(words).tanh())
        question = strongest_states(states, word_mask)
        keys = per_question(self.region_keys(unit_scale(regions)), set_index)
        logits = self.relevance(keys * self.question_keys(question).unsqueeze(1))
        counts, boxes = self.counter(logits.squeeze(-1), visuals, set_index)

        regions = per_question(regions, set_index)
        counted = counts.shares.unsqueeze(-1).to(regions.dtype) * regions
        weights = self.attention(counted, per_question(visuals.mask, set_index), question)
        added = (
            self.from_region(counted)
            + weights * self.from_question(question).unsqueeze(1)
            + self.from_count(counts.code.to(question.dtype)).unsqueeze(1)
        )
        return regions + added, counts.count, boxes
