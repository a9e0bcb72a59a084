"""Adversarial scrubbing: without the objects that a question names, the model must not know."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional
from tqdm.auto import tqdm

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import BACKBONES, Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import answer_targets, shared_count
from isvqa_hf.modeling.inputs import Visuals
from isvqa_hf.modeling.losses.base import (
    AuxiliaryLoss,
    LossContext,
    LossInput,
    LossInputs,
    other_sets,
    register_loss,
)
from isvqa_hf.modeling.training_data import TrainingData
from isvqa_hf.text import answer_key
from isvqa_hf.utils.flags import flag
from isvqa_hf.vision.extractors.named import DETECTOR, MAIN
from isvqa_hf.vision.naming import LabelMatcher

logger = logging.getLogger(__name__)

_SCRUBBED_ATTENTION = 0.9


def scrubbed_losses(logits: Tensor, labels: Tensor, form: str) -> Tensor:
    """One per row. Unbounded, cross-entropy would be pushed up for ever: it stops at chance."""
    if form == "bce":
        return functional.softplus(logits).sum(-1)
    surprise = functional.cross_entropy(logits, answer_targets(labels), reduction="none")
    return (math.log(logits.shape[-1]) - surprise).relu()


@dataclass(frozen=True)
class ScrubbingSettings:
    scrubbing_form: str = flag("ce", "The loss on scrubbed regions.", choices=("ce", "bce"))
    scrubbing_fill: str = flag(
        "other",
        "What takes the place of the scrubbed regions: another set's regions, or zeros.",
        choices=("other", "zeros"),
    )
    scrubbing_weight: float = flag(0.1, "The weight of the scrubbing loss.", minimum=0)


class ScrubMask(LossInput):
    """[questions, regions]: those whose label the question names. A detector's objects follow.

    For a backbone that finds its own evidence it is all of them, and the loss narrows them down.
    """

    def __init__(self, data: TrainingData) -> None:
        named_in = LabelMatcher(data.object_names)
        has_objects = getattr(data.config, "object_label_count", 0)
        self.places: dict[str, list[Sequence[int]]] = {
            name: [[] for _ in data.examples] for name in [MAIN, *[DETECTOR] * bool(has_objects)]
        }
        sets, takes_all = data.rows_by_set.items(), _finds_evidence(data.config)
        for keys, rows in tqdm(sets, desc="Matching labels", unit="set", delay=1):
            regions = data.regions(keys)
            parts = {MAIN: regions.detections}
            if has_objects:
                parts[DETECTOR] = data.regions(keys, name=DETECTOR).detections
            for row in rows:
                example = data.examples[row]
                # Taking the objects away leaves these answers true.
                if answer_key(example.agreed_answer or "no") in ("no", "0", "none"):
                    continue
                if takes_all:
                    self.places[MAIN][row] = range(len(regions.views))
                else:
                    labels = named_in(example.question)
                    for name, detections in parts.items():
                        self.places[name][row] = [
                            n
                            for n, found in enumerate(detections)
                            if found and found.label in labels
                        ]
        applies = list(map(any, zip(*self.places.values(), strict=True)))
        self.share = 100 * sum(applies) / len(applies)
        if not self.share:
            raise IsvqaError(
                "scrubbing would sit idle: no training question names an object that the detector "
                "found in its photos. Leave it out of --losses, or give another --detector."
            )
        logger.info("Scrubbing applies to %.1f%% of the training questions.", self.share)

    def __call__(self, rows: list[int], batch: Mapping[str, Tensor]) -> Tensor:
        masks = []
        for name, places in self.places.items():
            masks.append(torch.zeros(len(rows), batch[f"{name}_mask"].shape[1], dtype=torch.bool))
            for scrubbed, row in zip(masks[-1], rows, strict=True):
                scrubbed[list(places[row])] = True
        return torch.cat(masks, dim=1)


@register_loss
class Scrubbing(AuxiliaryLoss):
    name = "scrubbing"
    Settings = ScrubbingSettings
    batch_fields: ClassVar[LossInputs] = {"scrub_mask": ScrubMask}
    needs_images = needs_labelled_regions = True

    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__(config, backbone)
        self.compares_sets = self.settings.scrubbing_fill == "other"

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        parts = [own for own in (context.visuals, context.visuals.parts.get(DETECTOR)) if own]
        real = torch.cat([part.mask for part in parts], dim=1)[context.set_index]
        scrubbed = context.inputs["scrub_mask"].bool() & real
        if context.output.attention and _finds_evidence(self.config):
            scrubbed = scrubbed & _most_attended(context.output.attention().detach())
        counted = scrubbed.any(1) & context.answerable
        donors = context.set_index
        if self.compares_sets:
            donors = other_sets(context.set_index, len(context.visuals.mask))
            counted = counted & (donors != context.set_index)
        [rows], count = counted.nonzero(as_tuple=True), shared_count(counted.sum())
        if not len(rows):
            return {"scrubbing": context.logits[rows].sum()}
        scrubbed_parts = []
        masks = scrubbed[rows].split([part.mask.shape[1] for part in parts], dim=1)
        for part, mask in zip(parts, masks, strict=True):
            own = part.per_question(context.set_index[rows])
            fill = _regions_of(part, donors[rows]) if self.compares_sets else 0.0
            features = own.features.where(~mask.unsqueeze(-1), fill)
            scrubbed_parts.append(own._replace(features=features))
        visuals, *objects = scrubbed_parts
        if objects:
            visuals = visuals._replace(parts={**visuals.parts, DETECTOR: objects[0]})
        logits = context.head(context.rerun(visuals, None, context.questions.take(rows)))
        losses = scrubbed_losses(logits.float(), context.labels[rows], self.settings.scrubbing_form)
        return {"scrubbing": self.settings.scrubbing_weight * losses.sum() / count}


def _finds_evidence(config: IsvqaConfig) -> bool:
    return BACKBONES[config.backbone].learns_checklist


def _most_attended(attention: Tensor) -> Tensor:
    """The fewest regions that hold most of the attention."""
    weights, order = attention.sort(1, descending=True)
    is_needed = weights.cumsum(1) - weights < _SCRUBBED_ATTENTION
    return torch.zeros_like(is_needed).scatter(1, order, is_needed)


def _regions_of(visuals: Visuals, sets: Tensor) -> Tensor:
    """Their features at the same places, where a patch or a rank is alike. A short set repeats."""
    places = torch.arange(visuals.mask.shape[1], device=sets.device)
    return visuals.features[sets.unsqueeze(1), places % visuals.mask[sets].sum(1, keepdim=True)]
