"""transformers' ways to publish a model, led through ours."""

import shutil
import tempfile
from pathlib import Path
from typing import Any, Self

from safetensors.torch import load_file
from transformers import PreTrainedModel

from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import DataCredit, write_model_card
from isvqa_hf.hub.upload import check_repo_id, published_files, push_folder
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.checksums import add_checksums, require_intact
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.model_folder import HUB_OPTIONS, PROCESSOR_FILE, find_model_folder

_ABOUT_THE_WEIGHTS = (layout.CARD_FILE, layout.RESULTS_FILE, layout.CALIBRATION_FILE)


def complete_folder(stage: Path, source: Path | None, processor: Any, methods: list[str]) -> None:
    """Add to the model in `stage` its processor and card: from `source`, unless one is given."""
    if processor is not None:
        processor.save_pretrained(stage)
        add_checksums(layout.weight_files(stage))
    elif source is None:
        raise IsvqaError("A model cannot answer without its processor. Pass processor=.")
    if source is not None:
        is_unchanged = _same_weights(stage, source)
        # The private priors are never uploaded, and say which answers may be.
        for name in {*published_files(source), layout.PRIVATE_PRIORS_FILE} - {
            *layout.SHARDED_WEIGHTS
        }:
            fits = processor is None or name == layout.CHECKLIST_FILE
            fits = is_unchanged if name in _ABOUT_THE_WEIGHTS else fits
            if fits and (source / name).exists() and not (stage / name).exists():
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, stage / name)
    if not (stage / layout.CARD_FILE).exists():
        write_model_card(stage, methods, None, DataCredit())


def _same_weights(*folders: Path) -> bool:
    """Tensor by tensor, since a folder may have them in one file or in several."""
    new, old = (
        {
            name: tensor
            for path in layout.weight_files(folder)
            if path.parent == folder
            for name, tensor in load_file(path).items()
        }
        for folder in folders
    )
    return new.keys() == old.keys() and all(tensor.equal(old[name]) for name, tensor in new.items())


_PUSH_OPTIONS = ("private", "rare_answers", "token", "revision", "commit_message")


class PublishedModel(PreTrainedModel):
    """The stock methods make a public repository, and leave out the processor."""

    _hub_options: dict[str, Any] | None = None

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Self:
        kwargs.setdefault("use_kernels", False)  # They would be fetched from the Hub.
        loaded: Any = super().from_pretrained(*args, **kwargs)
        model = loaded[0] if kwargs.get("output_loading_info") else loaded
        model._hub_options = {key: kwargs[key] for key in HUB_OPTIONS if key in kwargs}
        return loaded

    @staticmethod
    def _load_pretrained_model(
        model: Any, state_dict: Any, checkpoint_files: list[str] | None, *args: Any
    ) -> Any:
        """Every way of loading comes here, with the files found and fetched."""
        require_intact(checkpoint_files or ())
        return PreTrainedModel._load_pretrained_model(model, state_dict, checkpoint_files, *args)

    def own_folder(self) -> Path | None:
        """The model folder that it was loaded from, at the same revision."""
        name = self.name_or_path
        if self._hub_options is None or not name:
            return None
        folder = Path(name, self._hub_options.get("subfolder") or "")
        if folder.is_dir() and not (folder / PROCESSOR_FILE).exists():
            return None
        return find_model_folder(name, **self._hub_options)

    def push_to_hub(self, repo_id: str, *, processor: Any = None, **options: Any) -> str:
        """Upload the model as it is now, with its processor and card.

        Args:
            processor: Needed unless the model was loaded from a folder or the Hub.
            **options: `private` (True unless False), `rare_answers`, `token`, `revision` and
                `commit_message`.
        """
        check_repo_id(repo_id)
        with tempfile.TemporaryDirectory() as stage:
            self.save_pretrained(stage)
            complete_folder(Path(stage), self.own_folder(), processor, self.config.methods)
            return push_folder(Path(stage), repo_id, retry="call push_to_hub again.", **options)

    def save_pretrained(
        self, save_directory: PathLike, *args: Any, push_to_hub: bool = False, **kwargs: Any
    ) -> None:
        options = {name: kwargs.pop(name) for name in _PUSH_OPTIONS if name in kwargs}
        repo_id = kwargs.pop("repo_id", Path(save_directory).name)
        super().save_pretrained(save_directory, *args, **kwargs)
        add_checksums(Path(save_directory).glob("model*.safetensors"))
        if push_to_hub:
            self.push_to_hub(repo_id, **options)
