"""The question-answering model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import AutoModel, AutoModelForVisualQuestionAnswering, PreTrainedModel
from transformers import initialization as init
from transformers.utils import ModelOutput

from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import PathLike
from isvqa_hf.modeling.backbones import backbone_class
from isvqa_hf.modeling.backbones.base import EncodedSets, Questions, Visuals
from isvqa_hf.modeling.checkpoints import read_checkpoint
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.heads import AnswerHead, answer_loss
from isvqa_hf.modeling.layers import ZeroEmbedding, ZeroLinear
from isvqa_hf.modeling.warm_start import LoadingReport, adapt_config, load_weights


@dataclass
class IsvqaOutput(ModelOutput):
    loss: Tensor | None = None
    logits: Tensor | None = None  # [questions, answers]


class IsvqaForQuestionAnswering(PreTrainedModel):
    """Answers questions about image sets. A batch holds each set once, however often it is used."""

    config: IsvqaConfig
    base_model_prefix = "backbone"
    supports_gradient_checkpointing = True
    _supports_sdpa = True

    loading_report: LoadingReport | None = None
    """What `from_backbone` loaded and what it left new."""

    def __init__(self, config: IsvqaConfig) -> None:
        super().__init__(config)
        self.backbone = backbone_class(config.backbone)(config)
        self.head = AnswerHead(config, self.backbone.width)
        self.post_init()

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
        """Start from LXMERT, VisualBERT, a BERT-shaped text encoder or one of our own folders.

        Args:
            name_or_path: A Hub name or a folder, in transformers' layout.
            backbone: What to build around a text encoder. Other checkpoints name their own.
            answers: The new model's answers. Without them the checkpoint's head is kept whole.
            answer_list: The answers of the checkpoint's head, if its config does not hold them.
                An answer in both lists keeps its row.
            **settings: Changes to the `IsvqaConfig`.
        """
        checkpoint = read_checkpoint(name_or_path, backbone, answer_list)
        model = cls(adapt_config(checkpoint, answers, settings))
        model.loading_report = load_weights(model, checkpoint)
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
        labels: Tensor | None = None,
    ) -> IsvqaOutput:
        """
        Args:
            input_ids, attention_mask: [questions, tokens], padded on the right.
            region_features: [sets, regions, size].
            region_boxes: [sets, regions, 4]: x1, y1, x2, y2 in 0..1 of the region's own image.
            region_mask: [sets, regions], false on padding.
            region_views: [sets, regions], the number of each region's image, from 0.
            view_counts: [sets], camera slots. Needed only where a set lacks its last camera.
            set_index: [questions], the set that each asks about. Optional when one to one.
            labels: [questions, answers], soft scores.
        """
        encoded = self.encode_sets(
            region_features, region_boxes, region_mask, region_views, view_counts
        )
        logits = self.answer(encoded, input_ids, attention_mask, set_index)
        if labels is None:
            return IsvqaOutput(logits=logits)
        smoothing = self.config.label_smoothing if self.training else 0.0
        return IsvqaOutput(loss=answer_loss(logits, labels, smoothing), logits=logits)

    def encode_sets(
        self,
        region_features: Tensor,
        region_boxes: Tensor,
        region_mask: Tensor | None = None,
        region_views: Tensor | None = None,
        view_counts: Tensor | None = None,
    ) -> EncodedSets:
        """The first half of `forward`: all the work that needs no question."""
        if region_features.shape[-1] != self.config.region_feature_size:
            raise IsvqaError(
                f"region_features are {region_features.shape[-1]} wide and the model takes "
                f"{self.config.region_feature_size}. Use the extractor it was trained with."
            )
        everywhere = torch.ones_like(region_boxes[..., 0], dtype=torch.bool)
        mask = everywhere if region_mask is None else region_mask.bool()
        views = mask.long() * (0 if region_views is None else region_views)
        # Attention ignores padding by weighting it zero, which a NaN would survive.
        features, boxes = (
            values.to(self.dtype).where(mask.unsqueeze(-1), 0.0)
            for values in (region_features, region_boxes)
        )
        counts = views.amax(1) + 1 if view_counts is None else view_counts
        return self.backbone.encode_sets(Visuals(features, boxes, mask, views, counts))

    def answer(
        self,
        encoded: EncodedSets,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        set_index: Tensor | None = None,
    ) -> Tensor:
        """The second half of `forward`: logits for questions about sets already encoded."""
        if set_index is None and input_ids.shape[0] != encoded.states.shape[0]:
            raise IsvqaError(
                f"Got {len(input_ids)} questions and {len(encoded.states)} image sets. "
                "Pass set_index to say which set each question asks about."
            )
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        return self.head(self.backbone(encoded, set_index, Questions(input_ids, mask.bool())).joint)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.backbone.embeddings.words

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, ZeroEmbedding | ZeroLinear):
            init.zeros_(module.weight)


for auto_class in (AutoModel, AutoModelForVisualQuestionAnswering):
    auto_class.register(IsvqaConfig, IsvqaForQuestionAnswering)
