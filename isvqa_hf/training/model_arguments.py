"""The flags that choose a model and its methods. None leaves a setting to the weights."""

from dataclasses import MISSING, Field, dataclass, field, fields, make_dataclass
from typing import Any, get_type_hints

from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.prompts import Prompting, prompting_changes
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.config import CHOICES, IsvqaConfig
from isvqa_hf.modeling.losses import LOSSES
from isvqa_hf.modeling.settings import all_settings
from isvqa_hf.utils.flags import OWN_OPTIONS, flag, require_at_least, require_shares
from isvqa_hf.vision.extractors import EXTRACTORS

DEFAULT_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _names(words: list[str]) -> list[str]:
    """People also type commas, and `none` to turn off what a recipe or a model turned on."""
    names = " ".join(words).replace(",", " ").lower().replace("-", "_").split()
    return [name for name in dict.fromkeys(names) if name != "none"]


@dataclass
class ModelArguments:
    """Model"""

    backbone: str | None = flag(
        None,
        "The model family (default: that of the weights; else blend for a checklist and blip for "
        "other questions, or lxmert if a flag such as --text_encoder describes its layers).",
    )
    model_name_or_path: str | None = flag(None, "Pretrained weights, or one of our model folders.")
    free_text: bool = flag(
        False,
        "Teach any image-text-to-text model to write its answers, through LoRA adapters "
        "(default: off).",
    )
    instruction: str | None = flag(
        None,
        "With --free_text, the sentence after each question, or none "
        f"(default: {Prompting.instruction!r}).",
    )
    image_tiles: bool = flag(
        None, "With --free_text, let the model's processor cut photos into tiles (default: off)."
    )
    max_new_tokens: int | None = flag(
        None,
        "With --free_text, the longest reply (default: the longest training answer, and at least "
        f"{Prompting.max_new_tokens} tokens).",
    )
    answer_list: str | None = flag(
        None, "The answers of a pretrained head, as a JSON list or one on each line."
    )
    text_encoder: str | None = flag(
        None,
        "The BERT-shaped model that starts the language layers or word vectors of a backbone "
        "without weights of its own. With 'none' they start at random, over the questions' words "
        f"(default: {DEFAULT_TEXT_ENCODER}).",
    )
    tokenizer_name: str | None = flag(None, "The tokenizer for weights that come without one.")
    extractor: str | None = flag(
        None, "What turns photos into regions (default: grid, unless the model needs another)."
    )
    image_encoder: str | None = flag(
        None, "The encoder of a grid's cells or a blend's patches (default: facebook/dinov2-small)."
    )
    summary_encoder: str | None = flag(
        None, "A blend's second encoder, or none (default: google/siglip2-base-patch16-224)."
    )
    blip_model: str | None = flag(
        None, "The BLIP that a blend consults, or none (default: Salesforce/blip-vqa-base)."
    )
    grid_cells: int | None = flag(
        None, "The approximate number of grid cells (default: 48, or 576 patches for a blend)."
    )
    image_size: int | None = flag(
        None,
        "The side in pixels at which BLIP sees a photo (default: 384). With --free_text, the "
        f"longer side to which a photo is shrunk (default: {Prompting.image_size}).",
    )
    detector: str | None = flag(None, "The DETR model (default: facebook/detr-resnet-50).")
    max_question_tokens: int | None = flag(None, "Longer questions are cut (default: 64).")
    region_budget: int | None = flag(None, "Keep only this many of each set's regions.")
    train_word_embeddings: bool = flag(False, "Also train a pretrained word table.")

    hidden_size: int | None = flag(
        None, "The model's width. For a transformer, it needs --text_encoder none."
    )
    language_layers: int | None = flag(None, "The number of layers that read the question.")
    lora_rank: int | None = flag(
        None, "Train LoRA adapters of this rank; 0 for none (default: the backbone's own)."
    )
    hidden_dropout_prob: float | None = flag(None, "Dropout within the layers.")
    answer_dropout_prob: float | None = flag(None, "Dropout before the answer head's last layer.")

    losses: list[str] | None = flag(None, "Further training losses, or none.")
    count_aware: bool = flag(None, "Add count-aware features to the regions.")
    count_across_views: bool = flag(None, "Count an object once, whichever cameras see it.")

    def __post_init__(self) -> None:
        require_at_least(
            self,
            max_question_tokens=4,
            grid_cells=1,
            image_size=1,
            max_new_tokens=1,
            region_budget=1,
            lora_rank=0,
            hidden_size=2,
            language_layers=1,
            **{
                own.name: own.metadata["minimum"]
                for _, own in all_settings()
                if "minimum" in own.metadata and hasattr(self, own.name)
            },
        )
        require_shares(self, "hidden_dropout_prob", "answer_dropout_prob")
        if self.answer_list and not self.model_name_or_path:
            raise IsvqaError(
                "--answer_list describes pretrained weights: add --model_name_or_path."
            )
        if self.losses is not None:
            self.losses = [LOSSES[name].name for name in _names(self.losses)]

    @property
    def config_settings(self) -> dict[str, Any]:
        """The `IsvqaConfig` settings that the user chose."""
        known = IsvqaConfig.setting_names() - {"backbone"}
        return {name: v for name, v in vars(self).items() if v is not None and name in known}

    @property
    def prompting(self) -> dict[str, Any]:
        return prompting_changes(self)

    def idle_settings(self, config: IsvqaConfig) -> list[str]:
        """Those of `config_settings` that nothing in this model reads."""
        used = config.settings.keys() - set(BACKBONES[config.backbone].unused_settings)
        return [name for name in self.config_settings if name not in used]


