"""A run survives kills, a full disk and a diverging loss. ISVQA_KILLS=20 kills more often."""

import json
import math
import os
import re
import resource
import shutil
import subprocess
import sys

import pytest
import torch
from conftest import ROOT
from filelock import FileLock
from safetensors.torch import load_file

from isvqa_hf import IsvqaPredictor, IsvqaTrainer
from isvqa_hf.modeling.losses.rubi import Rubi

KILLS = int(os.environ.get("ISVQA_KILLS", 3))
STEPS = 20  # Three epochs of six, and a part of a fourth.
# The best checkpoint is then an early one, so two are kept.
EARLY_BEST = ["--metric_for_best_model", "loss", "--greater_is_better", "true"]


def assert_same_weights(first, second):
    weights = (load_file(folder / "model.safetensors") for folder in (first, second))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_after_a_kill_the_same_command_ends_as_an_unbroken_run(quick, tmp_path):
    flags = [*quick, "--max_steps", STEPS, "--save_steps", 4, "--learning_rate", 3e-3, "--use_cpu"]
    command = [sys.executable, ROOT / "tests" / "kill_training.py", tmp_path, KILLS, *flags]
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    outcomes = list(map(json.loads, done.stdout.splitlines()))
    assert len(outcomes) == KILLS
    assert any(outcome["saved"] for outcome in outcomes)
    for number, outcome in enumerate(outcomes):
        log, saved = (tmp_path / f"{number}.log").read_text(), outcome["saved"]
        assert outcome["codes"] in ([-9, 0], [130, 0]), log
        assert_same_weights(tmp_path / str(number), tmp_path / "unbroken")
        assert (f"resuming from step {saved}\n" in log) == bool(saved)
        steps = re.findall(r"^moment step (\d+)", log, re.M)
        assert list(map(int, steps)) == list(range(saved + 1, STEPS + 1))


@pytest.fixture
def train(isvqa, quick, tmp_path):
    def train(*flags, name="model"):
        return isvqa("train", *quick, "--max_steps", STEPS, "--output_dir", tmp_path / name, *flags)

    return train


@pytest.fixture
def after_step(monkeypatch):
    """Has something happen once, as that step ends."""

    def after_step(number, event):
        def step(trainer, *args):
            loss = own_step(trainer, *args)
            if trainer.state.global_step + 1 == number:
                monkeypatch.setattr(IsvqaTrainer, "training_step", own_step)
                event()
            return loss

        own_step = IsvqaTrainer.training_step
        monkeypatch.setattr(IsvqaTrainer, "training_step", step)

    return after_step


def interrupt(*args, **kwargs):
    raise KeyboardInterrupt


@pytest.mark.parametrize("flags", [[], [*EARLY_BEST, "--gradient_accumulation_steps", 2]])
def test_a_run_stopped_while_it_finishes_takes_no_further_step(train, tmp_path, monkeypatch, flags):
    train(*flags, name="unbroken")
    with monkeypatch.context() as patch:
        patch.setattr("isvqa_hf.training.run.write_model_card", interrupt)
        assert train(*flags).code == 130
    (tmp_path / "model").rename(tmp_path / "moved")
    assert f"resuming from step {STEPS}" in train(*flags, name="moved").err
    assert_same_weights(tmp_path / "moved", tmp_path / "unbroken")
    assert sorted(os.listdir(tmp_path / "moved")) == sorted(os.listdir(tmp_path / "unbroken"))


def test_adapters_resume_too(isvqa, rooms, tiny_vlm, after_step, tmp_path):
    flags = ["train", "best", "--model_name_or_path", tiny_vlm, "--max_steps", 5, "--output_dir"]
    data = ["--train_file", rooms / "train.csv"]
    isvqa(*flags, tmp_path / "unbroken", *data)
    after_step(5, interrupt)
    isvqa(*flags, tmp_path / "model", *data)
    assert "resuming from step 3" in isvqa(*flags, tmp_path / "model", *data).err
    assert_same_weights(tmp_path / "model", tmp_path / "unbroken")


def test_timed_saves_and_loader_workers_change_no_weight(train, after_step, tmp_path, monkeypatch):
    train(name="unbroken")
    monkeypatch.setattr("isvqa_hf.training.checkpoints._SAVE_SECONDS", 0)
    after_step(10, interrupt)
    train()
    assert "resuming from step 9" in train("--dataloader_num_workers", 2).err
    assert_same_weights(tmp_path / "model", tmp_path / "unbroken")


