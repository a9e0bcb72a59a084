"""Pretrained weights as `IsvqaConfig` settings and tensors under our names."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from transformers import PreTrainedConfig

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.pretrained import load_model

Renames = Sequence[tuple[str, str]]

_BERT_RENAMES = [
    (r"^(encoder|transformer)\.", ""),
    (r"^pooler\.dense\.", "pooler."),
    (r"\.word_embeddings\.", ".words."),
    (r"\.position_embeddings\.", ".positions."),
    (r"^layer\.", "layers."),
    # A BERT layer, with DistilBERT's spellings
    (r"attention\.self\.", "attention."),
    (r"attention\.q_lin\.", "attention.query."),
    (r"attention\.k_lin\.", "attention.key."),
    (r"attention\.v_lin\.", "attention.value."),
    (r"attention\.(output\.dense|out_lin)\.", "attention.output."),
    (r"attention\.output\.LayerNorm\.|sa_layer_norm\.", "attention.norm."),
    (r"\.(intermediate\.dense|ffn\.lin1)\.", ".feed_forward.expand."),
    (r"\.(output\.dense|ffn\.lin2)\.", ".feed_forward.output."),
    (r"\.(output\.LayerNorm|output_layer_norm)\.", ".feed_forward.norm."),
    (r"\.LayerNorm\.", ".norm."),
    (r"^(?!head\.)", "backbone."),
]


def our_name(name: str, family_renames: Renames = ()) -> str:
    """A family's own rules bring its names into BERT's form first."""
    return renamed(name, [*family_renames, *_BERT_RENAMES])


def renamed(name: str, rules: Renames) -> str:
    """Each pattern and replacement applies to the result of the one before."""
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


CLASSIFIER = "head.classifier."
WORDS = "backbone.embeddings.words.weight"
POSITIONS = "backbone.embeddings.positions.weight"
_SHAPE_SETTINGS = ("vocab_size", "hidden_size", "num_attention_heads", "intermediate_size")
BERT_SETTINGS = (
    *_SHAPE_SETTINGS,
    "hidden_act",
    "layer_norm_eps",
    "hidden_dropout_prob",
    "attention_probs_dropout_prob",
)


@dataclass
class PretrainedWeights:
    name: str
    settings: dict[str, Any]
    tensors: dict[str, Tensor]
    answers: list[str] | None = None  # None where the head does not say what its rows mean.
    ignored: list[str] = field(default_factory=list)  # Such as pre-training heads.
    fixed: Sequence[str] = _SHAPE_SETTINGS  # The settings that its tensors' shapes decide.
    is_published: bool = False  # By the backbone's own authors, and not trained here since.
    new_head: Callable[[list[str]], dict[str, Tensor]] | None = None
    """For weights without a classifier: the tensors that start one for the given answers."""

    @property
    def answer_count(self) -> int:
        return len(self.tensors.get(f"{CLASSIFIER}bias", ()))

    def fold(self, table: str, row: int, into: str) -> None:
        """An embedding of which only one row is ever looked up is a constant: add it in once."""
        if (embedding := self.tensors.pop(f"backbone.embeddings.{table}.weight", None)) is not None:
            self.tensors[into] = self.tensors[into] + embedding[row]


def held_tensors(model: Any, info: Mapping[str, Any]) -> dict[str, Tensor]:
    """Without those that transformers made up because the files lack them."""
    return {k: v for k, v in model.state_dict().items() if k not in info["missing_keys"]}


def read_bert_shaped(
    model_class: Any, name: str, config: PreTrainedConfig, renames: Renames = (), **settings: Any
) -> PretrainedWeights:
    """Any of transformers' models that is built from BERT's embeddings and layers."""
    model, info = load_model(model_class, name)
    tensors = {our_name(key, renames): value for key, value in held_tensors(model, info).items()}
    if POSITIONS not in tensors:
        raise IsvqaError(f"{name}: its weights do not fit its config.json. Fetch or save it again.")
    if config.model_type in ("roberta", "xlm-roberta"):  # These count positions from the pad id.
        tensors[POSITIONS] = tensors[POSITIONS][config.pad_token_id + 1 :]
    shared = {key: getattr(config, key) for key in BERT_SETTINGS if hasattr(config, key)}
    shared["max_position_embeddings"] = len(tensors[POSITIONS])
    ignored = sorted(info["unexpected_keys"])
    weights = PretrainedWeights(name, shared | settings, tensors, ignored=ignored)
    weights.fold("token_type_embeddings", row=0, into=POSITIONS)
    return weights
