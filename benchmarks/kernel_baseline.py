"""A cheap baseline for single images: kernel ridge regression on the wording times the image.

python benchmarks/kernel_baseline.py --train_file T --test_file F

It has no cross-attention, only BLIP's frozen tower. Where test images recur in training, it can
recognise them. Its constants were chosen by cross-validation on VQA-RAD's training table.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from intervals import accuracy_with_interval

from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics.intervals import numbered
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.text import answer_key, words_of
from isvqa_hf.vision.store import RegionStore

PENALTY, SHARPNESS, IMAGE_WEIGHT = 0.3, 3, 2


def cosines(rows: Any, known: int) -> Any:
    unit = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-9)
    return unit @ unit[:known].T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--train_file", "--test_file"):
        parser.add_argument(flag, type=Path, required=True)
    args = parser.parse_args()
    train, test = read_examples(args.train_file), read_examples(args.test_file)
    examples, known = train + test, len(train)

    extractor = BlipPatchExtractor.create()
    store = RegionStore.for_extractor(extractor)
    keys = store.provide(extractor, photo_places(examples))
    tokens = (store[keys[str(e.images[0])]].features.astype(np.float32) for e in examples)
    images = np.stack([np.concatenate([own[0], own[1:].mean(0)]) for own in tokens])
    looks = cosines(images - images[:known].mean(0), known)

    words = [set(words_of(example.question)) for example in examples]
    vocabulary = sorted(set().union(*words[:known]))
    present = np.array([[word in own for word in vocabulary] for own in words])
    wording = cosines(present * np.log(known / present[:known].sum(0)) ** 0.5, known)

    kernel = (wording + wording**2) * (1 + IMAGE_WEIGHT * np.exp(SHARPNESS * (looks - 1)))
    answers, truths = numbered([answer_key(example.agreed_answer or "") for example in train])
    targets = np.eye(len(answers))[truths]
    weights = np.linalg.solve(kernel[:known] + PENALTY * np.eye(known), targets)
    print(accuracy_with_interval([answers[n] for n in (kernel[known:] @ weights).argmax(1)], test))


if __name__ == "__main__":
    main()
