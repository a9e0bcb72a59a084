"""Publishing a model folder. Every kind of push ends here."""

import logging
import os
import shlex
import tempfile
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from isvqa_hf.errors import IsvqaError
from isvqa_hf.hub.card import OWN_NAME
from isvqa_hf.hub.privacy import Disclosure
from isvqa_hf.utils import model_folder as layout
from isvqa_hf.utils.files import read_json
from isvqa_hf.utils.hub_access import reason, with_retries

logger = logging.getLogger(__name__)

_WITHHELD_NOTE = """
## Withheld answers

{:,} of its answers are withheld, because only one or two training sets have them. It gives another
answer in their place. The scores above were measured with them.
"""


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


def disclosure_of(folder: Path, is_public: bool, rare_answers: bool) -> Disclosure:
    """What a push would show of the folder. It says what is withheld, or why nothing can go."""
    layout.find_trained_folder(folder)
    if (folder / layout.ADAPTER_CONFIG_FILE).is_file():
        require_public_base(
            read_json(folder / layout.ADAPTER_CONFIG_FILE)["base_model_name_or_path"]
        )
    shown = Disclosure(folder, hides_rare_answers=is_public and not rare_answers)
    remedy = "add --rare_answers to `isvqa push` (in Python, rare_answers=True)"
    if not shown.can_withhold:
        raise IsvqaError(
            "This model was taught answers that only one or two sets may have, and cannot be "
            f"published without them. Nothing was uploaded. Keep it private, or {remedy}."
        )
    if shown.withheld:
        logger.warning(
            "%s answers, such as %r, are withheld because only one or two sets may have them, so "
            "the published model cannot give them. To publish them too, %s.",
            f"{len(shown.withheld):,}",
            min(shown.withheld)[:60],
            remedy,
        )
    return shown


def push_folder(
    folder: Path,
    repo_id: str,
    *,
    private: bool | None = None,
    rare_answers: bool = False,
    token: str | bool | None = None,
    revision: str | None = None,
    commit_message: str | None = None,
    retry: str | None = None,
) -> str:
    """Upload the published files as one commit, and return the repository's address.

    Args:
        private: Only False makes a new repository public, or allows one that is public already.
        rare_answers: Whether a public push keeps the answers that only one or two sets have.
        retry: How to try again, for the message, if not with `isvqa push`.
    """
    check_repo_id(repo_id)
    is_public = private is False
    api, shown = HfApi(token=token), disclosure_of(folder, is_public, rare_answers)

    def upload(files: dict[str, Path | bytes]) -> str:
        repo = api.create_repo(repo_id, private=not is_public, exist_ok=True)
        is_private = api.repo_info(repo.repo_id).private
        if not (is_private or is_public):
            raise IsvqaError(
                f"{repo.repo_id} is a public repository, so nothing was uploaded. Choose another "
                "name, or to publish the model to everyone add --public to `isvqa push` (in "
                "Python, private=False)."
            )
        if revision:
            api.create_branch(repo.repo_id, branch=revision, exist_ok=True)
        if layout.CARD_FILE in files:
            files[layout.CARD_FILE] = _card(shown, repo.repo_id)
        # An earlier model's calibration or scores would be taken for this one's.
        stale = {*filter(layout.is_published, api.list_repo_files(repo.repo_id, revision=revision))}
        changes: list[CommitOperation] = [
            *(CommitOperationAdd(name, content) for name, content in files.items()),
            *(CommitOperationDelete(name) for name in sorted(stale - {*files})),
        ]
        api.create_commit(
            repo.repo_id, changes, commit_message=commit_message or "Add model", revision=revision
        )
        if is_private and is_public:
            logger.warning("%s stays private. Its settings on the Hub can open it.", repo.repo_id)
        return str(repo)

    with tempfile.TemporaryDirectory() as stage:
        files = {name: shown.file(name, Path(stage)) for name in published_files(folder)}
        try:
            return with_retries(lambda: upload({**files}))  # Doing a step twice does no harm.
        except IsvqaError:
            raise
        except Exception as error:  # The client raises many kinds, with no base in common.
            line = ["isvqa", "push", str(folder), repo_id]
            line += ["--public"] * is_public + ["--rare_answers"] * rare_answers
            line += ["--revision", revision] if revision else []
            cause = reason(error)
            raise IsvqaError(
                f"The upload to {repo_id} failed ({cause}). The model here is unharmed. Check your "
                f"connection and `hf auth login`, then {retry or f'run: {shlex.join(line)}'}"
            ) from error


def _card(shown: Disclosure, repo_id: str) -> bytes:
    card = (shown.folder / layout.CARD_FILE).read_bytes()
    note = _WITHHELD_NOTE.format(len(shown.withheld)) if shown.withheld else ""
    return card.replace(OWN_NAME.encode(), f'"{repo_id}"'.encode()) + note.encode()
