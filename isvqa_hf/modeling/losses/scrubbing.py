"""Adversarial scrubbing: without the objects that a question names, the model must not know."""

import math

from torch import Tensor
from torch.nn import functional

from isvqa_hf.modeling.heads import answer_targets, shared_count
from isvqa_hf.modeling.inputs import Questions
from isvqa_hf.modeling.losses.base import AuxiliaryLoss, LossContext


def scrubbed_losses(logits: Tensor, labels: Tensor, form: str) -> Tensor:
    """One per row. Unbounded, cross-entropy would be pushed up for ever: it stops at chance."""
    if form == "bce":
        return functional.softplus(logits).sum(-1)
    surprise = functional.cross_entropy(logits, answer_targets(labels), reduction="none")
    return (math.log(logits.shape[-1]) - surprise).relu()


class Scrubbing(AuxiliaryLoss):
    batch_fields = ("scrub_mask",)
    needs_images = needs_regions = True

    def forward(self, context: LossContext) -> dict[str, Tensor]:
        real = context.visuals.mask[context.set_index]
        scrubbed = context.inputs["scrub_mask"].bool() & real
        counted = scrubbed.any(1) & context.answerable
        [rows], count = counted.nonzero(as_tuple=True), shared_count(counted.sum())
        if not len(rows):
            return {"scrubbing": context.logits[rows].sum()}
        visuals = context.visuals.per_question(context.set_index[rows])
        features = visuals.features.masked_fill(scrubbed[rows].unsqueeze(-1), 0.0)
        questions = Questions(*(part[rows] for part in context.questions))
        logits = context.head(context.rerun(visuals._replace(features=features), None, questions))
        losses = scrubbed_losses(logits.float(), context.labels[rows], self.config.scrubbing_form)
        return {"scrubbing": self.config.scrubbing_weight * losses.sum() / count}
