"""The layout of a model folder."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.checksums import WEIGHTS_SUFFIX, require_intact
from isvqa_hf.utils.files import PathLike, read_json

MODEL_TYPE = "isvqa"
ADAPTERS = "peft adapters"  # In place of a model type, for a folder that has no model of its own.
FORMAT_VERSION = 4
HUB_OPTIONS = ("revision", "subfolder", "token", "cache_dir", "local_files_only", "force_download")

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
# A checkpoint with frozen weights has these three in its place.
INDEX_FILE = "model.safetensors.index.json"
TRAINED_FILE = "trained.safetensors"
FROZEN_FILE = "frozen.safetensors"
# A --free_text model has these three in place of the config and the weights.
ADAPTER_CONFIG_FILE = "adapter_config.json"
ADAPTER_FILE = "adapter_model.safetensors"
CHAT_FILE = "isvqa_config.json"
PROCESSOR_FILE = "processor_config.json"
TOKENIZER_FILE = "tokenizer.json"
EXTRACTOR_FOLDER = "extractor"
PRIORS_FILE = "priors.json"
GUESSER_FILE = "guesser.json"
PRIVATE_PRIORS_FILE = "private_priors.json"  # Never published: it holds rare wording.
RESULTS_FILE = "results.json"
CALIBRATION_FILE = "calibration.json"
SEEN_FILE = "seen_photos.json"
CHECKLIST_FILE = "checklist.json"
QUESTIONS_FILE = "known_questions.json"  # In its place up to version 3, and never published.
CARD_FILE = "README.md"
TEMPLATE_FILE = "chat_template.jinja"
UNFINISHED_FILE = ".unfinished"  # There from a run's first step until its model is whole.

SHARDED_WEIGHTS = (INDEX_FILE, TRAINED_FILE, FROZEN_FILE)
_ADAPTER_FILES = (ADAPTER_CONFIG_FILE, ADAPTER_FILE, CHAT_FILE)
NEEDED_TO_ANSWER = (
    CONFIG_FILE,
    WEIGHTS_FILE,
    PROCESSOR_FILE,
    TOKENIZER_FILE,
    "tokenizer_config.json",
)
WRITTEN_BY_TRAINING = (
    *NEEDED_TO_ANSWER,
    *_ADAPTER_FILES,
    EXTRACTOR_FOLDER,
    PRIORS_FILE,
    GUESSER_FILE,
    PRIVATE_PRIORS_FILE,
    RESULTS_FILE,
    CALIBRATION_FILE,
    SEEN_FILE,
    CHECKLIST_FILE,
    QUESTIONS_FILE,
    CARD_FILE,
    TEMPLATE_FILE,
    "checkpoint-*",
)
# Patterns for all that is ever uploaded or downloaded.
# The photos' hashes stay out: they would show who was trained on.
PUBLISHED = (
    CHECKLIST_FILE,
    *NEEDED_TO_ANSWER,
    *_ADAPTER_FILES,
    *SHARDED_WEIGHTS,
    TEMPLATE_FILE,
    PRIORS_FILE,
    GUESSER_FILE,
    RESULTS_FILE,
    CALIBRATION_FILE,
    CARD_FILE,
    *(
        f"{EXTRACTOR_FOLDER}/{part}{file}"
        for part in ("", "*/", "*/*/")
        for file in (CONFIG_FILE, "preprocessor_config.json", WEIGHTS_FILE)
    ),
)

# What other tools keep of a processor beside their adapters.
_OTHER_TOOLS_FILES = (
    *("preprocessor_config.json", "video_preprocessor_config.json", "chat_template.json"),
    *("special_tokens_map.json", "added_tokens.json", "vocab.json", "merges.txt"),
    "tokenizer.model",
)


def require_known_version(version: object, newest: int, what: str) -> None:
    if version not in range(1, newest + 1):
        raise IsvqaError(
            f"{what} has format version {version}, and this release of isvqa_hf reads up to "
            f"version {newest}. Upgrade isvqa_hf."
        )


def is_published(name: str) -> bool:
    """Whether a file of that name, relative to a model folder, is one of `PUBLISHED`."""
    return any(PurePosixPath("/", name).match(f"/{pattern}") for pattern in PUBLISHED)


def weight_files(folder: Path) -> list[Path]:
    """Those of the model and of its extractor."""
    own = [folder / name for name in (WEIGHTS_FILE, TRAINED_FILE, FROZEN_FILE, ADAPTER_FILE)]
    extractor = sorted((folder / EXTRACTOR_FOLDER).rglob(f"*{WEIGHTS_SUFFIX}"))
    return [path for path in (*own, *extractor) if path.is_file()]


def find_model_folder(name: PathLike, **hub_options: Any) -> Path:
    """The local folder of one of our models, fetched first if `name` is a Hub repository."""
    folder = _finished(name, hub_options)
    remedy = "Give the --output_dir of a finished training run."
    if (folder / ADAPTER_CONFIG_FILE).exists():
        raise IsvqaError(
            f"{name} holds adapters for a chat model, which cannot be used here. In Python, "
            "open it with ChatPredictor."
        )
    if (config := _config(folder)).get("model_type") != MODEL_TYPE:
        raise IsvqaError(f"{name} is not an isvqa_hf model folder. {remedy}")
    require_known_version(config.get("format_version"), FORMAT_VERSION, str(name))
    needed = list(NEEDED_TO_ANSWER)
    if (folder / TRAINED_FILE).exists():
        needed = [*(file for file in needed if file != WEIGHTS_FILE), *SHARDED_WEIGHTS]
    if missing := [file for file in needed if not (folder / file).is_file()]:
        raise IsvqaError(f"{name} is not a whole model: it lacks {', '.join(missing)}. {remedy}")
    require_intact(weight_files(folder))
    return folder


def find_adapter_folder(name: PathLike, **hub_options: Any) -> Path:
    """The same for a --free_text model, or for adapters that another tool trained."""
    folder = _finished(name, hub_options, (*PUBLISHED, *_OTHER_TOOLS_FILES))
    needed = [ADAPTER_CONFIG_FILE, ADAPTER_FILE]
    if (folder / CHAT_FILE).exists():
        version = read_json(folder / CHAT_FILE).get("format_version")
        require_known_version(version, FORMAT_VERSION, str(name))
        needed += [PROCESSOR_FILE, TOKENIZER_FILE]
    if missing := [file for file in needed if not (folder / file).is_file()]:
        raise IsvqaError(f"{name} is not a whole model: it lacks {missing[0]}. Copy it again.")
    require_intact([folder / ADAPTER_FILE])
    return folder


def find_trained_folder(name: PathLike) -> Path:
    """Of either kind."""
    is_adapters = published_model_type(name) == ADAPTERS
    return find_adapter_folder(name) if is_adapters else find_model_folder(name)


def _finished(
    name: PathLike, hub_options: dict[str, Any], files: Sequence[str] = PUBLISHED
) -> Path:
    folder = _local(name, files, hub_options)
    if (folder / UNFINISHED_FILE).exists():
        raise IsvqaError(f"The training in {name} has not ended. Repeat its command to go on.")
    return folder


def published_model_type(name: PathLike, **hub_options: Any) -> str | None:
    """The `model_type` of a folder or a Hub repository, of which only the config is fetched."""
    folder = _local(name, [CONFIG_FILE, ADAPTER_CONFIG_FILE], hub_options)
    has_adapters = (folder / ADAPTER_CONFIG_FILE).is_file()
    return ADAPTERS if has_adapters else _config(folder).get("model_type")


def commit_of(name: str) -> str | None:
    """The commit at which a Hub repository is opened now. A local folder has none."""
    return None if Path(name).expanduser().exists() else _local(name, [CONFIG_FILE], {}).name


def find_published_model(name: PathLike, **hub_options: Any) -> str:
    """What transformers needs to open another library's model at the revision that was asked."""
    files = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
    return str(_local(name, files, hub_options) if hub_options else name)


