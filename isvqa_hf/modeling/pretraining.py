"""Continued pre-training: the answer loss, and LXMERT's and VisualBERT's own objectives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import mean_over, shared_count
from isvqa_hf.modeling.inputs import Questions
from isvqa_hf.modeling.layers import masked_mean
from isvqa_hf.modeling.losses.base import LossContext, LossInput, LossInputs
from isvqa_hf.modeling.losses.score_regularization import other_sets
from isvqa_hf.modeling.model import IsvqaForQuestionAnswering
from isvqa_hf.modeling.settings import declare_settings
from isvqa_hf.modeling.training_data import TrainingData

MASKED_SHARE = 0.15
NO_CLASS = -1


@dataclass(frozen=True)
class ObjectiveSettings:
    mask_token_id: int | None = None
    object_names: list[str] = field(default_factory=list)  # What `masked_regions` tells apart.
    color_names: list[str] = field(default_factory=list)


declare_settings("pre-training", ObjectiveSettings, lambda config: bool(config.objectives))


class RegionClasses(LossInput):
    """[sets, regions]: the number of each region's label or colour."""

    def __init__(self, attribute: str, names: list[str], data: TrainingData) -> None:
        self.attribute, self.data = attribute, data
        self.numbers: dict[str | None, int] = {name: number for number, name in enumerate(names)}

    def __call__(self, rows: list[int], batch: Mapping[str, Tensor]) -> Tensor:
        classes = []
        for keys in dict.fromkeys(self.data.set_keys[row] for row in rows):
            detections = self.data.regions(keys).detections
            names = (found and getattr(found, self.attribute) for found in detections)
            classes.append(torch.tensor([self.numbers.get(name, NO_CLASS) for name in names]))
        return pad_sequence(classes, batch_first=True, padding_value=NO_CLASS)


class IsvqaForPreTraining(IsvqaForQuestionAnswering):
    """Adds `config.objectives`, which share one more pass over a corrupted copy of the batch.

    Answers are learnt from the whole batch as it came: each question with its own images.
    """

    def _add_training_heads(self) -> None:
        super()._add_training_heads()
        self.objectives = Objectives(self.config, self.backbone)

    @property
    def batch_fields(self) -> LossInputs:
        return {**super().batch_fields, **self.objectives.batch_fields}

    @property
    def compares_sets(self) -> bool:
        return super().compares_sets or "matching" in self.config.objectives

    def _loss_terms(self, context: LossContext) -> dict[str, Tensor]:
        return super()._loss_terms(context) | self.objectives(context, self.backbone)


class Objectives(nn.Module):
    def __init__(self, config: IsvqaConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config, self.settings = config, config.settings_of(ObjectiveSettings)
        chosen, width = config.objectives, config.hidden_size
        if chosen and type(backbone).read_tokens is Backbone.read_tokens:
            raise IsvqaError(
                f"--objectives need word and region states, which {config.backbone} lacks. "
                "Leave them out to pre-train on the answers alone."
            )
        if "masked_words" in chosen:
            if self.settings.mask_token_id is None:
                raise IsvqaError("masked_words needs the tokenizer's mask_token_id in the config.")
            self.word_head = _transform(config)
            self.word_bias = nn.Embedding(config.vocab_size, 1)
        if "matching" in chosen:
            self.matching_head = nn.Linear(width, 1)
        classes = {}
        if "masked_regions" in chosen:
            self.region_head = _transform(config)
            self.feature_head = nn.Linear(width, config.region_feature_size)
            classes = {
                "region_objects": ("label", self.settings.object_names),
                "region_colors": ("color", self.settings.color_names),
            }
        classes = {name: kind for name, kind in classes.items() if kind[1]}
        self.batch_fields = {name: partial(RegionClasses, *kind) for name, kind in classes.items()}
        self.region_classifiers = nn.ModuleDict(
            {name: nn.Linear(width, len(names)) for name, (_, names) in classes.items()}
        )

    def forward(self, context: LossContext, backbone: Backbone) -> dict[str, Tensor]:
        chosen, visuals, questions = self.config.objectives, context.visuals, context.questions
        if not chosen:
            return {}
        set_index = context.set_index
        if "matching" in chosen:
            others = other_sets(set_index, len(visuals.mask))
            set_index = set_index.where(torch.rand_like(set_index, dtype=torch.float) < 0.5, others)
        matched = set_index == context.set_index
        if "masked_words" in chosen:
            questions, hidden_words = self._mask_words(questions)
        if "masked_regions" in chosen:
            hidden_regions = _draw(visuals.mask)
            features = visuals.features.masked_fill(hidden_regions.unsqueeze(-1), 0.0)
            visuals = visuals._replace(features=features)
        words, regions = backbone.read_tokens(backbone.encode_sets(visuals), set_index, questions)

        terms = {}
        if "matching" in chosen:
            logits = self.matching_head(masked_mean(words, questions.mask)).squeeze(-1).float()
            terms["matching"] = functional.binary_cross_entropy_with_logits(logits, matched.float())
        if "masked_words" in chosen:
            asked = hidden_words & matched.unsqueeze(1)
            table = backbone.words.weight
            logits = self.word_head(words[asked]) @ table.T + self.word_bias.weight.T
            terms["masked_words"] = _class_loss(logits, context.questions.input_ids[asked])
        if "masked_regions" in chosen:
            asked = hidden_regions[set_index] & matched.unsqueeze(1)
            terms |= self._region_terms(self.region_head(regions[asked]), asked, context)
        return terms

    def _mask_words(self, questions: Questions) -> tuple[Questions, Tensor]:
        """As BERT does: of the chosen words, 80% are masked, 10% replaced and 10% left."""
        ids, mask = questions.input_ids, questions.mask
        mask_id = self.settings.mask_token_id or 0
        is_inner = functional.pad(mask[:, 2:], (1, 1)) & (ids != mask_id)
        hidden, fate = _draw(is_inner), torch.rand_like(ids, dtype=torch.float)
        changed = ids.where(fate < 0.9, torch.randint_like(ids, self.config.vocab_size))
        return Questions(changed.masked_fill(fate < 0.8, mask_id).where(hidden, ids), mask), hidden

    def _region_terms(
        self, states: Tensor, asked: Tensor, context: LossContext
    ) -> dict[str, Tensor]:
        rows, places = asked.nonzero(as_tuple=True)
        picks = context.set_index[rows], places
        errors = functional.smooth_l1_loss(
            self.feature_head(states).float(), context.visuals.features[picks], reduction="none"
        )
        return {"region_features": errors.mean(1).sum() / shared_count(asked.sum())} | {
            name: _class_loss(classifier(states), context.inputs[name][picks])
            for name, classifier in self.region_classifiers.items()
        }


def _transform(config: IsvqaConfig) -> nn.Module:
    width = config.hidden_size
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))


def _draw(among: Tensor) -> Tensor:
    return among & (torch.rand_like(among, dtype=torch.float) < MASKED_SHARE)


def _class_loss(logits: Tensor, classes: Tensor) -> Tensor:
    losses = functional.cross_entropy(logits.float(), classes.clamp(min=0), reduction="none")
    return mean_over(losses, classes != NO_CLASS)
