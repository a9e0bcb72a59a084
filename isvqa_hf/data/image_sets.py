"""Telling photos and image sets apart by what they hold, and which of them a model has seen."""

import hashlib
from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tqdm.auto import tqdm

from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.photo_paths import coco_name, without_suffix
from isvqa_hf.data.photos import is_blank, keys_by_content
from isvqa_hf.data.reading import Problems
from isvqa_hf.records import Example
from isvqa_hf.text import plain_text
from isvqa_hf.utils.files import read_json, write_json
from isvqa_hf.utils.model_folder import SEEN_FILE


def name_key(name: str) -> str:
    """One spelling for a photo's name in a data file and in a file of features.

    COCO's ids are unique, and some files have the id where others have the whole name.
    """
    stem = without_suffix(name.strip().replace("\\", "/"))
    if (coco := coco_name(stem)) is None:
        return stem
    return str(coco.id) if coco.split else f"{stem[: stem.rfind('/') + 1]}{coco.id}"


def keys_by_name(
    places: Mapping[str, str], store: Container[str], problems: Problems
) -> dict[str, str]:
    """For each path, the longest ending of it that names a photo in `store`."""
    keys: dict[str, str] = {}
    owners: dict[str, str] = {}
    for path, place in places.items():
        parts = name_key(path).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        key = next(filter(store.__contains__, endings), None)
        if key is None:
            problems.error(
                "missing features",
                place,
                f"the region store has no features for {path}. Import them with `isvqa extract`.",
            )
        elif name_key(owner := owners.setdefault(key, path)) != name_key(path):
            problems.error(
                "missing features",
                place,
                f"{path} and {owner} would both get the features named {key!r}. Import them "
                "from a folder whose subfolders tell them apart.",
            )
        else:
            keys[path] = key
    return keys


def keys_at_hand(examples: Sequence[Example]) -> dict[str, str]:
    """Each path's key: by content where the photo is there, and by path where it is not."""
    places = photo_places(examples)
    return {path: path for path in places} | keys_by_content(places, Problems())


def sets_by_content(
    examples: Sequence[Example], keys: Mapping[str, str] | None = None
) -> list[Hashable]:
    """For each question, a name that is equal for copies and reorderings of its image set."""
    found = keys_at_hand(examples) if keys is None else keys
    return [
        frozenset(found.get(path, path) for path in example.images if path) or position
        for position, example in enumerate(examples)
    ]


def without_blanks(examples: Sequence[Example], keys: Mapping[str, str]) -> dict[str, str]:
    """`keys` less the pictures of one colour that recur in several sets.

    An empty view or a dead camera gives such a picture, which links no sets and leaks nothing.
    """
    sets = {example.images for example in examples}
    uses = Counter(key for images in sets for key in {keys.get(path or "") for path in images})
    recurring = {key: path for path, key in keys.items() if uses[key] > 1 and key != path}
    progress = tqdm(recurring.items(), desc="Looking for blank views", unit="photo", delay=1)
    blank = {key for key, path in progress if is_blank(path)}
    return {path: key for path, key in keys.items() if key not in blank}


@dataclass(frozen=True)
class SeenPhotos:
    training: frozenset[str]
    validation: frozenset[str] = frozenset()

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / SEEN_FILE).is_file():
            return None
        content = read_json(folder / SEEN_FILE)
        return cls(frozenset(content["training"]), frozenset(content["validation"]))

    def write(self, folder: Path) -> None:
        write_json(folder / SEEN_FILE, {name: sorted(marks) for name, marks in vars(self).items()})

    def after(self, earlier: "SeenPhotos | None") -> "SeenPhotos":
        """A model that was trained on has also seen what the model before it saw."""
        if earlier is None:
            return self
        return SeenPhotos(self.training | earlier.training, self.validation | earlier.validation)


def group_key(example: Example) -> str | None:
    """Equal for a group's name in any letter case, and unlike any photo's key."""
    return f"group:{plain_text(example.group).casefold()}" if example.group else None


def photo_marks(examples: Iterable[Example], keys: Mapping[str, str]) -> frozenset[str]:
    """Of their photos and groups. `keys` goes by path. A key may be a name, so it is hashed."""
    owns = ((group_key(e), *(keys.get(path) for path in e.images if path)) for e in examples)
    found = {key for own in owns for key in own if key}
    return frozenset(hashlib.sha256(key.encode(errors="replace")).hexdigest()[:14] for key in found)


def is_coco(path: str) -> bool:
    """By its name. Twelve digits may also be a time, but COCO's ids are below a million."""
    coco = coco_name(path)
    is_jpeg = path.lower().endswith((".jpg", ".jpeg"))
    return coco is not None and bool(coco.split or (coco.id < 10**6 and is_jpeg))
