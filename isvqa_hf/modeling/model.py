"""The question-answering model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForVisualQuestionAnswering
from transformers.utils import ModelOutput

from isvqa_hf.errors import IsvqaError
from isvqa_hf.modeling.backbones.base import BackboneOutput
from isvqa_hf.modeling.combinations import (
    backbone_of,
    losses_of,
    plugins_of,
    require_working_methods,
)
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.counting.regions import CountAwareFeatures
from isvqa_hf.modeling.counting.settings import CountingSettings, has_counting_module
from isvqa_hf.modeling.heads import answer_loss
from isvqa_hf.modeling.inputs import PART_FIELDS, EncodedSets, Questions, Visuals
from isvqa_hf.modeling.layers import OwnStart, ZeroEmbedding, ZeroLinear
from isvqa_hf.modeling.loading.adapted_model import AdaptedModel, add_adapters
from isvqa_hf.modeling.loading.warm_start import (
    LoadingReport,
    adapt_config,
    build_for,
    load_weights,
    read_weights,
)
from isvqa_hf.modeling.loading.weights import PretrainedWeights, renamed
from isvqa_hf.modeling.losses.base import LossContext, LossInputs
from isvqa_hf.modeling.losses.count_regression import AmountRegression
from isvqa_hf.modeling.losses.counted import CountedLoss
from isvqa_hf.modeling.recurrent import running_statistics
from isvqa_hf.utils.files import PathLike


@dataclass
class IsvqaOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None  # [questions, answers]
    loss_terms: dict[str, Tensor] | None = None  # In training: what `loss` is the sum of.
    amounts: Tensor | None = None  # [questions, 4] from a blend, as in `Verdicts`.


class ForwardResult(NamedTuple):
    """One pass over some questions: the logits, and the way to what else the backbone can say."""

    logits: Tensor
    output: BackboneOutput


class IsvqaForQuestionAnswering(AdaptedModel):
    """Answers questions about image sets. A batch holds each set once, however often it is used."""

    config: IsvqaConfig
    base_model_prefix = "backbone"
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False  # Or the Trainer would take the loss for one it need not divide.
    _supports_sdpa = True

    loading_report: LoadingReport | None = None
    """What `from_backbone` loaded and what it left new."""

    needs_start = False
    """Whether it is new, or from published weights, and its backbone's `start` has yet to run."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        require_working_methods(config)
        self.backbone = backbone_of(config)(config)
        self.head = self.backbone.new_head(config)
        config.plugins = plugins_of(config)
        # None where count-aware features go in front of the backbone's work on a set.
        placement = config.settings_of(CountingSettings).count_aware_placement
        width = self.backbone.region_width if placement == "after" else None
        self._counts_first = config.count_aware and width is None
        self.count_aware = None
        if config.count_aware:
            self.count_aware = CountAwareFeatures(config, width or config.region_feature_size)
        self._add_training_heads()
        self.post_init()
        config.lora_layers = [renamed(n, self.backbone.former_names) for n in config.lora_layers]
        if config.lora_layers:
            add_adapters(self, config.lora_rank, config.lora_layers)

    def _add_training_heads(self) -> None:
        losses = losses_of(self.config, for_training=False)
        self.losses: Any = nn.ModuleDict(
            {own.name: own(self.config, self.backbone) for own in losses}
        )
        if self.backbone.learns_checklist:
            self.losses["amounts"] = AmountRegression(self.config, self.backbone)
        weight = self.config.settings_of(CountingSettings).counting_weight
        if weight and has_counting_module(self.config):
            self.losses["counting"] = CountedLoss(self.config, self.backbone)

    @property
    def batch_fields(self) -> LossInputs:
        """What a training batch must hold for the losses, beyond the inputs of `forward`."""
        return {
            name: make for own in self.losses.values() for name, make in own.batch_fields.items()
        }

    @property
    def compares_sets(self) -> bool:
        """Whether every training batch must hold at least two image sets."""
        return any(loss.compares_sets for loss in self.losses.values())

    @property
    def seen_coco(self) -> str | None:
        """A sentence on what its pretrained weights saw of COCO, if they saw any of it."""
        return self.backbone.seen_coco if self.config.from_family_weights else None

    @classmethod
    def from_backbone(
        cls,
        name_or_path: PathLike,
        *,
        backbone: str | None = None,
        answers: Sequence[str] | None = None,
        answer_list: Sequence[str] | None = None,
        **settings: Any,
    ) -> Self:
        """Start from a backbone's published weights, a BERT-shaped text encoder or our own folder.

        Args:
            name_or_path: A Hub name or a folder, in transformers' layout.
            backbone: What to build around a text encoder. Other checkpoints name their own.
            answers: The new model's answers. Without them the checkpoint's head is kept whole.
            answer_list: The answers of the checkpoint's head, if its config does not hold them.
                An answer in both lists keeps its row.
            **settings: Changes to the `IsvqaConfig`.
        """
        return cls.from_weights(
            read_weights(name_or_path, backbone, answer_list), answers, settings
        )

    @classmethod
    def from_weights(
        cls, weights: PretrainedWeights, answers: Sequence[str] | None, settings: dict[str, Any]
    ) -> Self:
        """Models of one `weights` share the tensors of a frozen backbone. Never change those."""
        model = build_for(weights, lambda: cls(adapt_config(weights, answers, settings)))
        backbone, has_adapters = model.backbone, bool(model.config.lora_rank)
        pretrained = {
            f"backbone.{name}"
            for name, _ in backbone.named_parameters()
            if (has_adapters or backbone.is_frozen) and not name.startswith(backbone.always_trained)
        }
        report = model.loading_report = load_weights(
            model, weights, lambda name: name in pretrained and not has_adapters
        )
        model.needs_start = weights.is_published
        for name in pretrained.intersection(report.loaded):
            model.get_parameter(name).requires_grad_(False)
        if model.config.lora_rank:
            model._add_adapters()
        return model.eval()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        *,
        region_features: Tensor,
        region_boxes: Tensor,
        region_mask: Tensor | None = None,
        region_views: Tensor | None = None,
        view_counts: Tensor | None = None,
        set_index: Tensor | None = None,
        readings: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool | None = None,
        **inputs: Tensor,
    ) -> Any:
        """
        Args:
            input_ids, attention_mask: [questions, tokens], padded on the right.
            region_features: [sets, regions, size].
            region_boxes: [sets, regions, 4]: x1, y1, x2, y2 in 0..1 of the region's own image.
            region_mask: [sets, regions], false on padding.
            region_views: [sets, regions], the number of each region's image, from 0.
            view_counts: [sets], camera slots. Needed only where a set lacks its last camera.
            set_index: [questions], the set that each asks about. Optional when one to one.
            readings: [questions, photos, numbers], a frozen backbone's output, from the collator.
            labels: [questions, answers], soft scores.
            return_dict: False gives a tuple in place of the `IsvqaOutput`.
            **inputs: The same four tensors of any further extractor, such as `detector_features`,
                and the `batch_fields`, which only training reads.
        """
        loss_inputs = {name: inputs.pop(name) for name in self.batch_fields if name in inputs}
        encoded = self.encode_sets(
            region_features, region_boxes, region_mask, region_views, view_counts, **inputs
        )
        questions = _questions(input_ids, attention_mask, encoded, set_index, readings)
        output = self._output(encoded, set_index, questions, labels, loss_inputs)
        as_dict = self.config.return_dict if return_dict is None else return_dict
        return output if as_dict else output.to_tuple()

    def _output(
        self,
        encoded: EncodedSets,
        set_index: Tensor | None,
        questions: Questions,
        labels: Tensor | None,
        loss_inputs: dict[str, Tensor],
    ) -> IsvqaOutput:
        output = self._read(encoded, set_index, questions)
        logits = self._logits(output)
        amounts = output.verdicts.amounts if output.verdicts else None
        if labels is None:
            return IsvqaOutput(logits=logits, amounts=amounts)
        if not self.training:
            return IsvqaOutput(answer_loss(logits, labels), logits, amounts=amounts)

        losses_of(self.config, for_training=True)
        if missing := set(self.batch_fields) - set(loss_inputs):
            raise IsvqaError(f"Training needs {min(missing)} in each batch. IsvqaTrainer adds it.")
        one_to_one = torch.arange(len(labels), device=labels.device)
        context = LossContext(
            visuals=encoded.visuals,
            questions=questions._replace(readings=None),
            set_index=one_to_one if set_index is None else set_index,
            labels=labels,
            inputs=loss_inputs,
            output=output,
            logits=logits,
            smoothing=self.config.label_smoothing,
            head=self.head,
            rerun=partial(self._rerun, encoded),
        )
        terms = self._loss_terms(context)
        return IsvqaOutput(torch.stack(list(terms.values())).sum(), logits, terms)

    def encode_sets(
        self,
        region_features: Tensor,
        region_boxes: Tensor,
        region_mask: Tensor | None = None,
        region_views: Tensor | None = None,
        view_counts: Tensor | None = None,
        **parts: Tensor,
    ) -> EncodedSets:
        """The first half of `forward`: all the work that needs no question."""
        width = region_features.shape[-1]  # Zero where `readings` stand for them.
        if width not in (0, self.config.region_feature_size) and self.backbone.reads_images:
            raise IsvqaError(
                f"region_features are {width} wide and the model takes "
                f"{self.config.region_feature_size}. Use the extractor it was trained with."
            )
        visuals = self._visuals(region_features, region_boxes, region_mask, region_views)
        if view_counts is not None:
            visuals = visuals._replace(view_counts=view_counts)
        others = {}
        for name in self.backbone.part_names:
            features, boxes, *rest = (parts.pop(f"{name}_{field}", None) for field in PART_FIELDS)
            if features is None or boxes is None:
                raise IsvqaError(f"The model needs {name}_features and boxes. Use its processor.")
            own = self._visuals(features, boxes, *rest)
            others[name] = own._replace(view_counts=visuals.view_counts)
        if parts:
            raise IsvqaError(f"The model has no use for {min(parts)}. Leave that input out.")
        return self._encode(visuals._replace(parts=others))

    def _visuals(
        self, features: Tensor, boxes: Tensor, mask: Tensor | None, views: Tensor | None
    ) -> Visuals:
        mask = torch.ones_like(boxes[..., 0], dtype=torch.bool) if mask is None else mask.bool()
        views = mask.long() * (0 if views is None else views)
        # Attention ignores padding by weighting it zero, which a NaN would survive.
        features, boxes = (
            values.to(self.dtype).where(mask.unsqueeze(-1), 0.0) for values in (features, boxes)
        )
        return Visuals(features, boxes, mask, views, views.amax(1) + 1)

    def read(
        self,
        encoded: EncodedSets,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        set_index: Tensor | None = None,
        readings: Tensor | None = None,
    ) -> ForwardResult:
        """The second half of `forward`, for questions about sets that are already encoded."""
        questions = _questions(input_ids, attention_mask, encoded, set_index, readings)
        output = self._read(encoded, set_index, questions)
        return ForwardResult(self._logits(output), output)

    def _logits(self, output: BackboneOutput) -> Tensor:
        logits = self.head(output.joint)
        return logits if output.added_logits is None else logits + output.added_logits

    def answer(self, encoded: EncodedSets, *questions: Any, **named: Any) -> Tensor:
        """The logits of `read`."""
        return self.read(encoded, *questions, **named).logits

    def _encode(self, visuals: Visuals) -> EncodedSets:
        if self._counts_first:
            return EncodedSets(visuals.features, visuals.mask, visuals)
        return self.backbone.encode_sets(visuals)

    def _read(
        self, encoded: EncodedSets, set_index: Tensor | None, questions: Questions
    ) -> BackboneOutput:
        if self.count_aware is None:
            return self.backbone(encoded, set_index, questions)
        words = self.get_input_embeddings()(questions.input_ids)
        states, count, counted = self.count_aware(
            encoded.states, encoded.visuals, set_index, words, questions.mask
        )
        visuals = encoded.visuals.per_question(set_index)
        if self._counts_first:
            encoded = self.backbone.encode_sets(visuals._replace(features=states))
        else:
            encoded = EncodedSets(states, visuals.mask, visuals)
        output = self.backbone(encoded, None, questions)
        return output._replace(counts=(*output.counts, count), counted=counted)

    def _rerun(
        self,
        encoded: EncodedSets,
        visuals: Visuals | None,
        set_index: Tensor | None,
        questions: Questions,
    ) -> Tensor:
        with running_statistics(self.backbone):
            sets = encoded if visuals is None else self._encode(visuals)
            return self._read(sets, set_index, questions).joint

    def _loss_terms(self, context: LossContext) -> dict[str, Tensor]:
        terms = {}
        if not any(loss.replaces_answer_loss for loss in self.losses.values()):
            terms["answer"] = context.answer_loss(context.logits)
        for loss in self.losses.values():
            terms |= loss(context)
        return terms

    def train_words(self, is_trained: bool) -> None:
        """Whether the word table learns. One that was frozen may be shared, so it is copied."""
        words = self.get_input_embeddings()
        if is_trained and not words.weight.requires_grad:
            words.weight = nn.Parameter(words.weight.detach().clone())
        words.requires_grad_(is_trained)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.backbone.words

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, OwnStart | nn.RNNBase | nn.RNNCellBase):
            module.reset_parameters()
        else:
            super()._init_weights(module)
        if isinstance(module, ZeroEmbedding | ZeroLinear):
            nn.init.zeros_(module.weight)


def _questions(
    input_ids: Tensor,
    mask: Tensor | None,
    encoded: EncodedSets,
    set_index: Tensor | None,
    readings: Tensor | None,
) -> Questions:
    if set_index is None and input_ids.shape[0] != encoded.states.shape[0]:
        raise IsvqaError(
            f"Got {len(input_ids)} questions and {len(encoded.states)} image sets. "
            "Pass set_index to say which set each question asks about."
        )
    mask = torch.ones_like(input_ids) if mask is None else mask
    return Questions(input_ids, mask.bool(), readings)


for auto_class in (AutoModel, AutoModelForVisualQuestionAnswering):
    auto_class.register(IsvqaConfig, IsvqaForQuestionAnswering)
