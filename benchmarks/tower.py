"""Where BLIP's vision tower spends its time, and what each way to save some costs in accuracy.

python benchmarks/tower.py --model D --train_file T

It scores a trained model on the questions of T that were held out from it.
"""

import argparse
import tempfile
import time
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from isvqa_hf import IsvqaPredictor, RegionSet, RegionStore
from isvqa_hf.auditing.evidence import Questionnaire
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.image_sets import keys_at_hand, photo_marks
from isvqa_hf.data.sources import read_examples
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor, run_layer
from isvqa_hf.modeling.loading.int8 import in_int8

LAYERS_ON_ALL_PATCHES = 4


class HalfOfThePatches(BlipPatchExtractor):
    """After the first layers, keeps those that the whole-photo token attends to the most."""

    def run(self, pixels: Tensor) -> tuple[Tensor, ...]:
        tower: Any = self.network
        states = tower.embeddings(pixels, interpolate_pos_encoding=True)
        for number, layer in enumerate(tower.encoder.layers):
            if number == LAYERS_ON_ALL_PATCHES:
                attention = layer.self_attn
                heads = attention.qkv(layer.layer_norm1(states)).unflatten(
                    -1, (3, attention.num_heads, -1)
                )
                logits = (heads[:, :1, 0] * heads[:, :, 1]).sum(-1) * attention.scale
                worth = logits.softmax(1).mean(2).index_fill(1, torch.tensor([0]), torch.inf)
                kept = worth.topk(states.shape[1] // 2).indices.sort().values
                states = states.take_along_dim(kept.unsqueeze(2), dim=1)
            states = run_layer(layer, states)
        return tower.post_layernorm(states), kept

    def regions(self, photo: Image.Image, pixels: Tensor, outputs: list[Tensor]) -> RegionSet:
        return RegionSet.of_photo(outputs[0].half().numpy(), self.boxes[outputs[1]])


def print_profile(extractor: BlipPatchExtractor) -> None:
    photo = Image.new("RGB", (640, 480))
    extractor(photo)
    with torch.profiler.profile() as profile:
        extractor(photo)
    times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    for name in sorted(times, key=times.__getitem__, reverse=True)[:4]:
        print(f"{times[name] / sum(times.values()):4.0%}  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--train_file"):
        parser.add_argument(flag, required=True)
    args = parser.parse_args()
    predictor = IsvqaPredictor.from_pretrained(args.model, "cpu", "fp32")
    own: Any = predictor.processor.extractor
    examples, seen = read_examples(args.train_file), predictor.record.seen
    keys = keys_at_hand(examples)
    held_out = [e for e in examples if seen and photo_marks([e], keys) <= seen.validation]
    print_profile(own)

    network, size, form = own.network, own.image_size, own.image_format
    quantized = in_int8(nn.ModuleDict({"backbone": network}))["backbone"]
    variants = {
        f"{size} pixels": own,
        f"{size} pixels, int8": BlipPatchExtractor(quantized, size, form),
        f"{size} pixels, half of the patches": HalfOfThePatches(network, size, form),
        "288 pixels": BlipPatchExtractor(network, 288, form),
    }
    asked, places, first = Questionnaire(held_out, None), photo_places(held_out), None
    print(f"\n{len(held_out)} questions about {len(places)} photos\n")
    print("| | processor seconds a photo | accuracy | difference |\n|---|---:|---:|---:|")
    for name, extractor in variants.items():
        with tempfile.TemporaryDirectory() as folder:
            store, start = RegionStore.for_extractor(extractor, folder), time.process_time()
            store.provide(extractor, places)
            seconds = (time.process_time() - start) / len(places)
            predictor.processor.extractor = extractor
            earned = np.array(
                asked.credits([p["answer"] for p in predictor.predict(held_out, folder)])
            )
        change = "" if first is None else f"{asked.resampler.difference(earned - first):+.1f}"
        first = earned if first is None else first
        print(f"| {name} | {seconds:.2f} | {100 * earned.mean():.1f} | {change} |", flush=True)


if __name__ == "__main__":
    main()
