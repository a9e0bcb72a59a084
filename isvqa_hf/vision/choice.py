"""Which extractor a command uses when the user names some of it, or only a store."""

from pathlib import Path
from typing import Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.vision.extractors import (
    EXTRACTORS,
    CombinedExtractor,
    DetectorExtractor,
    ObjectExtractor,
    RegionExtractor,
    create_extractor,
)
from isvqa_hf.vision.extractors.named import DETECTOR, MAIN, Extractors
from isvqa_hf.vision.imports import imported_features
from isvqa_hf.vision.manifest import stored_identity


def with_detector(image_encoder: str | None) -> str:
    """The extractor that finds objects, and keeps the grid if the user named its encoder."""
    return CombinedExtractor.name if image_encoder else DetectorExtractor.name


def choose_extractor(
    name: str | None,
    default: str,
    region_store: str | None,
    image_encoder: str | None = None,
    detector: str | None = None,
    grid_cells: int | None = None,
    image_size: int | None = None,
) -> RegionExtractor:
    """The named one; else that of `region_store`; else a named detector; else `default`."""
    flags = {
        "image_encoder": image_encoder,
        "detector": detector,
        "grid_cells": grid_cells,
        "image_size": image_size,
    }
    given: dict[str, Any] = {flag: value for flag, value in flags.items() if value}
    if detector:
        default = with_detector(image_encoder)
    if region_store is not None:
        folder = Path(region_store).expanduser()
        if imported := imported_features(folder):
            if name or given:
                flag = "extractor" if name else next(iter(given))
                raise IsvqaError(
                    f"{folder} holds imported features. Leave out --{flag}, or choose another "
                    "--region_store."
                )
            return imported
        stored = stored_identity(folder) or {}
        if "name" in stored and name in (None, stored["name"]):
            name = stored["name"]
            given = EXTRACTORS[stored["name"]].flags_of(stored) | given
    return create_extractor(name or default, **given)


def choose_extractors(
    name: str | None, default: str, region_store: str | None, **flags: Any
) -> Extractors:
    """The same, with a detector beside a named or stored extractor that has none of its own."""
    stored = stored_identity(Path(region_store).expanduser()) if region_store else None
    main = name or (stored or {}).get("name", "")
    is_beside = main in EXTRACTORS and EXTRACTORS[main].takes_detector_beside
    if not (is_beside and (detector := flags.pop("detector", None))):
        return Extractors(choose_extractor(name, default, region_store, **flags))
    own = choose_extractor(name, default, region_store, **flags)
    return Extractors({MAIN: own, DETECTOR: ObjectExtractor.create(detector)})
