"""Two CPU processes under `accelerate launch` do what one does."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter

import pytest
import torch
from accelerate.commands.config.config_args import load_config_from_file
from conftest import ROOT
from safetensors import safe_open
from safetensors.torch import load_file

# Runs the commands in its first argument, and notes each file that this process puts in place.
SCRIPT = """
import json, os, sys, torch
from isvqa_hf.cli import main

def note(event, arguments):
    is_write = event == "open" and arguments[2] & os.O_CREAT
    if is_write or event == "os.rename":
        written.add(os.path.abspath(str(arguments[0 if is_write else 1])))

def save(content, path):  # It writes from C++, unseen by the hook.
    written.add(os.path.abspath(path))
    torch.serialization.save(content, path)

written, torch.save = set(), save
sys.addaudithook(note)
assert not any(map(main, json.loads(sys.argv[1])))
print(*written, sep="\\n", file=open("written-" + os.environ["RANK"], "w"))
"""
# Some questions have an answer outside the vocabulary, and some a count: the processes differ.
FLAGS = """--extractor proposals --text_encoder none --hidden_size 32 --language_layers 1
--max_answers 6 --losses count_regression scrubbing --scrubbing_fill zeros
--hidden_dropout_prob 0 --answer_dropout_prob 0
--optim sgd --learning_rate 0.05 --max_steps 4 --save_steps 2 --per_device_eval_batch_size 4
--precision fp32 --use_cpu --dataloader_num_workers 2""".split()


CHAT_FLAGS = """--optim sgd --learning_rate 0.5 --max_steps 4 --save_steps 2 --max_new_tokens 2
--precision fp32 --use_cpu --no_untuned_fallback""".split()


def commands(scenes, rooms, chat, folder, batch_size):
    test, store = folder / "test.csv", ["--region_store", folder / "store"]
    test.write_text("".join(scenes.with_name("test.csv").read_text().splitlines(True)[:46]))
    data = ["--image_root", scenes.parent, *store]
    lines = [
        ["extract", "--data", scenes, "--extractor", "proposals", *store],
        [
            *("train", *FLAGS, "--train_file", scenes, "--validation_file", test, *data),
            *("--output_dir", folder / "model", "--per_device_train_batch_size", batch_size),
        ],
        [
            *("train", "--free_text", "--model_name_or_path", chat, *CHAT_FLAGS),
            *("--train_file", rooms / "train.csv", "--output_dir", folder / "writer"),
            *("--per_device_train_batch_size", batch_size),
        ],
        [
            *("predict", folder / "model", "--data", test, *data, "--precision", "fp32"),
            *("--output", folder / "answers.json"),
        ],
    ]
    return [list(map(str, line)) for line in lines]


@pytest.fixture(scope="module")
def runs(isvqa, scenes, rooms, tiny_chat, tmp_path_factory):
    chat = tiny_chat("llava")
    one, two = (tmp_path_factory.mktemp(name) for name in ("one", "two"))
    for line in commands(scenes, rooms, chat, one, 16):
        assert isvqa(*line).code == 0
    (two / "script.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    launch = [sys.executable, "-m", "accelerate.commands.launch", "--main_process_port", port]
    launch += ["--config_file", ROOT / "recipes" / "accelerate" / "gpus.yaml"]
    done = subprocess.run(
        [*launch, "script.py", json.dumps(commands(scenes, rooms, chat, two, 8))],
        cwd=two,
        env=os.environ | {"ACCELERATE_USE_CPU": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=400,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return one, two


def test_the_update_is_that_of_one_process_with_the_joint_batch(runs):
    one, two = (load_file(folder / "model" / "model.safetensors") for folder in runs)
    torch.testing.assert_close(two, one, atol=1e-5, rtol=0)


def test_every_question_is_scored_and_answered_once(runs):
    one, two = (json.loads((run / "model" / "results.json").read_text()) for run in runs)
    assert two["validation"] == one["validation"]
    assert two["validation"]["count"] == 45  # No multiple of the batch.
    one, two = (json.loads((run / "answers.json").read_text()) for run in runs)
    assert two == [
        found | {key: pytest.approx(found[key], abs=2e-4) for key in ("score", "photo_shares")}
        for found in one
    ]


def test_each_photo_is_extracted_once(runs):
    shards = (runs[1] / "store").glob("*.safetensors")
    stored = Counter(name for shard in shards for name in [*safe_open(shard, "numpy").keys()])
    assert set(stored.values()) == {1}


def test_each_file_has_one_writer(runs):
    first, second = (
        {path for path in (runs[1] / f"written-{rank}").read_text().split() if ".lock" not in path}
        for rank in (0, 1)
    )
    assert any(path.endswith("answers.json") for path in first)
    assert any(path.endswith("rng_state_1.pth") for path in second)
    assert not [path for path in first & second if path.startswith(str(runs[1]))]


def test_accelerate_reads_the_config_for_several_machines():
    config = load_config_from_file(str(ROOT / "recipes" / "accelerate" / "machines.yaml"))
    assert (config.distributed_type, config.num_machines) == ("MULTI_GPU", 2)


def test_two_processes_teach_a_chat_model_what_one_does(runs):
    """Every answer has as many tokens here, so the mean of the processes' means is the mean."""
    folders = [folder / "writer" for folder in runs[:2]]
    adapters = (load_file(folder / "adapter_model.safetensors") for folder in folders)
    torch.testing.assert_close(*adapters, atol=1e-5, rtol=1e-3)
    one, two = (json.loads((folder / "results.json").read_text())["history"] for folder in folders)
    assert [row["eval_accuracy"] for row in one] == [row["eval_accuracy"] for row in two]
