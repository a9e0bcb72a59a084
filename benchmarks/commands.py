"""The commands that users call, each from its start to its exit, on a small and a tenfold input.

python benchmarks/commands.py --data coco_sets/train.csv --sets 4 --times 1 10 --phone
python benchmarks/commands.py --data coco_sets/train.csv --sets 40 --times 1 --commands train \\
    --train_flags "--backbone blip" --release ../639ba35
python benchmarks/commands.py --data coffee_leaves/train.csv --photos 1 --sets 100 --times 1 \\
    --test_sets 200 --commands train predict probe

Each input starts with an empty store. `predict` and `report` get sets that training did not have.
`probe` is the tower of a linear probe on those sets' photos, in transformers. It is for Linux.
"""

import argparse
import csv
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

from PIL import Image

from isvqa_hf.data.sources import read_examples

COMMANDS = ("help", "check", "train", "predict", "ask", "report", "serve")
PHONE_SIZE = 4032, 3024
PROBE = """
import sys, torch
from PIL import Image
from transformers import AutoImageProcessor, SiglipVisionModel

name, paths = "google/siglip2-base-patch16-224", sys.argv[1:]
tower, processor = SiglipVisionModel.from_pretrained(name), AutoImageProcessor.from_pretrained(name)
with torch.inference_mode():
    for start in range(0, len(paths), 8):
        tower(**processor(list(map(Image.open, paths[start : start + 8])), return_tensors="pt"))
"""
HERE = Path(__file__).resolve().parent.parent

Sets = dict[tuple[Any, ...], list[tuple[str, str]]]  # Each one's questions and answers.


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float = 0
    peak_bytes: int = 0
    written_bytes: int = 0


def separate_sets(table: str, photos: int) -> Sets:
    """Those of that size which share no photo with an earlier one."""
    sets: Sets = defaultdict(list)
    seen: set[Any] = set()
    for example in read_examples(table):
        is_new = len(example.images) == photos and seen.isdisjoint(example.images)
        if is_new or example.images in sets:
            sets[example.images].append((example.question, example.agreed_answer or ""))
            seen.update(example.images)
    return sets


def write_table(path: Path, sets: list[Any], as_phone: bool) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["images", "question", "answer"])
        for number, (photos, questions) in enumerate(sets):
            paths = [Path(photo).resolve() for photo in photos]
            for view, source in enumerate(paths if as_phone else ()):
                paths[view] = path.with_name(f"{path.stem}_{number}_{view}.jpg")
                Image.open(source).convert("RGB").resize(PHONE_SIZE).save(paths[view], quality=92)
            rows.writerows(["|".join(map(str, paths)), *asked] for asked in questions)


class Checkout:
    """One version of the package, with a folder and a cache of its own."""

    def __init__(self, source: Path, folder: Path, threads: int) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        self.environment = os.environ | {
            "PYTHONPATH": str(source),
            "HF_ASSETS_CACHE": str(self.folder / "cache"),
            "OMP_NUM_THREADS": str(threads),
        }

    def start(self, words: list[Any], **pipes: Any) -> "subprocess.Popen[str]":
        program = ["-c", PROBE] if words[0] == "probe" else ["-m", "isvqa_hf", words[0]]
        command = [sys.executable, *program, *map(str, words[1:])]
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, text=True, **pipes)

    def run(self, words: list[Any]) -> Cost:
        with tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            with self.start(words, stdout=log, stderr=log) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                log.seek(0)
                raise SystemExit(f"{words[0]} failed:\n{log.read()[-2000:]}")
        spent = usage.ru_utime + usage.ru_stime
        return Cost(
            time.perf_counter() - start, spent, 1024 * usage.ru_maxrss, 512 * usage.ru_oublock
        )

    def serve(self, question: str, photos: list[Any]) -> dict[str, Cost]:
        images = [b64encode(Path(photo).read_bytes()).decode() for photo in photos]
        body = json.dumps({"question": question, "images": images}).encode()
        start, words = time.perf_counter(), ["serve", "model", "--port", 0]
        with self.start(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
            try:
                assert server.stdout is not None
                [link] = re.findall(r"http://127\.0\.0\.1:\d+", server.stdout.readline())
                costs = {"serve: start": Cost(time.perf_counter() - start)}
                for name in ("serve: new photos", "serve: the same again"):
                    request = Request(f"{link}/ask", body, {"Content-Type": "application/json"})
                    start = time.perf_counter()
                    build_opener(ProxyHandler({})).open(request).read()
                    costs[name] = Cost(time.perf_counter() - start)
            finally:
                server.terminate()
        return costs

    def kept_bytes(self) -> int:
        """Of the model's folder and the store. Hard links count once."""
        files = (path.stat() for path in self.folder.rglob("*") if path.is_file())
        return sum({status.st_ino: status.st_size for status in files}.values())


def measure(command: str, checkout: Checkout, folder: Path, flags: str) -> dict[str, Cost]:
    train, test = folder / "train.csv", folder / "test.csv"
    first, *_ = asked = read_examples(test)
    if command == "serve":
        return checkout.serve(first.question, list(first.images))
    words: dict[str, list[Any]] = {
        "help": ["train", "--help"],
        "check": ["check", train],
        "train": ["train", "--train_file", train, "--output_dir", "model", *shlex.split(flags)],
        "predict": ["predict", "model", "--data", test, "--output", "answers.json"],
        "ask": ["ask", "model", first.question, *first.images],
        "report": ["report", "model", "--data", test, "--output", "report.html"],
        "probe": ["probe", *dict.fromkeys(photo for own in asked for photo in own.images)],
    }
    return {command: checkout.run(words[command])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="A table with answers.")
    for flag, default in {"--sets": 4, "--photos": 3, "--threads": 1}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument(
        "--times", type=int, nargs="+", default=[1, 10], help="Multiples of --sets."
    )
    parser.add_argument("--commands", nargs="+", choices=[*COMMANDS, "probe"], default=COMMANDS)
    parser.add_argument("--test_sets", type=int, help="Default: as many as in training.")
    parser.add_argument("--train_flags", default="")
    parser.add_argument("--phone", action="store_true", help="Enlarge photos to 12 megapixels.")
    parser.add_argument("--release", type=Path, help="Another checkout, which runs first.")
    args = parser.parse_args()
    sets = list(separate_sets(args.data, args.photos).items())
    if len(sets) <= args.sets * max(args.times):
        raise SystemExit(f"{args.data} has only {len(sets)} separate sets of {args.photos} photos.")
    sources = {"other": args.release.resolve()} if args.release else {}

    print("| command | sets | checkout | seconds | CPU seconds | peak GB | written GB | kept GB |")
    print("|---|---:|---|---:|---:|---:|---:|---:|")
    for count in (args.sets * times for times in args.times):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_table(folder / "train.csv", sets[:count], args.phone)
            write_table(folder / "test.csv", sets[count:][: args.test_sets or count], args.phone)
            checkouts = {
                label: Checkout(source, folder, args.threads)
                for label, source in (sources | {"this": HERE}).items()
            }
            for command in args.commands:
                for label, checkout in checkouts.items():
                    for row, cost in measure(command, checkout, folder, args.train_flags).items():
                        sizes = (*cost[2:], checkout.kept_bytes())
                        cells = [f"{own:.1f}" if own else "" for own in cost[:2]]
                        cells += [f"{own / 1e9:.2f}" if own else "" for own in sizes]
                        print(f"| {row} | {count} | {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
