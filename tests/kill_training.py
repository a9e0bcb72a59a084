"""Run as a script: kills a training run at seeded moments, and then repeats its command.

Each run is a fork of this process, which has only loaded the libraries.
"""

import json
import os
import random
import signal
import sys
from itertools import count
from pathlib import Path

import torch

import isvqa_hf.api.training  # noqa: F401
from isvqa_hf.cli import main
from isvqa_hf.training.trainer import IsvqaTrainer


def run(flags, folder, log, fatal=None, how=signal.SIGKILL):
    """A moment is a training step, or a change to a file in `folder`. Each is noted in `log`."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    numbers, notes = count(), os.open(log, os.O_WRONLY | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(notes, stream)

    def moment(name):
        os.write(notes, f"\nmoment {name}\n".encode())
        if next(numbers) == fatal:
            os.kill(os.getpid(), how)

    def on_event(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "shutil.rmtree")
        changes |= event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
        # Within a tree that is being deleted, names are relative.
        if changes and not os.path.relpath(folder / str(arguments[0]), folder).startswith(".."):
            moment(f"{event} {arguments[0]}")

    def step(trainer, *args):
        moment(f"step {trainer.state.global_step + 1}")
        return own_step(trainer, *args)

    own_step, IsvqaTrainer.training_step = IsvqaTrainer.training_step, step
    sys.addaudithook(on_event)
    os._exit(main(["train", *flags, "--output_dir", str(folder)]))


def moments_in(log):
    return [line[7:] for line in log.read_text().splitlines() if line.startswith("moment ")]


if __name__ == "__main__":
    torch.set_num_threads(1)
    root, kills, flags = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    assert run(flags, root / "unbroken", root / "unbroken.log") == 0
    moments = moments_in(root / "unbroken.log")
    last = max(n for n, name in enumerate(moments) if name.endswith(".unfinished"))
    saves = [n for n, name in enumerate(moments[:last]) if "checkpoint-" in name]
    steps = [n for n, name in enumerate(moments) if name.startswith("step")]
    kinds = saves, steps, [n for n in range(last) if n not in saves + steps]
    for number in range(kills):
        fatal = random.Random(number).choice(kinds[number % 3])
        how = signal.SIGINT if number % 6 == 1 else signal.SIGKILL
        folder = root / str(number)
        first = run(flags, folder, root / f"{number}.killed", fatal, how)
        saved = [int(seal.parent.name[11:]) for seal in folder.glob("checkpoint-*/whole.json")]
        second = run(flags, folder, root / f"{number}.log")
        outcome = {
            "moment": moments[fatal],
            "codes": [first, second],
            "saved": max(saved, default=0),
        }
        print(json.dumps(outcome), flush=True)
