"""Extractors by name."""

from typing import TypeVar

from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.plugins import Registry
from isvqa_hf.vision.extractors.base import BlankExtractor, RegionExtractor
from isvqa_hf.vision.extractors.detector import (
    CombinedExtractor,
    DetectorExtractor,
    ObjectExtractor,
)
from isvqa_hf.vision.extractors.drawings import BlobExtractor, ProposalExtractor
from isvqa_hf.vision.extractors.grid import GridExtractor
from isvqa_hf.vision.extractors.imported import ImportedFeatures
from isvqa_hf.vision.extractors.patches import PatchExtractor, SummaryExtractor

ExtractorClass = TypeVar("ExtractorClass", bound=type[RegionExtractor])

EXTRACTORS: Registry[type[RegionExtractor]] = Registry("extractor")


def register_extractor(extractor: ExtractorClass) -> ExtractorClass:
    """A class decorator that offers a `RegionExtractor` as `--extractor NAME`."""
    EXTRACTORS.register(extractor)
    return extractor


for built_in in (
    GridExtractor,
    PatchExtractor,
    DetectorExtractor,
    CombinedExtractor,
    BlobExtractor,
    ProposalExtractor,
    BlankExtractor,
):
    register_extractor(built_in)


def extractor_class(name: str, plugin: str | None = None) -> type[RegionExtractor]:
    """That of a model folder, which may be one that no flag offers."""
    unlisted = {kind.name: kind for kind in (ImportedFeatures, ObjectExtractor, SummaryExtractor)}
    return unlisted.get(name) or EXTRACTORS.require(name, plugin)


def create_extractor(
    name: str, image_encoder: str | None = None, detector: str | None = None, **sizes: int | None
) -> RegionExtractor:
    """A new extractor. A flag that it does not declare is an error, rather than ignored."""
    kind = EXTRACTORS[name]
    flags = {"image_encoder": image_encoder, "detector": detector, **sizes}
    given = {flag: value for flag, value in flags.items() if value}
    for flag in given:
        if flag not in kind.flags:
            takers = " or ".join(n for n, other in EXTRACTORS.items() if flag in other.flags)
            raise IsvqaError(
                f"--{flag} is only for --extractor {takers}, and this run's is {name}. "
                "Change one of them."
            )
    return kind.create(**given)
