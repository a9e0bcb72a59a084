"""What the rest of the package asks of an extractor."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from PIL import Image

from isvqa_hf.records import RegionSet


class RegionExtractor(ABC):
    """Turns one photo into regions, with features in float16 as the store keeps them."""

    name: ClassVar[str]
    network_flags: ClassVar[tuple[str, ...]] = ()  # Those that name the arguments of `create`.
    reads_photos: ClassVar[bool] = True
    has_boxes: bool = True
    best_first: ClassVar[bool] = True
    """Whether a photo's regions come in falling order of worth, such as confidence or size."""

    feature_size: int
    needed_side: int | None = None
    """The most pixels that it reads along a photo's shorter side; None for all of them."""

    @abstractmethod
    def __call__(self, photo: Image.Image) -> RegionSet: ...

    def extract_all(self, photos: Sequence[Image.Image]) -> list[RegionSet]:
        return [self(photo) for photo in photos]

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
    def create(cls) -> Self:
        """A new extractor with default settings. One with a pretrained network takes its name."""
        return cls()

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> Self:
        """The extractor that `save_weights` and `settings` describe."""
        return cls(**settings)

    def save_weights(self, folder: Path) -> None:  # noqa: B027 (not every extractor has any)
        pass

    def to(self, device: torch.device) -> Self:
        return self
