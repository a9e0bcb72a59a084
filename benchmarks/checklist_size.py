"""The time and memory of training a blend, on a checklist of 5,000 and of 50,000 questions.

python benchmarks/checklist_size.py --output_dir D

The photos are drawn, and the encoder is a tiny random one of DINOv2-small's width, so that this
times everything but the frozen networks, whose cost is the same for each photo.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

QUESTIONS, PATCHES = 10, 64


def write_table(folder: Path, sets: int) -> Path:
    rng, lines = np.random.default_rng(0), ["images,question,answer"]
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(sets):
        cells = rng.integers(256, size=(4, 4, 3), dtype=np.uint8)
        Image.fromarray(cells).resize((32, 32), Image.Resampling.NEAREST).save(
            folder / f"{number}.png"
        )
        lines.append(f"{number}.png,How many cells are red?,{(cells[..., 0] > 200).sum()}")
        darkest = cells.sum(2).min()
        lines += [
            f"{number}.png,Is a cell darker than {level}?,{'yes' if darkest < level else 'no'}"
            for level in range(100, 100 + 15 * (QUESTIONS - 1), 15)
        ]
    (table := folder / "train.csv").write_text("\n".join(lines))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--sizes", nargs="+", type=int, default=[5_000, 50_000])
    args = parser.parse_args()

    sizes = {"hidden_size": 384, "num_hidden_layers": 1, "num_attention_heads": 6, "mlp_ratio": 1}
    encoder = args.output_dir / "encoder"
    Dinov2Model(Dinov2Config(patch_size=4, image_size=16, **sizes)).save_pretrained(encoder)  # type: ignore[arg-type]
    print("| questions | processor seconds | peak memory, MB |")
    for size in args.sizes:
        folder = args.output_dir / str(size)
        flags = {
            "train_file": write_table(folder, size // QUESTIONS),
            "output_dir": folder / "model",
            "region_store": folder / "store",
            "image_encoder": encoder,
            "summary_encoder": encoder,
            "blip_model": "none",
            "grid_cells": PATCHES,
        }
        command = [
            sys.executable,
            "-m",
            "isvqa_hf",
            "train",
            *(f"--{k}={v}" for k, v in flags.items()),
        ]
        _, status, used = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        if status:
            sys.exit("Training failed.")
        print(
            f"| {size:,} | {used.ru_utime + used.ru_stime:.0f} | {used.ru_maxrss / 1024:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
