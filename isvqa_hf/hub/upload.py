"""Publishing a model folder. Every kind of push ends here."""

import json
import os
import shlex
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import OWN_NAME
from isvqa_hf.metrics.priors import publishable
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.checksums import WEIGHTS_SUFFIX
from isvqa_hf.utils.files import read_json
from isvqa_hf.utils.hub_access import reason, with_retries


def published_files(folder: Path) -> list[str]:
    found = (path for pattern in layout.PUBLISHED for path in folder.glob(pattern))
    return sorted(path.relative_to(folder).as_posix() for path in found if path.is_file())


def check_repo_id(repo_id: str) -> None:
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise IsvqaError(
            f"{repo_id!r} is no name on the Hub. Give OWNER/NAME, in letters, digits and - _ ."
        ) from error


def require_public_base(base: str) -> None:
    if os.path.isabs(base):
        raise IsvqaError(
            f"The adapters are for the model in {base}, which nobody else could open. To publish "
            f"them, train on a model from the Hub, or name one in {layout.ADAPTER_CONFIG_FILE}."
        )


def push_folder(
    folder: Path,
    repo_id: str,
    *,
    private: bool | None = None,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    retry: str | None = None,
) -> str:
    """Upload the published files as one commit, and return the repository's address.

    Args:
        private: For a new repository. Only False makes it public.
        retry: How to try again, for the message, if not with `isvqa push`.
    """
    check_repo_id(repo_id)
    api, names = HfApi(token=token), published_files(layout.find_trained_folder(folder))
    if layout.ADAPTER_CONFIG_FILE in names:
        require_public_base(
            read_json(folder / layout.ADAPTER_CONFIG_FILE)["base_model_name_or_path"]
        )

    def upload() -> str:
        repo = api.create_repo(repo_id, private=private is not False, exist_ok=True)
        if revision:
            api.create_branch(repo.repo_id, branch=revision, exist_ok=True)
        # An earlier model's calibration or scores would be taken for this one's.
        stale = {*filter(layout.is_published, api.list_repo_files(repo.repo_id, revision=revision))}
        changes: list[CommitOperation] = [
            *(CommitOperationAdd(name, _content(folder, name, repo.repo_id)) for name in names),
            *(CommitOperationDelete(name) for name in sorted(stale - {*names})),
        ]
        api.create_commit(
            repo.repo_id, changes, commit_message=commit_message or "Add model", revision=revision
        )
        return str(repo)

    try:
        return with_retries(upload)  # Doing any of its steps twice does no harm.
    except Exception as error:  # The client raises many kinds, with no base in common.
        line = ["isvqa", "push", str(folder), repo_id, *(["--public"] if private is False else [])]
        line += ["--revision", revision] if revision else []
        cause = reason(error)
        raise IsvqaError(
            f"The upload to {repo_id} failed ({cause}). The model here is unharmed. Check your "
            f"connection and `hf auth login`, then {retry or f'run: {shlex.join(line)}'}"
        ) from error


def _content(folder: Path, name: str, repo_id: str) -> Path | bytes:
    """A file as it is uploaded: without wording that only a few training rows have."""
    if (path := folder / name).suffix == WEIGHTS_SUFFIX:
        return path
    if name == layout.CARD_FILE:
        return path.read_bytes().replace(OWN_NAME.encode(), f'"{repo_id}"'.encode())
    processor = read_json(folder / layout.PROCESSOR_FILE)
    if name == layout.TOKENIZER_FILE and (rare := set(processor.get("rare_token_ids", ()))):
        tokenizer = read_json(path)
        words = tokenizer["model"]["vocab"].items()
        tokenizer["model"]["vocab"] = {f"[unused{n}]" if n in rare else w: n for w, n in words}
        return json.dumps(tokenizer).encode()
    return publishable(name, path.read_bytes(), processor.get("answers"))
