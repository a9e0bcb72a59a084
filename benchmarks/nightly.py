"""`isvqa predict --photos --table` left alone: broken photos, a kill, and a second night.

python benchmarks/nightly.py [--sets 5000]

The system is a function that costs almost nothing, so the times are those of the job itself.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from openpyxl import load_workbook
from PIL import Image

QUESTIONS = ["Is it red?", "Which colour leads? [red | green | blue]", "How bright? [number]"]
BROKEN_EVERY = 100
# It writes a byte for each answer, and kills its process when the file reaches KILL_AT bytes.
SYSTEM = """
import os, signal

def answer(question, photos):
    with open("calls", "ab") as calls:
        calls.write(b".")
        if calls.tell() > int(os.environ["KILL_AT"]) > 0:
            os.kill(os.getpid(), signal.SIGKILL)
    color = photos[0].getpixel((0, 0))
    leading = ["red", "green", "blue"][color.index(max(color))]
    if question.startswith("How"):
        return str(sum(color)), 0.9
    is_red = "yes" if leading == "red" else "no"
    return leading if question.startswith("Which") else is_red, max(color) / 255
"""


def write_sets(folder: Path, numbers: Iterable[int]) -> None:
    for number in numbers:
        color = tuple(random.Random(number).choices(range(256), k=3))
        for camera in ("back", "front"):
            Image.new("RGB", (160, 120), color).save(path := folder / f"{number}_{camera}.jpg")
        if number % BROKEN_EVERY == 7:
            path.write_bytes(path.read_bytes()[:400])


def processor_seconds() -> float:
    return os.times().children_user + os.times().children_system


def night(folder: Path, label: str, table: str, kill_at: int = 0) -> tuple[int, int]:
    """The exit status, and the number of answers that were computed."""
    (folder / "calls").write_bytes(b"")
    flags = "--photos photos --name_pattern {set}_{camera} --questions questions.txt --table"
    start = processor_seconds()
    done = subprocess.run(
        [sys.executable, "-m", "isvqa_hf", "predict", "system.py:answer", *flags.split(), table],
        cwd=folder,
        env=os.environ | {"KILL_AT": str(kill_at)},
        capture_output=True,
        check=False,
    )
    calls = (folder / "calls").stat().st_size
    print(f"| {label} | {calls:,} | {processor_seconds() - start:.1f} | {done.returncode} |")
    return done.returncode, calls


def rows_of(path: Path) -> list[Any]:
    return list(load_workbook(path).worksheets[0].values)


def measure(folder: Path, sets: int) -> None:
    """Fails if a table, a count of answers or an exit status is not what it should be."""
    (photos := folder / "photos").mkdir()
    write_sets(photos, range(sets))
    (folder / "questions.txt").write_text("\n".join(QUESTIONS))
    (folder / "system.py").write_text(SYSTEM)
    broken, size = len(range(7, sets, BROKEN_EVERY)), len(QUESTIONS)
    total, half = (sets - broken) * size, sets // 2 * size

    print("| Run | Answers computed | Processor seconds | Exit status |\n|---|---:|---:|---:|")
    assert night(folder, "Unbroken", "unbroken.xlsx") == (1, total)
    assert night(folder, "Killed in the middle", "answers.xlsx", half + 1) == (-9, half + 1)
    assert night(folder, "Going on", "answers.xlsx") == (1, total - half)
    first = rows_of(folder / "answers.xlsx")
    assert first == rows_of(folder / "unbroken.xlsx")
    assert sum(bool(row[first[0].index("problem")]) for row in first[1:]) == broken

    new = [n for n in range(sets, sets + max(sets // 100, 2)) if n % BROKEN_EVERY != 7]
    write_sets(photos, new)
    label = f"A second night, with {len(new)} new sets"
    assert night(folder, label, "answers.xlsx") == (1, len(new) * size)
    second = rows_of(folder / "answers.xlsx")
    assert (second[: len(first)], len(second)) == (first, len(first) + len(new))
    assert night(folder, "A night with nothing new", "answers.xlsx") == (1, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=5000)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder), parser.parse_args().sets)


if __name__ == "__main__":
    main()
