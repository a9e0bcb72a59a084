"""Reading pretrained weights and putting them into a model, with an account of what went where."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import AutoModel, PreTrainedConfig, PreTrainedModel

from isvqa_hf.errors import IsvqaError, did_you_mean
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.backbones.base import Backbone
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.loading.weights import (
    CLASSIFIER,
    WORDS,
    PretrainedWeights,
    held_tensors,
    read_bert_shaped,
)
from isvqa_hf.text import answer_key
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.plugins import load_installed_plugins
from isvqa_hf.utils.pretrained import load_config, load_model

TEXT_ENCODER_TYPES = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")


def config_of(name: str) -> PreTrainedConfig | None:
    """None for a single file, which holds tensors alone."""
    return None if Path(name).is_file() else load_config(name)


def family_of(config: PreTrainedConfig | None) -> type[Backbone] | None:
    """The backbone that another library's weights are for. A text encoder is for none."""
    load_installed_plugins()
    for backbone in BACKBONES.values():
        if backbone.opens_files if config is None else config.model_type in backbone.model_types:
            return backbone
    return None


def read_weights(
    name_or_path: PathLike, backbone: str | None, answer_list: Sequence[str] | None
) -> PretrainedWeights:
    config = config_of(name := str(name_or_path))
    weights = _read(name, config, backbone)
    if backbone not in (None, weights.settings["backbone"]):
        raise IsvqaError(
            f"{name} holds {weights.settings['backbone']} weights, not {backbone}. "
            "Leave --backbone out, or give other weights."
        )

    labels = [label for _, label in sorted((getattr(config, "id2label", None) or {}).items())]
    if answer_list is not None:
        if len(answer_list) != weights.answer_count:
            raise IsvqaError(
                f"The answer list has {len(answer_list):,} answers and the head of {name} has "
                f"{weights.answer_count:,}. Give the list it was trained with, blank lines too."
            )
        weights.answers = list(answer_list)
    elif labels and len(labels) == weights.answer_count and labels[0] != "LABEL_0":
        weights.answers = labels
    return weights


def _read(name: str, config: Any, backbone: str | None) -> PretrainedWeights:
    if isinstance(config, IsvqaConfig):
        return _read_ours(name, config)
    if family := family_of(config):
        # A plug-in's subclass of a family opens the same weights.
        family = (
            BACKBONES[backbone] if backbone and issubclass(BACKBONES[backbone], family) else family
        )
        weights = family.read_weights(name, config)
        weights.is_published = weights.settings["from_family_weights"] = True
    elif config.model_type in TEXT_ENCODER_TYPES:
        family = BACKBONES[backbone or IsvqaConfig.backbone]
        weights = family.from_text_encoder(_read_text_encoder(name, config))
    else:
        known = [*(t for own in BACKBONES.values() for t in own.model_types), *TEXT_ENCODER_TYPES]
        raise IsvqaError(
            f"{name} is a {config.model_type} model. Start from one of: {', '.join(known)}."
        )
    weights.settings["backbone"] = family.name
    return weights


def _read_text_encoder(name: str, config: PreTrainedConfig) -> PretrainedWeights:
    if getattr(config, "embedding_size", config.hidden_size) != config.hidden_size:
        raise IsvqaError(f"{name} projects its embeddings. Use an encoder shaped like BERT.")
    weights = read_bert_shaped(AutoModel, name, config)
    if config.model_type == "distilbert":
        weights.settings |= {
            "intermediate_size": config.hidden_dim,
            "hidden_act": config.activation,
        }
    # A text encoder's pooler was trained on other states than ours.
    weights.tensors = {k: v for k, v in weights.tensors.items() if "pooler" not in k}
    return weights


def _read_ours(name: str, config: IsvqaConfig) -> PretrainedWeights:
    model, info = load_model(AutoModel, name)
    model.merge_lora()
    settings = config.settings | {"lora_layers": [], "objectives": [], "plugins": config.plugins}
    settings["from_family_weights"] = config.from_family_weights
    weights = PretrainedWeights(
        name, settings, held_tensors(model, info), ignored=sorted(info["unexpected_keys"])
    )
    weights.new_head = partial(model.backbone.head_tensors, name)
    if config.own_vocabulary:  # It grows with each new table of questions.
        weights.fixed = [key for key in weights.fixed if key != "vocab_size"]
    return weights


logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadingReport:
    source: str
    loaded: list[str]
    new: list[str]
    unused: list[str]
    carried_answers: int
    answer_count: int

    @property
    def learnt_beyond_words(self) -> bool:
        """False where only a word table was loaded, and every layer is new."""
        return self.loaded != [WORDS]

    def __str__(self) -> str:
        rows = f", and the rows of {self.carried_answers:,} of {self.answer_count:,} answers"
        has_head = self.carried_answers or any(CLASSIFIER in name for name in self.unused)
        return (
            f"Loaded {len(self.loaded)} tensors from {self.source}{rows if has_head else ''}.\n"
            f"  New: {_modules(self.new)}\n  Not used: {_modules(self.unused)}"
        )


def _modules(names: list[str]) -> str:
    paths = (name.removeprefix("backbone.").split(".")[:-1][:3] for name in names)
    return ", ".join(dict.fromkeys(map(".".join, paths))) or "nothing"


