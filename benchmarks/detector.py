"""How many of COCO's labelled objects the detector extractor finds, beside DETR's own processor.

python benchmarks/detector.py --annotations instances_val2017.json --image_root val2017
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy.optimize import linear_sum_assignment
from tqdm.auto import tqdm
from transformers import AutoImageProcessor

from isvqa_hf.data.photos import open_photo
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.utils.files import read_json
from isvqa_hf.vision.extractors import DetectorExtractor
from isvqa_hf.vision.extractors.detector import DEFAULT_DETECTOR
from isvqa_hf.vision.regions import pairwise_iou

MIN_IOU = 0.5
CONFIDENCES = (0.7, 0.9, 0.95)


class Boxes(NamedTuple):
    corners: Any  # [boxes, 4], in 0..1
    labels: Any
    confidences: Any


def ours(extractor: DetectorExtractor) -> Callable[[Image.Image], Boxes]:
    def detect(photo: Image.Image) -> Boxes:
        regions = extractor(photo)
        labels, _, confidences, _ = zip(*filter(None, regions.detections), strict=True)
        return Boxes(regions.boxes, np.array(labels), np.array(confidences))

    return detect


def theirs(network: Any) -> Callable[[Image.Image], Boxes]:
    processor = AutoImageProcessor.from_pretrained(DEFAULT_DETECTOR)

    @torch.inference_mode()
    def detect(photo: Image.Image) -> Boxes:
        outputs = network(**processor(photo, return_tensors="pt"))
        [found] = processor.post_process_object_detection(outputs, threshold=0)
        labels = [network.config.id2label[number] for number in found["labels"].tolist()]
        return Boxes(found["boxes"].numpy(), np.array(labels), found["scores"].numpy())

    return detect


def tallies(found: Boxes, truths: Boxes, is_crowd: Any) -> Iterator[tuple[str, int, int]]:
    """Hits and chances. As in COCO's own scorer, a spare box inside a crowd is not a mistake."""
    named = truths.labels[:, None] == found.labels
    overlaps = pairwise_iou(torch.tensor(truths.corners), torch.tensor(found.corners)).numpy()
    centres, crowds = (found.corners[:, :2] + found.corners[:, 2:]) / 2, truths.corners[:, None]
    inside = ((crowds[..., :2] <= centres) & (centres <= crowds[..., 2:])).all(-1)
    in_crowd = (inside & named)[is_crowd].any(0)
    for least in CONFIDENCES:
        sure = found.confidences >= least
        allowed = (named & (overlaps >= MIN_IOU) & sure)[~is_crowd]
        rows, columns = linear_sum_assignment(allowed, maximize=True)
        hits = columns[allowed[rows, columns]]
        yield f"recall from {least}", len(hits), len(allowed)
        yield f"precision from {least}", len(hits), int(sure.sum())
        spare = np.delete(sure & ~in_crowd, hits).sum()
        yield f"precision from {least}, outside crowds", len(hits), len(hits) + int(spare)


def share(pairs: list[tuple[int, int]]) -> str:
    photos = [photo for photo, (_, chances) in enumerate(pairs) for _ in range(chances)]
    hits = [number < found for found, chances in pairs for number in range(chances)]
    return f"{SetResampler(photos).accuracy(hits)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--annotations", type=Path, required=True)
    parser.add_argument("--image_root", type=Path, required=True)
    args = parser.parse_args()
    coco = read_json(args.annotations)
    names = {category["id"]: category["name"] for category in coco["categories"]}
    objects = defaultdict(list)
    for annotation in coco["annotations"]:
        objects[annotation["image_id"]].append(annotation)

    extractor = DetectorExtractor.create()
    systems = {"ours, 480 pixels": ours(extractor), "its processor, 800": theirs(extractor.network)}
    rows: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    seconds = dict.fromkeys(systems, 0.0)
    for image in tqdm(coco["images"], unit="photo"):
        photo, own = open_photo(args.image_root / image["file_name"]), objects[image["id"]]
        corners = np.reshape([truth["bbox"] for truth in own], (-1, 4)) / (photo.size * 2)
        corners[:, 2:] += corners[:, :2]
        truths = Boxes(corners, np.array([names[t["category_id"]] for t in own], dtype=str), None)
        is_crowd = np.array([truth["iscrowd"] for truth in own], dtype=bool)
        for system, detect in systems.items():
            start = time.process_time()
            found = detect(photo)
            seconds[system] += (time.process_time() - start) / len(coco["images"])
            for name, hits, chances in tallies(found, truths, is_crowd):
                rows[name][system].append((hits, chances))

    print(f"| percent | {' | '.join(systems)} |\n|---|---:|---:|")
    for name, by_system in rows.items():
        print(f"| {name} | {' | '.join(map(share, by_system.values()))} |")
    print(f"| processor seconds a photo | {' | '.join(f'{s:.1f}' for s in seconds.values())} |")


if __name__ == "__main__":
    main()
