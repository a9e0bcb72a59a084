"""What the rest of the package asks of an extractor."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from PIL import Image

from isvqa_hf.data.photos import Photo, keys_by_content, open_in_batches, open_photo, photo_set
from isvqa_hf.data.reading import Problems
from isvqa_hf.records import RegionSet


class RegionExtractor(ABC):
    """Turns one photo into regions, with features in float16 as the store keeps them.

    A subclass needs `name`, `feature_size`, `settings` and `__call__`. The rest has defaults.
    """

    name: ClassVar[str]
    flags: ClassVar[tuple[str, ...]] = ()
    """The flags that `create` takes as keywords: any of `image_encoder`, `detector`, `grid_cells`
    and `image_size`. It is handed only those that have a value."""
    takes_detector_beside: ClassVar[bool] = False
    """Whether `--detector` adds a second extractor, whose objects label its regions."""
    reads_photos: ClassVar[bool] = True
    has_boxes: bool = True
    best_first: ClassVar[bool] = True
    """Whether a photo's regions come in falling order of worth, such as confidence or size."""

    feature_size: int
    needed_side: int | None = None
    """The most pixels that it reads along a photo's shorter side; None for all of them."""
    base_model: str | None = None
    """The Hub name of its pretrained weights, for the model's card."""
    precision = "fp32"

    @abstractmethod
    def __call__(self, photo: Image.Image) -> RegionSet: ...

    def extract_all(self, photos: Sequence[Image.Image]) -> list[RegionSet]:
        return [self(photo) for photo in photos]

    def regions_of(self, photos: Photo | Sequence[Photo | None]) -> RegionSet:
        """The stitched regions of one image set, in camera order. None is a missing camera."""
        cameras = photo_set(photos)
        opened = [open_photo(p, needed_side=self.needed_side) for p in cameras if p is not None]
        found = iter(self.extract_all(opened))
        return RegionSet.stitch([None if photo is None else next(found) for photo in cameras])

    def extract_files(self, photos: Sequence[tuple[str, str]]) -> Iterator[list[RegionSet]]:
        """Batches of regions, for paths that each come with the row that names them."""
        return map(self.extract_all, open_in_batches(photos, self.needed_side))

    def store_keys(
        self, places: Mapping[str, str], stored: Container[str], problems: Problems
    ) -> dict[str, str]:
        """The key of each path's regions in a store that already holds the keys `stored`."""
        return keys_by_content(places, problems)

    def store_folder(self, named: Path | None) -> Path | None:
        """Where its regions are kept, given the user's choice. None is the Hugging Face cache."""
        return named

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The arguments that `load` needs, as JSON."""

    @property
    def object_names(self) -> list[str]:
        """The labels that its `Detection`s can have; none if it makes none."""
        return []

    @property
    def identity(self) -> dict[str, Any]:
        """Everything that decides the features. A store holds those of one identity."""
        return {"name": self.name, **self.settings}

    @classmethod
    def flags_of(cls, identity: Mapping[str, Any]) -> dict[str, Any]:
        """The values of `flags` that a store's identity records, so that they need no repeating."""
        return {flag: identity[flag] for flag in cls.flags if flag in identity}

    @classmethod
    def create(cls) -> Self:
        """A new extractor. A subclass that declares `flags` takes them here, with defaults."""
        return cls()

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        """The extractor that `save_weights` and `settings` describe."""
        return cls(**settings)

    def save_weights(self, folder: Path) -> None:  # noqa: B027 (not every extractor has any)
        pass

    def to(self, device: torch.device) -> Self:
        return self

    def set_precision(self, precision: str) -> None:
        self.precision = precision


def largest_side(extractors: Iterable[RegionExtractor]) -> int | None:
    """The `needed_side` of a photo that is decoded once for all of them."""
    sides = [extractor.needed_side for extractor in extractors if extractor.reads_photos]
    return None if None in sides else max(filter(None, sides), default=1)


class BlankExtractor(RegionExtractor):
    """One empty region for any photo, which is therefore never opened and need not exist."""

    name = "none"
    reads_photos = False
    feature_size = 1

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def __call__(self, photo: Image.Image | None = None) -> RegionSet:
        return RegionSet.of_photo(np.zeros((1, 1), dtype=np.float16), np.array([[0, 0, 1, 1]]))

    def regions_of(self, photos: object) -> RegionSet:
        return self()

    def extract_files(self, photos: Sequence[tuple[str, str]]) -> Iterator[list[RegionSet]]:
        yield [self() for _ in photos]

    def store_keys(
        self, places: Mapping[str, str], stored: Container[str], problems: Problems
    ) -> dict[str, str]:
        return dict.fromkeys(places, "blank")

    def store_folder(self, named: Path | None) -> None:
        """Always the cache, so that a baseline can be given the --region_store of other runs."""
