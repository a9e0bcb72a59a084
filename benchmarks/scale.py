"""Reading questions and importing features, at one and at ten times the size.

python benchmarks/scale.py
"""

import base64
import csv
import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow
from pyarrow import parquet

QUESTIONS, PHOTOS = 50_000, 500
HEADER = ("images", "question", "answer")


def write_questions(folder: Path, kind: str, count: int) -> list[Path]:
    """Five questions a photo. VQA's have ten answers each."""
    path = folder / f"{count}.{kind}"
    rows = [
        (f"{n // 5}.jpg", f"how many of thing {n} are there?", str(n % 20)) for n in range(count)
    ]
    records: list[dict[str, Any]] = [dict(zip(HEADER, row, strict=True)) for row in rows]
    if kind == "csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([HEADER, *rows])
    elif kind == "jsonl":
        path.write_text("\n".join(map(json.dumps, records)))
    elif kind == "parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif kind == "xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [HEADER, *rows]:
            sheet.append(row)
        book.save(path)
    else:
        fields = {
            "questions": lambda n: {"image_id": n // 5, "question": rows[n][1]},
            "annotations": lambda n: {"answers": [{"answer": rows[n][2]}] * 10},
        }
        for name, make in fields.items():
            content = {name: [{"question_id": n} | make(n) for n in range(count)]}
            (folder / f"{name}.json").write_text(json.dumps(content))
        return [folder / f"{name}.json" for name in fields]
    return [path]


def write_features(path: Path, count: int) -> None:
    """Bottom-up's shape: 36 boxes of 2,048 numbers."""
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        for photo in range(count):
            arrays = (rng.random((36, width), np.float32).tobytes() for width in (4, 2048))
            file.write(
                b"\t".join([b"%d\t640\t480\t36" % photo, *map(base64.b64encode, arrays)]) + b"\n"
            )


def read(files: list[Path]) -> float:
    from isvqa_hf.data.sources import read_examples

    start = time.process_time()
    read_examples(files)
    return time.process_time() - start


def import_tsv(path: Path) -> tuple[float, float]:
    """Seconds, and the peak megabytes of this process, loaded libraries included."""
    import resource
    import sys

    from isvqa_hf.vision.imports import import_features
    from isvqa_hf.vision.imports.base import Vocabularies

    start = time.process_time()
    import_features([path], path.with_suffix(".store"), Vocabularies([], []))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def show(name: str, small: float, large: float) -> None:
    print(f"| {name} | {small:.1f} | {large:.1f} | {large / small:.1f} |", flush=True)


def main() -> None:
    print("| | one | ten times | ratio |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as name:
        folder, imports = Path(name), []
        for count in (PHOTOS, 10 * PHOTOS):
            write_features(folder / f"{count}.tsv", count)
            imports.append(in_new_process(import_tsv, folder / f"{count}.tsv"))
        for unit, figures in zip(("seconds", "peak MB"), zip(*imports, strict=True), strict=True):
            show(f"importing {PHOTOS} photos' features, {unit}", *figures)
        for kind in ("csv", "jsonl", "parquet", "xlsx", "VQA"):
            sizes = (QUESTIONS, 10 * QUESTIONS)
            seconds = [
                in_new_process(read, write_questions(folder, kind, count)) for count in sizes
            ]
            show(f"reading {QUESTIONS:,} questions, {kind}, seconds", *seconds)


if __name__ == "__main__":
    main()
