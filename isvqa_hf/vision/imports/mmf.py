"""MMF's and Pythia's features: `<photo>.npy`, with boxes and classes in `<photo>_info.npy`."""

from pathlib import Path
from typing import Any

import numpy as np

from isvqa_hf.errors import IsvqaError
from isvqa_hf.records import Detection
from isvqa_hf.vision.imports.base import ImportedPhoto, Vocabularies, region_set
from isvqa_hf.vision.imports.safe_npy import read_npy

INFO_ENDING = "_info.npy"


def read_mmf(path: Path, name: str, vocabularies: Vocabularies) -> ImportedPhoto:
    place, content = str(path), read_npy(path)
    info_file = path.with_name(path.stem + INFO_ENDING)
    info = content if isinstance(content, dict) else {}
    if info_file.exists() and isinstance(beside := read_npy(info_file), dict):
        info = info | beside
    try:
        features = np.asarray(content["features"] if isinstance(content, dict) else content, "f4")
        count = int(info.get("num_boxes", len(features)))  # Rows past it are padding.
        if features.ndim != 2 or not features.size or not 0 < count <= len(features):
            raise ValueError(f"{count} boxes, and features of shape {list(features.shape)}")
        boxes, size = np.tile([0, 0, 1, 1], (count, 1)), (1.0, 1.0)
        if "bbox" in info:
            boxes = np.asarray(info["bbox"], "f4")[:count].reshape(count, 4)
            size = float(info["image_width"]), float(info["image_height"])
        detections = _detections(place, info, count, vocabularies)
    except IsvqaError:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise IsvqaError(
            f"{place}: not one photo's MMF features ({cause}). Check the file."
        ) from error
    regions = region_set(place, features[:count], boxes, size, detections)
    return ImportedPhoto(name, place, regions, "bbox" in info, "objects" in info and not detections)


def _detections(
    place: str, info: dict[str, Any], count: int, vocabularies: Vocabularies
) -> list[Detection]:
    """From `cls_prob`. Whether `objects` counts the background depends on MMF's version."""
    classes = len(vocabularies.objects)
    if "cls_prob" not in info or not classes:
        return []
    scores = np.asarray(info["cls_prob"], "f4")[:count].reshape(count, -1)
    if scores.shape[1] not in (classes, classes + 1):
        raise IsvqaError(
            f"{place}: it scores {scores.shape[1]:,} classes, and --objects_vocab has {classes:,} "
            "lines. Give the detector's own list."
        )
    scores = scores[:, -classes:]  # The background, if it is there, comes first.
    return vocabularies.detections(place, scores.argmax(1), scores.max(1))