def _config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / CONFIG_FILE) if (folder / CONFIG_FILE).is_file() else None
    return config if isinstance(config, dict) else {}


def _local(name: PathLike, files: Sequence[str], hub_options: dict[str, Any]) -> Path:
    options = dict(hub_options)
    subfolder = PurePosixPath(options.pop("subfolder", None) or "")
    if (folder := Path(name).expanduser()).exists():
        return folder / subfolder
    # "runs/typo" is a mistyped path, not a repository, when "runs" is a folder here.
    if str(name).count("/") != 1 or folder.parent.is_dir():
        raise IsvqaError(f"{name}: there is no such model folder. Check the path.")

    from huggingface_hub import snapshot_download

    from isvqa_hf.utils.hub_access import FETCH_ERRORS, reason, remedy, with_retries

    options["allow_patterns"] = [str(subfolder / file) for file in files]
    try:
        return Path(with_retries(lambda: snapshot_download(str(name), **options)), subfolder)
    except FETCH_ERRORS as error:
        if advice := remedy(error):
            raise IsvqaError(f"{name} cannot be fetched ({reason(error)}). {advice}") from error
        raise IsvqaError(
            f"{name} is no folder here, and no model of that name could be fetched from the Hub "
            f"({reason(error)}). Check the path, or the name, your connection and for a private "
            "one `hf auth login`."
        ) from error
