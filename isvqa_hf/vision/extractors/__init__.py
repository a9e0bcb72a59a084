"""Extractors by name. A new one is one file and one line here."""

from isvqa_hf.errors import IsvqaError
from isvqa_hf.vision.extractors.base import RegionExtractor
from isvqa_hf.vision.extractors.blobs import BlobExtractor
from isvqa_hf.vision.extractors.grid import GridExtractor

EXTRACTORS: dict[str, type[RegionExtractor]] = {
    GridExtractor.name: GridExtractor,
    BlobExtractor.name: BlobExtractor,
}


def extractor_class(name: str) -> type[RegionExtractor]:
    if name not in EXTRACTORS:
        raise IsvqaError(f"There is no extractor {name!r}. Choose from: {', '.join(EXTRACTORS)}.")
    return EXTRACTORS[name]
