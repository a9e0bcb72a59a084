"""The labelling page through its own HTTP interface, with a table's true answers as the person.

python benchmarks/labelling_page.py learning coffee_leaves/train.csv
python benchmarks/labelling_page.py saving --sets 10000

`learning` counts the corrections that the suggestions need, and the wait for each next set.
`saving` times a save in a folder where nearly every set is labelled already.
"""

import argparse
import csv
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

import httpx2
import numpy as np
import psutil
from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.sources import read_examples
from isvqa_hf.metrics.intervals import SetResampler
from isvqa_hf.text import answer_key

_LAST_SETS, _SAVES_TIMED, _QUESTIONS = 20, 20, 6


@contextmanager
def page_of(desk: Path, *flags: str) -> Iterator[httpx2.Client]:
    command = [sys.executable, "-m", "isvqa_hf", "label", "--photos", "photos", "--port", "0"]
    command += ["--questions", "questions.txt", "--output", "labels.csv", *flags]
    with subprocess.Popen(command, cwd=desk, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url = server.stdout.readline().split()[-1]
            with httpx2.Client(base_url=url, timeout=600, trust_env=False) as client:
                yield client
        finally:
            server.kill()


def show(page: httpx2.Client, **wanted: str) -> tuple[dict[str, Any], dict[str, str]]:
    """All that a browser fetches before a set is ready, and the suggested answers."""
    shown = page.get("/set", params=wanted).raise_for_status().json()["set"]
    about = {"name": shown["name"], "content": shown["content"]}
    page.get("/progress").raise_for_status()
    for view in range(len(shown["photos"])):
        page.get("/photo", params=about | {"view": view}).raise_for_status()
    found = page.get("/suggestions", params=about).raise_for_status().json()
    return shown, {question: own["answer"] for question, own in found.items()}


def save(page: httpx2.Client, shown: Any, answers: dict[str, str], offered: dict[str, str]) -> None:
    decision = shown | {"answers": answers, "suggested": offered, "insists_on": list(answers)}
    page.post("/decide", json=decision).raise_for_status()


def learning(args: argparse.Namespace, desk: Path) -> None:
    examples = read_examples(args.table)
    checklist = Checklist.of(examples)
    (desk / "questions.txt").write_text("\n".join(map(checklist.with_kind, checklist.questions)))
    names: dict[Any, str] = {}
    truth: dict[str, dict[str, str]] = defaultdict(lambda: dict.fromkeys(checklist.questions, ""))
    for example in examples:
        if example.images not in names:
            (folder := desk / "photos" / str(len(names))).mkdir(parents=True)
            names[example.images] = folder.name
            for view, photo in enumerate(filter(None, example.images)):
                shutil.copy(photo, folder / f"{view}{Path(photo).suffix}")
        truth[names[example.images]][example.question] = example.agreed_answer or ""

    judged, waits = [], []  # For each answer: its seed and set, and whether each rival erred.
    for seed in args.seeds:
        for path in desk.glob("labels*"):
            path.unlink()
        so_far: dict[str, Counter[str]] = defaultdict(Counter)
        with page_of(desk, "--seed", str(seed)) as page:
            shown, offered = show(page)
            for number in tqdm(range(args.sets), desc=f"Seed {seed}", unit="set"):
                time.sleep(args.seconds)
                answers = truth[shown["name"]]
                for question, answer in answers.items() if not shown["is_test"] else ():
                    guess = max(so_far[question], key=so_far[question].__getitem__, default="")
                    if answer and number >= args.sets - _LAST_SETS:
                        rivals = offered.get(question, ""), guess
                        erred = [answer_key(own) != answer_key(answer) for own in rivals]
                        judged.append((seed, number, *erred))
                    so_far[question][answer] += 1
                start = time.perf_counter()
                save(page, shown, answers, offered)
                shown, offered = show(page)
                waits.append(time.perf_counter() - start)

    table = np.array(judged)
    resampler = SetResampler([(seed, number) for seed, number, *_ in judged])
    print(f"Corrections in {len(table)} suggested answers, of the last {_LAST_SETS} sets:")
    for name, column in (("the page", 2), ("the commonest answer so far", 3)):
        seeds = (f"{100 * table[table[:, 0] == seed, column].mean():.1f}" for seed in args.seeds)
        print(
            f"  {resampler.accuracy(table[:, column]):.1f}% for {name}; by seed {', '.join(seeds)}"
        )
    by_seed = np.reshape(waits, (len(args.seeds), -1))
    for name, own in (("all sets", by_seed), (f"the last {_LAST_SETS}", by_seed[:, -_LAST_SETS:])):
        print(
            f"From a save to the next set, {name}: median {np.median(own):.2f} s, longest "
            f"{own.max():.2f} s, over a second {(own > 1).sum()} of {own.size}"
        )


def saving(args: argparse.Namespace, desk: Path) -> None:
    questions = [f"Is part {number} sound?" for number in range(_QUESTIONS)]
    (desk / "questions.txt").write_text("\n".join(questions))
    (desk / "photos").mkdir()
    rng = np.random.default_rng(0)
    with (desk / "labels.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["images", *questions, *(f"status ({q})" for q in questions)])
        for number in tqdm(range(args.sets), desc="Writing photos", unit="set"):
            name = f"photos/{number}.png"
            Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(desk / name)
            if number > _SAVES_TIMED:
                answers = rng.choice(["yes", "no"], _QUESTIONS)
                writer.writerow([name, *answers, *["confirmed"] * _QUESTIONS])

    start = time.perf_counter()
    with page_of(desk, "--no_learning", "--test_fraction", "0") as page:
        shown, _ = show(page)
        print(f"The first set of {args.sets:,} is there after {time.perf_counter() - start:.1f} s.")
        saves, rounds, [server] = [], [], psutil.Process().children()
        spent = sum(server.cpu_times()[:2])
        for _ in range(_SAVES_TIMED):
            start = time.perf_counter()
            save(page, shown, dict.fromkeys(questions, "no"), {})
            saves.append(time.perf_counter() - start)
            shown = show(page)[0]
            rounds.append(time.perf_counter() - start)
        spent = (sum(server.cpu_times()[:2]) - spent) / _SAVES_TIMED
    for name, own in (("A save", saves), ("A save and the next set", rounds)):
        print(f"{name}: median {median(own):.3f} s, mean {fmean(own):.3f} s")
    print(f"The server's processor time for a save and the next set: {spent:.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    learn, timed = commands.add_parser("learning"), commands.add_parser("saving")
    learn.add_argument("table", help="A checklist's true answers.")
    learn.add_argument("--sets", type=int, default=60)
    learn.add_argument("--seconds", type=float, default=5, help="Of looking at each set.")
    learn.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    timed.add_argument("--sets", type=int, default=10_000)
    learn.set_defaults(run=learning)
    timed.set_defaults(run=saving)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as desk:
        args.run(args, Path(desk))


if __name__ == "__main__":
    main()
