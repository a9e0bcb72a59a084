"""Which extractor a command uses when the user names some of it, or only a store."""

from pathlib import Path
from typing import Any

from isvqa_hf.errors import IsvqaError
from isvqa_hf.vision.extractors import EXTRACTORS, GridExtractor, RegionExtractor, create_extractor
from isvqa_hf.vision.imports import imported_features
from isvqa_hf.vision.store import stored_identity


def with_detector(image_encoder: str | None) -> str:
    """The extractor that finds objects, and keeps the grid if the user named its encoder."""
    return "grid+detector" if image_encoder else "detector"


def choose_extractor(
    name: str | None,
    default: str,
    region_store: str | None,
    image_encoder: str | None = None,
    detector: str | None = None,
    grid_cells: int | None = None,
) -> RegionExtractor:
    """The named one; else that of `region_store`; else a named detector; else `default`."""
    if detector:
        default = with_detector(image_encoder)
    stored: dict[str, Any] = {}
    if region_store is not None:
        folder = Path(region_store).expanduser()
        if imported := imported_features(folder):
            if name or image_encoder or detector or grid_cells:
                raise IsvqaError(
                    f"{folder} holds imported features. Leave out --extractor, --image_encoder "
                    "and --detector, or choose another --region_store."
                )
            return imported
        if (stored := stored_identity(folder) or {}).get("name") in EXTRACTORS:
            default = stored["name"]
    extractor = create_extractor(name or default, image_encoder, detector)
    if isinstance(extractor, GridExtractor) and (cells := grid_cells or stored.get("cells")):
        return GridExtractor(extractor.network, cells)
    if grid_cells:
        raise IsvqaError(f"--grid_cells is for --extractor grid, not {extractor.name}. Change one.")
    return extractor
