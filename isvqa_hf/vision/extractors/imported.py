"""Stands for the network behind imported features, which cannot be run here."""

import shlex
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL import Image

from isvqa_hf.data.image_sets import keys_by_name
from isvqa_hf.data.reading import Problems
from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import RegionSet
from isvqa_hf.vision.extractors.base import RegionExtractor
from isvqa_hf.vision.manifest import stored_identity

NEEDS_ITS_STORE = (
    "This model reads imported features, and cannot make them from a photo. Use "
    "`isvqa predict --region_store FOLDER`, with a store filled by `isvqa extract --features`."
)


class ImportedFeatures(RegionExtractor):
    """Its photos are found in the store by name, and need not exist.

    Args:
        source: The user's name for the network, or one made from the features.
            Features of two names never mix.
    """

    name = "imported"
    reads_photos = False

    def __init__(
        self, source: str, feature_size: int, has_boxes: bool = True, labels: Sequence[str] = ()
    ) -> None:
        self.source = source
        self.feature_size = feature_size
        self.has_boxes = has_boxes
        self.labels = list(labels)

    def __call__(self, photo: Image.Image) -> RegionSet:
        raise IsvqaError(NEEDS_ITS_STORE)

    def regions_of(self, photos: object) -> RegionSet:
        raise IsvqaError(NEEDS_ITS_STORE)

    def store_keys(
        self, places: Mapping[str, str], stored: Container[str], problems: Problems
    ) -> dict[str, str]:
        return keys_by_name(places, stored, problems)

    def store_folder(self, named: Path | None) -> Path:
        if named is None or (stored := stored_identity(named)) is None:
            raise IsvqaError(NEEDS_ITS_STORE)
        if stored != self.identity and stored | {"source": self.source} == self.identity:
            raise IsvqaError(
                f"{named} holds the features named {stored['source']!r}, and the model was trained "
                f"on {self.source!r}. If one extractor made both, import these into a new store "
                f"with --features_name {shlex.quote(self.source)}."
            )
        return named

    @property
    def object_names(self) -> list[str]:
        return self.labels

    @property
    def settings(self) -> dict[str, Any]:
        names = ("source", "feature_size", "has_boxes", "labels")
        return {name: getattr(self, name) for name in names}

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name} | {k: v for k, v in self.settings.items() if k != "labels"}
