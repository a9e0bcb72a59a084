"""The part of the model that keeps track of frozen layers, LoRA adapters and renamed tensors."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from safetensors.torch import load_file
from torch import Tensor, nn

from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.published_model import PublishedModel
from isvqa_hf.modeling.config import IsvqaConfig
from isvqa_hf.modeling.loading.weights import renamed
from isvqa_hf.utils.checksums import require_intact
from isvqa_hf.utils.files import PathLike

Value = TypeVar("Value")


def under_current_names(model: Any, tensors: Mapping[str, Value]) -> dict[str, Value]:
    return {renamed(name, model.backbone.former_names): value for name, value in tensors.items()}


def read_tensors(model: Any, files: Iterable[PathLike]) -> dict[str, Tensor]:
    tensors = {name: tensor for file in files for name, tensor in load_file(file).items()}
    return under_current_names(model, tensors)


def frozen_modules(module: nn.Module, prefix: str = "") -> list[str]:
    """The largest submodules in which nothing is trained, apart from adapters."""
    found = []
    for name, child in module.named_children():
        trained = [parameter.requires_grad for parameter in _own_parameters(child, name)]
        if any(trained):
            found += frozen_modules(child, f"{prefix}{name}.")
        elif trained:
            found.append(prefix + name)
    return found


def freeze(model: nn.Module, names: Iterable[str]) -> None:
    modules = dict(model.named_modules())
    for name in filter(modules.__contains__, names):
        for parameter in _own_parameters(modules[name], name):
            parameter.requires_grad_(False)


def _own_parameters(module: nn.Module, prefix: str) -> Iterator[nn.Parameter]:
    return (p for name, p in module.named_parameters(prefix) if "lora_" not in name)


def adaptable(model: nn.Module, targets: tuple[str, ...], pretrained: Collection[str]) -> list[str]:
    """The linear layers whose names end in a target and whose weights are in `pretrained`."""
    return [
        name
        for name, module in model.named_modules()
        if name.endswith(targets)
        and isinstance(module, nn.Linear)
        and f"{name}.weight" in pretrained
    ]


def add_adapters(model: nn.Module, rank: int, layers: list[str]) -> None:
    from peft import LoraConfig, inject_adapter_in_model

    # peft would freeze everything but the adapters, and so the new layers too.
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=layers), model)
    del model.peft_config  # With it, transformers would take this for an adapter without a model.
    for parameter in trained:
        parameter.requires_grad_()


def merge_adapters(model: nn.Module, layers: list[str]) -> None:
    for name in layers:
        adapted = model.get_submodule(name)
        adapted.merge()  # type: ignore[operator]
        model.set_submodule(name, adapted.get_submodule("base_layer"))


class AdaptedModel(PublishedModel):
    config: IsvqaConfig
    backbone: Any

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Self:
        """Open a model folder. What its training kept frozen is frozen again."""
        loaded: Any = super().from_pretrained(*args, **kwargs)
        model = loaded[0] if kwargs.get("output_loading_info") else loaded
        if not model._has_merged_adapters:
            model._freeze_as_trained()
        return loaded

    @staticmethod
    def _load_pretrained_model(
        model: Any, state_dict: Any, checkpoint_files: list[str] | None, *args: Any
    ) -> Any:
        if model.backbone.former_names and checkpoint_files:
            require_intact(checkpoint_files)
            state_dict = read_tensors(model, checkpoint_files)
        return PublishedModel._load_pretrained_model(model, state_dict, checkpoint_files, *args)

    def save_pretrained(self, *args: Any, **kwargs: Any) -> None:
        self.note_frozen_modules()
        super().save_pretrained(*args, **kwargs)

    def note_frozen_modules(self) -> None:
        """Record in the config what is frozen now, for a copy that is loaded later."""
        if not self._has_merged_adapters:  # Then what was frozen beside them still holds.
            self.config.frozen_modules = frozen_modules(self)

    def restore_lora(self) -> None:
        """Give a finished LoRA model new adapters, as `IsvqaTrainer` does to train it further."""
        if self._has_merged_adapters:
            self._freeze_as_trained()
            self._add_adapters()

    @property
    def _has_merged_adapters(self) -> bool:
        return bool(self.config.lora_rank) and not self.config.lora_layers

    def _freeze_as_trained(self) -> None:
        # Format versions 1 and 2 have no such list.
        unlisted = ["backbone"] if self.config.lora_rank else []
        freeze(self, unlisted if self.config.frozen_modules is None else self.config.frozen_modules)

    def _add_adapters(self) -> None:
        frozen = {name for name, tensor in self.named_parameters() if not tensor.requires_grad}
        self.config.lora_layers = adaptable(self, self.backbone.lora_targets, frozen)
        if not self.config.lora_layers:
            raise IsvqaError(
                f"--lora_rank adapts pretrained transformer layers, and this {self.config.backbone}"
                " has none. Leave it out."
            )
        add_adapters(self, self.config.lora_rank, self.config.lora_layers)

    def merge_lora(self) -> None:
        """Add the adapters into their layers: the same logits, at the plain model's speed."""
        merge_adapters(self, self.config.lora_layers)
        if self.config.lora_layers:
            self.config.frozen_modules = frozen_modules(self)
        self.config.lora_layers = []
