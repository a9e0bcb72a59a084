"""The layout of a model folder."""

from pathlib import Path
from typing import Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.files import PathLike, read_json

MODEL_TYPE = "isvqa"
FORMAT_VERSION = 2

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
PROCESSOR_FILE = "processor_config.json"
EXTRACTOR_FOLDER = "extractor"
PRIORS_FILE = "priors.json"
RESULTS_FILE = "results.json"
CALIBRATION_FILE = "calibration.json"
SEEN_FILE = "seen_photos.json"
CARD_FILE = "README.md"

NEEDED_TO_ANSWER = (
    CONFIG_FILE,
    WEIGHTS_FILE,
    PROCESSOR_FILE,
    "tokenizer.json",
    "tokenizer_config.json",
)
WRITTEN_BY_TRAINING = (
    *NEEDED_TO_ANSWER,
    EXTRACTOR_FOLDER,
    PRIORS_FILE,
    RESULTS_FILE,
    CALIBRATION_FILE,
    SEEN_FILE,
    CARD_FILE,
    "checkpoint-*",
)


def require_known_version(version: object, newest: int, what: str) -> None:
    if version not in range(1, newest + 1):
        raise IsvqaError(
            f"{what} has format version {version}, and this release of isvqa_hf reads up to "
            f"version {newest}. Upgrade isvqa_hf."
        )


def find_model_folder(name: PathLike, **hub_options: Any) -> Path:
    """The local folder of one of our models, fetched first if `name` is a Hub repository."""
    folder = Path(name).expanduser()
    if not folder.exists():
        folder = _download(str(name), hub_options)
    remedy = "Give the --output_dir of a finished training run."
    config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else None
    if not isinstance(config, dict) or config.get("model_type") != MODEL_TYPE:
        raise IsvqaError(f"{name} is not an isvqa_hf model folder. {remedy}")
    require_known_version(config.get("format_version"), FORMAT_VERSION, str(name))
    if missing := [file for file in NEEDED_TO_ANSWER if not (folder / file).is_file()]:
        raise IsvqaError(f"{name} is not a whole model: it lacks {', '.join(missing)}. {remedy}")
    return folder


def _download(name: str, hub_options: dict[str, Any]) -> Path:
    from huggingface_hub import snapshot_download

    # "runs/typo" is a mistyped path, not a repository, when "runs" is a folder here.
    if name.count("/") != 1 or Path(name).parent.is_dir():
        raise IsvqaError(f"{name}: there is no such model folder. Check the path.")
    try:
        return Path(snapshot_download(name, ignore_patterns="checkpoint-*", **hub_options))
    except (OSError, ValueError) as error:
        raise IsvqaError(
            f"{name} is no folder here, and no model of that name could be fetched from the Hub. "
            "Check the path, or the name and your connection."
        ) from error
