"""Everything needed to rebuild a model."""

from collections.abc import Sequence
from typing import Any

from transformers import PreTrainedConfig

from isvqa_hf.errors import IsvqaError
from isvqa_hf.folder import FORMAT_VERSION, MODEL_TYPE, require_known_version
from isvqa_hf.limits import MAX_IMAGES_PER_SET

_CHOICES = {"pooling": ("token", "mean"), "answer_head": ("mlp", "linear", "norm")}


class IsvqaConfig(PreTrainedConfig):
    """Settings of `IsvqaForQuestionAnswering`. The answers are `id2label`, as in any classifier.

    Args:
        backbone: A name in `BACKBONES`.
        language_layers: Layers that see only words. For VisualBERT, all of its joint layers.
        region_layers: LXMERT layers that see only regions, and so run once per set.
        cross_layers: LXMERT layers in which words and regions read each other.
        pooling: `"token"` reads the one token that the original model reads, `"mean"` all words.
        answer_head: `"mlp"` is LXMERT's two-layer head, `"linear"` is VisualBERT's, and `"norm"`
            is a linear head after a layer norm.
        label_smoothing: Share of each target that is spread evenly over all answers.
    """

    model_type = MODEL_TYPE

    format_version: int = FORMAT_VERSION
    backbone: str = "lxmert"

    vocab_size: int = 30522
    max_position_embeddings: int = 512
    region_feature_size: int = 2048
    max_views: int = MAX_IMAGES_PER_SET

    hidden_size: int = 768
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    language_layers: int = 9
    region_layers: int = 5
    cross_layers: int = 5
    pooling: str = "token"
    answer_head: str = "mlp"

    initializer_range: float = 0.02
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    answer_dropout_prob: float = 0.0
    label_smoothing: float = 0.0

    def __post_init__(self, **kwargs: Any) -> None:
        require_known_version(self.format_version, FORMAT_VERSION, "This model")
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise IsvqaError(f"{name} is {getattr(self, name)!r}. Use: {', '.join(choices)}.")
        super().__post_init__(**kwargs)

    @property
    def answers(self) -> list[str]:
        """The answer that each logit stands for."""
        labels: dict[Any, str] = self.id2label or {}
        return [labels[index] for index in range(len(labels))]

    def set_answers(self, answers: Sequence[str]) -> None:
        self.id2label = dict(enumerate(answers))
        self.label2id = {answer: index for index, answer in enumerate(answers)}