@dataclass
class PretrainingArguments(ModelArguments):
    """Model"""

    objectives: list[str] | None = flag(
        None, f"Objectives beside the answers: any of {', '.join(CHOICES['objectives'])}."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.objectives = _names(self.objectives or [])
        IsvqaConfig(objectives=self.objectives)  # Refuses an unknown one.


def with_registered_flags(base: type[ModelArguments]) -> type[ModelArguments]:
    """`base`, with the names of the parts that are registered now and a flag for each setting."""
    own = {item.name: item for item in fields(base)}
    losses = f"Further training losses: any of {', '.join(LOSSES)}; or none."
    added: dict[str, tuple[Any, Any]] = {
        "backbone": (str | None, _like(own["backbone"], choices=sorted(BACKBONES))),
        "extractor": (str | None, _like(own["extractor"], choices=list(EXTRACTORS))),
        "losses": (list[str] | None, _like(own["losses"], help=losses)),
    }
    for group, setting in all_settings():
        if setting.name in own or setting.name in IsvqaConfig.__annotations__:
            raise IsvqaError(
                f"The {group.owner} has a setting {setting.name}, which is taken. Rename it."
            )
        if "help" in setting.metadata:
            kind = get_type_hints(group.settings_class)[setting.name]
            added[setting.name] = kind, _like(setting, help=_help(group.owner, setting))
    extended = make_dataclass(
        base.__name__, [(n, *spec) for n, spec in added.items()], bases=(base,)
    )
    extended.__doc__, extended.__module__ = base.__doc__, __name__
    return extended


def _like(setting: Field[Any], **changes: Any) -> Any:
    options = {name: value for name, value in setting.metadata.items() if name not in OWN_OPTIONS}
    return field(default=None, metadata=options | changes)


def _help(owner: str, setting: Field[Any]) -> str:
    kind, _, name = owner.partition(" ")
    preset = BACKBONES[name].preset if kind == "backbone" else {}
    default = preset.get(setting.name, setting.default)
    if default in (None, MISSING) or default is False:
        return setting.metadata["help"]
    return f"{setting.metadata['help'].removesuffix('.')} (default: {default})."