@pytest.mark.parametrize("room", [100, 150_000, 300_000])  # No config, no weights, no optimizer.
def test_a_full_disk_costs_only_the_steps_since_the_last_save(train, after_step, tmp_path, room):
    train(name="unbroken")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    after_step(8, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])))
    try:
        result = train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "checkpoint-12 cannot be written" in result.error
    assert [path.name for path in tmp_path.glob("model/checkpoint-*")] == ["checkpoint-6"]
    assert "resuming from step 6" in train().err
    assert_same_weights(tmp_path / "model", tmp_path / "unbroken")


def test_other_data_or_settings_are_not_resumed_into(train, isvqa, after_step, rooms, tmp_path):
    after_step(8, interrupt)
    assert "same command goes on" in train().err
    assert "has not ended" in isvqa("ask", tmp_path / "model", "what?", rooms / "0_0.png").error
    assert "learning_rate None, not 0.5" in train("--learning_rate", 0.5).error
    assert "hidden_size 32, not 64" in train("--hidden_size", 64).error

    copy = shutil.copytree(rooms, tmp_path / "copy")
    moved = ["--train_file", copy / "train.csv", "--logging_steps", 3]
    for name, content in {
        "train.csv": (rooms / "train.csv").read_bytes().replace(b"Red", b"blue", 1),
        "0_0.png": (rooms / "45_0.png").read_bytes(),
    }.items():
        (copy / name).write_bytes(content)
        assert "other data" in train(*moved).error
        shutil.copy(rooms / name, copy)
    assert "resuming from step 6" in train(*moved).err
    assert "would overwrite" in train().error


def test_a_model_that_another_run_finishes_meanwhile_stays(train, tmp_path, monkeypatch):
    def other_run_ends(seed):
        (tmp_path / "model").mkdir()
        (tmp_path / "model" / "model.safetensors").write_text("theirs")

    monkeypatch.setattr("isvqa_hf.training.run.set_seed", other_run_ends)
    assert "would overwrite" in train().error
    assert (tmp_path / "model" / "model.safetensors").read_text() == "theirs"


def test_two_runs_do_not_share_a_folder(train, tmp_path):
    with FileLock(tmp_path / "model" / ".training.lock"):
        assert "Another run" in train().error


def test_a_loss_that_is_not_finite_is_named_and_the_good_checkpoint_stays(
    train, after_step, rooms, tmp_path, monkeypatch
):
    def spoilt(loss, context):
        terms = own(loss, context)
        return terms | {"rubi_question": terms["rubi_question"] * math.inf}

    own = Rubi.forward
    after_step(11, lambda: monkeypatch.setattr(Rubi, "forward", spoilt))
    message, good = train("--losses", "rubi").error, tmp_path / "model" / "checkpoint-6"
    assert "The rubi_question loss is not finite by step 12" in message
    assert str(good) in message
    assert IsvqaPredictor.from_pretrained(good)("what?", rooms / "0_0.png")[0]["score"] > 0


def rewrite(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_checkpoint_of_a_newer_format_is_refused(train, after_step, tmp_path):
    after_step(8, interrupt)
    train()
    rewrite(tmp_path / "model/checkpoint-6/whole.json", lambda old: old | {"format_version": 99})
    assert "Upgrade isvqa_hf" in train().error


def as_version_1(folder):
    added = """base_model one_way num_key_value_heads rope_theta tokens_per_image opening_ids
    before_image_ids after_image_ids lora_rank lora_layers answer_cue region_budget""".split()
    for name in ("config.json", "processor_config.json"):
        rewrite(folder / name, lambda old: {k: v for k, v in old.items() if k not in added})
    rewrite(folder / "config.json", lambda old: old | {"format_version": 1})
    (folder / "whole.json").unlink(missing_ok=True)
    return folder


def test_models_and_checkpoints_of_version_1_open(train, rooms, tmp_path):
    flags = ["--save_total_limit", 9, "--load_best_model_at_end", "false"]
    train(*flags, name="old")
    asked = "what color is the left wall?", rooms / "0_0.png"
    before = IsvqaPredictor.from_pretrained(tmp_path / "old")(*asked)
    assert IsvqaPredictor.from_pretrained(as_version_1(tmp_path / "old"))(*asked) == before

    old = shutil.copytree(tmp_path / "old" / "checkpoint-6", tmp_path / "model" / "checkpoint-6")
    flags += ["--resume_from_checkpoint", as_version_1(old)]
    assert "one_way False, not True" in train("--one_way", *flags).error
    assert train(*flags).code == 0
    assert_same_weights(tmp_path / "model", tmp_path / "old")
