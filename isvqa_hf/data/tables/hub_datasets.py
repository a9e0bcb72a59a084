"""Opening a `datasets` dataset by its folder or Hub name."""

from pathlib import Path
from typing import Any

from isvqa_hf.errors import IsvqaError, cause_of

# Through these, datasets would turn the answer "None" into nothing and "02" into 2.
_ALTERING_BUILDERS = ("csv", "json", "text")


def open_dataset(name: str, split: str | None, usual_split: str | None) -> Any:
    """`usual_split` is taken when the user named none and the dataset has several."""
    import datasets

    try:
        if any(Path(name, file).is_file() for file in ("state.json", "dataset_dict.json")):
            loaded = datasets.load_from_disk(name)
        else:
            builder = datasets.load_dataset_builder(name)
            if builder.name in _ALTERING_BUILDERS:
                raise IsvqaError(f"{name} holds {builder.name} files. Name the one file to read.")
            builder.download_and_prepare()
            loaded = builder.as_dataset()
    except IsvqaError:
        raise
    except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        cause = cause_of(error)
        raise IsvqaError(
            f"{name} is no data file, and cannot be loaded as a dataset ({cause}). "
            "Check the path, or the name and your connection."
        ) from error
    return choose_split(name, loaded, split, usual_split)


def choose_split(name: str, loaded: Any, split: str | None, usual_split: str | None) -> Any:
    splits = loaded if isinstance(loaded, dict) else {}
    if split is None and len(splits) <= 1:
        return next(iter(splits.values()), loaded)
    if (chosen := split or usual_split) in splits:
        return splits[chosen]
    if not splits:
        raise IsvqaError(f"{name} has no splits. Leave out :{split}")
    raise IsvqaError(
        f"{name} has the splits {', '.join(splits)}. Choose one, as in {name}:{next(iter(splits))}"
    )