def adapt_config(
    source: PretrainedWeights, answers: Sequence[str] | None, settings: dict[str, Any]
) -> IsvqaConfig:
    for key, value in settings.items():
        if key not in IsvqaConfig.setting_names():
            hint = did_you_mean(key, IsvqaConfig.setting_names())
            raise IsvqaError(f"IsvqaConfig has no setting {key}.{hint}")
        if key in source.fixed and value != source.settings[key]:
            raise IsvqaError(
                f"{source.name} has {key} {source.settings[key]}, not {value}. Leave the "
                "setting out, or start without pretrained weights (--text_encoder none)."
            )
    config = IsvqaConfig(**source.settings | settings)
    if not Path(source.name).exists():
        config.base_model = source.name
    if known := (source.answers if answers is None else answers):
        config.set_answers(known)
    elif source.answer_count:
        config.num_labels = source.answer_count
    return config


Model = TypeVar("Model", bound=nn.Module)
_WORTH_SKIPPING = 2**16  # Elements.
_DRAWS = ("uniform_", "normal_", "kaiming_uniform_")  # By name, since transformers wraps them.


class _SkippedDraws(TorchFunctionMode):
    def __init__(self, shapes: set[torch.Size]) -> None:
        super().__init__()
        self.shapes = shapes
        self.skipped: dict[int, Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _DRAWS:
            tensor = args[0] if args else kwargs["tensor"]
            if tensor.shape in self.shapes:
                return self.skipped.setdefault(tensor.data_ptr(), tensor)
        return func(*args, **kwargs or {})


def build_for(source: PretrainedWeights, build: Callable[[], Model]) -> Model:
    """A new model without the random numbers that `source` will replace, which take seconds."""
    shapes = {
        name: tensor.shape
        for name, tensor in source.tensors.items()
        if name.startswith("backbone.") and tensor.numel() >= _WORTH_SKIPPING
    }
    with _SkippedDraws(set(shapes.values())) as mode:
        model = build()
    replaced = {own.data_ptr() for n, own in model.named_parameters() if shapes.get(n) == own.shape}
    return model if mode.skipped.keys() <= replaced else build()


@torch.no_grad()
def load_weights(
    model: PreTrainedModel, source: PretrainedWeights, stays_frozen: Callable[[str], bool]
) -> LoadingReport:
    """Tensors that stay frozen are shared with `source`, and with other models made from it."""
    ours = model.state_dict()
    # The losses' heads have a row for each answer too, and are quickly learnt again.
    by_answer = (CLASSIFIER,) if model.config.answers == source.answers else (CLASSIFIER, "losses.")
    fitting = {
        name: tensor
        for name, tensor in source.tensors.items()
        if name in ours and tensor.shape == ours[name].shape and not name.startswith(by_answer)
    }
    if len(known := source.tensors[WORDS]) < len(ours[WORDS]):
        fitting[WORDS] = torch.cat([known, ours[WORDS][len(known) :]])
    rows = _answer_rows(model.config.answers, source)
    if rows and source.answer_count and (classifier := _carry_rows(ours, source.tensors, rows)):
        fitting |= classifier
    else:
        rows = {}
    if source.new_head is not None:
        fitting |= source.new_head(model.config.answers)
    shared = {n: t for n, t in fitting.items() if stays_frozen(n) and t.dtype == ours[n].dtype}
    model.load_state_dict(shared, strict=False, assign=True)
    model.load_state_dict({n: t for n, t in fitting.items() if n not in shared}, strict=False)

    report = LoadingReport(
        source=source.name,
        loaded=[name for name in ours if name in fitting],
        new=[name for name in ours if name not in fitting],
        unused=[name for name in source.tensors if name not in fitting] + source.ignored,
        carried_answers=len(rows),
        answer_count=len(model.config.answers),
    )
    logger.info("%s", report)
    return report


def _answer_rows(answers: list[str], source: PretrainedWeights) -> dict[int, int]:
    """For each of our answers that the source knows, its row there. Never by position."""
    old = source.answers or [f"LABEL_{row}" for row in range(source.answer_count)]
    if answers == old:
        return {row: row for row in range(len(old))}
    by_spelling = {answer: row for row, answer in reversed(list(enumerate(old)))}
    by_key = {_loose_key(answer): row for row, answer in reversed(list(enumerate(old)))}
    found = (by_spelling.get(answer, by_key.get(_loose_key(answer))) for answer in answers)
    return {row: old_row for row, old_row in enumerate(found) if old_row is not None}


def _loose_key(answer: str) -> str:
    key = answer_key(answer)
    return "gray" if key == "grey" else key  # Published answer lists spell it so.


def _carry_rows(
    ours: dict[str, Tensor], theirs: dict[str, Tensor], rows: dict[int, int]
) -> dict[str, Tensor]:
    carried = {}
    for name in (f"{CLASSIFIER}weight", f"{CLASSIFIER}bias"):
        if theirs[name].shape[1:] != ours[name].shape[1:]:
            return {}
        carried[name] = torch.zeros_like(ours[name])
        carried[name][list(rows)] = theirs[name][list(rows.values())]
    return carried
