"""Everything needed to rebuild a model."""

from collections.abc import Sequence
from dataclasses import asdict, field, fields
from typing import Any, ClassVar, NoReturn, TypeVar

from transformers import PreTrainedConfig

from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import MAX_IMAGES_PER_SET
from isvqa_hf.modeling.settings import GROUPS, setting_names
from isvqa_hf.utils.flags import require_valid
from isvqa_hf.utils.model_folder import FORMAT_VERSION, MODEL_TYPE, require_known_version

Settings = TypeVar("Settings")

WRITTEN_ANSWER = "<written>"
"""The label of the logit that stands for whatever answer the model would write itself."""

CHOICES = {
    "pooling": ("token", "mean"),
    "answer_head": ("mlp", "linear", "norm"),
    "objectives": ("masked_words", "masked_regions", "matching"),
}
_RECORDS = (
    "format_version",
    "from_family_weights",
    "model_labelled_questions",
    "frozen_modules",
    "plugins",
)  # They decide no weight.


class IsvqaConfig(PreTrainedConfig):
    """The settings of `IsvqaForQuestionAnswering`. Its answers are `id2label`.

    The fields below are those that models share. The settings of the chosen backbone and methods,
    such as `one_way` or `score_weight`, are given as further keywords and saved beside them.

    Args:
        backbone: The name of a registered backbone.
        base_model: The Hub name of the weights that it started from. Never a local path.
        from_family_weights: Whether it started from published weights of its own backbone.
        model_labelled_questions: How many of its training questions only a teacher answered.
        plugins: For each part that came from a plug-in, the plug-in's name.
        embedding_size: The width of the word vectors, where it differs from `hidden_size`.
        own_vocabulary: Whether the tokens are the training questions' words, learnt from scratch.
        language_layers: The number of layers that read the question.
        pooling: `"token"` reads the one token that the original model reads, `"mean"` all words.
        answer_head: `"mlp"` has two layers, `"linear"` one, and `"norm"` one after a layer norm.
        label_smoothing: The share of each target that is spread evenly over all answers.
        lora_rank: The rank of the adapters through which pretrained layers learn; 0 for none.
        lora_layers: The layers that have an adapter now. A finished model's are merged in.
        frozen_modules: The modules that training leaves unchanged, apart from their adapters.
        losses: The names of registered losses, which only training uses.
        count_aware, count_across_views: The counting methods.
        objectives: The objectives of `IsvqaForPreTraining`.
    """

    model_type = MODEL_TYPE
    keys_to_ignore_at_inference: ClassVar[list[str]] = ["amounts"]

    format_version: int = FORMAT_VERSION
    backbone: str = "lxmert"
    base_model: str | None = None
    from_family_weights: bool = False
    model_labelled_questions: int = 0
    plugins: dict[str, str] = field(default_factory=dict)

    vocab_size: int = 30522
    embedding_size: int | None = None
    own_vocabulary: bool = False
    max_position_embeddings: int = 512
    region_feature_size: int = 2048
    max_views: int = MAX_IMAGES_PER_SET

    hidden_size: int = 768
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-12
    language_layers: int = 9
    pooling: str = "token"
    answer_head: str = "mlp"

    lora_rank: int = 0
    lora_layers: list[str] = field(default_factory=list)
    frozen_modules: list[str] | None = None

    initializer_range: float = 0.02
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    answer_dropout_prob: float = 0.0
    label_smoothing: float = 0.0

    losses: list[str] = field(default_factory=list)
    count_aware: bool = False
    count_across_views: bool = False
    objectives: list[str] = field(default_factory=list)

    def __post_init__(self, **kwargs: Any) -> None:
        require_known_version(self.format_version, FORMAT_VERSION, "This model")
        if self.format_version < 4 and kwargs.get("object_label_count"):
            # A detector's 36 objects stood among each photo's tokens, in two columns of their own.
            self.region_feature_size -= 2
            kwargs["tokens_per_image"] = max(kwargs["tokens_per_image"] - 36, 1)
        self.format_version = FORMAT_VERSION  # What an older folder lacks has its default.
        for name in ("losses", "objectives"):
            if isinstance(value := getattr(self, name), str):
                raise IsvqaError(f"{name} is {value!r}. Give a list, such as [{value!r}].")
        for name, choices in CHOICES.items():
            for value in self.objectives if name == "objectives" else [getattr(self, name)]:
                if value not in choices:
                    raise IsvqaError(f"{name} is {value!r}. Use: {', '.join(choices)}.")
        own = {name: kwargs.pop(name) for name in setting_names() & kwargs.keys()}
        super().__post_init__(**kwargs)
        # Format versions 1 and 2 hold every method's settings. Those of unused methods are dropped.
        for settings_class in self._used_settings():
            vars(self).update(asdict(_filled(settings_class, own)))

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """A keyword of `from_pretrained` may turn a method on, and so bring in its settings."""
        changes = {name: kwargs.pop(name) for name in cls.setting_names() & kwargs.keys()}
        return super().from_dict(config_dict | changes, **kwargs)

    def save_pretrained(
        self, save_directory: Any, push_to_hub: bool = False, **kwargs: Any
    ) -> None:
        if push_to_hub:
            self.push_to_hub()
        super().save_pretrained(save_directory, **kwargs)

    def push_to_hub(self, *args: Any, **kwargs: Any) -> NoReturn:
        """The stock method would make a public repository with every answer in it."""
        raise IsvqaError("A config is published with its model. Call model.push_to_hub.")

    @staticmethod
    def setting_names() -> set[str]:
        """The shared settings, and those of every registered backbone and method."""
        return {*IsvqaConfig.__annotations__, *setting_names()}

    def settings_of(self, settings_class: type[Settings]) -> Settings:
        """One backbone's or method's settings, as its own dataclass."""
        return _filled(settings_class, vars(self))

    def _used_settings(self) -> list[Any]:
        return [group.settings_class for group in GROUPS.values() if group.is_used(self)]

    @property
    def settings(self) -> dict[str, Any]:
        """Everything that decides the model but its answers, by the names of the flags."""
        shared = (name for name in IsvqaConfig.__annotations__ if name not in _RECORDS)
        found = {name: getattr(self, name) for name in shared}
        for settings_class in self._used_settings():
            found |= asdict(self.settings_of(settings_class))
        return found

    @property
    def methods(self) -> list[str]:
        """Everything that is switched on, by name."""
        counting = [name for name in ("count_aware", "count_across_views") if getattr(self, name)]
        return [*self.losses, *counting, *self.objectives]

    @property
    def word_size(self) -> int:
        return self.embedding_size or self.hidden_size

    @property
    def answers(self) -> list[str]:
        """The answer that each logit stands for."""
        labels: dict[Any, str] = self.id2label or {}
        return [labels[index] for index in range(len(labels))]

    @property
    def writes_answers(self) -> bool:
        """Whether the last logit stands for an answer that the model writes itself."""
        labels: dict[Any, str] = self.id2label or {}
        return labels.get(len(labels) - 1) == WRITTEN_ANSWER

    def set_answers(self, answers: Sequence[str]) -> None:
        self.id2label = dict(enumerate(answers))
        self.label2id = {answer: index for index, answer in enumerate(answers)}


def _filled(settings_class: Any, values: dict[str, Any]) -> Any:
    names = (field.name for field in fields(settings_class))
    settings = settings_class(**{name: values[name] for name in names if name in values})
    require_valid(settings)
    return settings
