"""A run survives kills, a full disk and a diverging loss. ISVQA_KILLS=20 kills more often."""

import json
import math
import os
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import ROOT
from filelock import FileLock
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoProcessor

from isvqa_hf import IsvqaError, IsvqaForQuestionAnswering, IsvqaPredictor, IsvqaTrainer
from isvqa_hf.modeling.losses.ensembles import Rubi
from isvqa_hf.training import checkpoints
from isvqa_hf.training.output import describe_run
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.utils import checksums
from isvqa_hf.utils.model_folder import weight_files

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
    length = ["--max_steps", STEPS, "--validation_fraction", 0.05]

    def train(*flags, name="model"):
        return isvqa("train", *quick, *length, "--output_dir", tmp_path / name, *flags)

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
        patch.setattr("isvqa_hf.training.base.write_model_card", interrupt)
        assert train(*flags).code == 130
    (tmp_path / "model").rename(tmp_path / "moved")
    assert f"resuming from step {STEPS}" in train(*flags, name="moved").err
    assert_same_weights(tmp_path / "moved", tmp_path / "unbroken")
    assert sorted(os.listdir(tmp_path / "moved")) == sorted(os.listdir(tmp_path / "unbroken"))


def test_adapters_resume_too(isvqa, rooms, tiny_vlm, after_step, tmp_path):
    recipe = ROOT / "recipes" / "smolvlm.yaml"
    flags = ["train", recipe, "--model_name_or_path", tiny_vlm, "--max_steps", 5, "--output_dir"]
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

    monkeypatch.setattr("isvqa_hf.training.base.set_seed", other_run_ends)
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


def test_a_checkpoint_without_a_seal_resumes_by_name_as_in_version_1(train, tmp_path):
    flags = ["--save_total_limit", 9, "--load_best_model_at_end", "false"]
    train(*flags, name="old")
    old = shutil.copytree(tmp_path / "old" / "checkpoint-6", tmp_path / "model" / "checkpoint-6")
    (old / "whole.json").unlink()
    rewrite(old / "config.json", lambda config: config | {"format_version": 1})
    flags += ["--resume_from_checkpoint", old]
    assert "one_way False, not True" in train("--one_way", *flags).error
    assert train(*flags).code == 0
    assert_same_weights(tmp_path / "model", tmp_path / "old")


def flip_a_bit(path, place=-9):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_only_checkpoint_is_kept_whatever_it_has_lost(train, after_step, tmp_path):
    after_step(8, interrupt)
    train()
    checkpoint = tmp_path / "model" / "checkpoint-6"
    whole = files_in(checkpoint)
    weights = weight_files(checkpoint)[0].name
    mishaps = [(Path.unlink, "lacks", name) for name in ("whole.json", "priors.json", weights)]
    mishaps += [(flip_a_bit, "has a damaged", name) for name in ("optimizer.pt", weights)]
    for mishap, words, name in mishaps:
        mishap(checkpoint / name)
        left = files_in(checkpoint)
        assert f"checkpoint-6 {words} {name}" in train().error
        assert files_in(checkpoint) == left
        (checkpoint / name).write_bytes(whole[checkpoint / name])
    assert "resuming from step 6" in train().err


def test_a_checkpoint_of_the_model_alone_is_kept(train, after_step, tmp_path):
    after_step(8, interrupt)
    train("--save_only_model")
    assert "--save_only_model leaves out" in train("--save_only_model").error
    start = ["--model_name_or_path", tmp_path / "model" / "checkpoint-6", "--max_steps", 1]
    assert train(*start, name="further").code == 0


def test_a_damaged_checkpoint_gives_way_to_an_earlier_one(train, after_step, tmp_path):
    train(name="unbroken")
    after_step(14, interrupt)
    train("--save_total_limit", 2)
    flip_a_bit(tmp_path / "model" / "checkpoint-12" / "optimizer.pt")
    assert "resuming from step 6" in train().err
    assert_same_weights(tmp_path / "model", tmp_path / "unbroken")


def test_a_stale_later_checkpoint_is_deleted_before_a_new_one(tmp_path):
    for step in (2, 4, 6, 8, 100):
        (tmp_path / f"checkpoint-{step}").mkdir()
    checkpoints.rotate(tmp_path / "checkpoint-8", 3, [str(tmp_path / "checkpoint-2"), None])
    assert sorted(os.listdir(tmp_path)) == ["checkpoint-2", "checkpoint-6", "checkpoint-8"]


def test_a_run_goes_on_where_auto_chooses_another_precision(train, after_step, monkeypatch):
    monkeypatch.setattr("isvqa_hf.utils.hardware._has_native_bf16", lambda device: True)
    after_step(8, interrupt)
    assert "Computing in bf16" in train("--precision", "auto").err
    monkeypatch.setattr("isvqa_hf.utils.hardware._has_native_bf16", lambda device: False)
    log = train("--precision", "auto").err
    assert "Computing in fp32" in log
    assert "resuming from step 6" in log


def test_other_features_are_not_resumed_into(tmp_path):
    arguments = parse_arguments(["--train_file", "t.csv", "--output_dir", str(tmp_path)])
    checkpoints.seal(tmp_path, describe_run(*arguments, [], {}) | {"features": "a"})
    checkpoints.require_same_run(tmp_path, describe_run(*arguments, [], {}) | {"features": "a"})
    with pytest.raises(IsvqaError, match="trained with other features"):
        checkpoints.require_same_run(tmp_path, describe_run(*arguments, [], {}) | {"features": "b"})


def test_a_resume_reads_each_file_once_to_check_it(train, after_step, tmp_path, monkeypatch):
    after_step(8, interrupt)
    train()
    checksums._read_checksum.cache_clear()
    read, own = [], checksums.file_digest
    monkeypatch.setattr(checksums, "file_digest", lambda f, d: read.append(f.name) or own(f, d))
    files = {str(path) for path in tmp_path.glob("model/checkpoint-6/*")}
    after_step(7, interrupt)
    assert "resuming from step 6" in train().err
    assert sorted(read) == sorted(name for name in files if not name.endswith("whole.json"))


def test_damaged_weights_are_refused_by_every_loader(isvqa, train, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    flip_a_bit(folder / "model.safetensors")
    for load in (
        IsvqaPredictor.from_pretrained,
        IsvqaForQuestionAnswering.from_pretrained,
        IsvqaForQuestionAnswering.from_backbone,
        AutoModel.from_pretrained,
    ):
        with pytest.raises(IsvqaError, match=r"model\.safetensors is damaged"):
            load(folder)
    assert "is damaged" in isvqa("push", folder, "owner/rooms", "--dry_run").error

    save_file(load_file(folder / "model.safetensors"), folder / "model.safetensors")
    assert IsvqaPredictor.from_pretrained(folder)  # Another tool's change is no damage.
    flip_a_bit(folder / "extractor" / "model.safetensors")
    with pytest.raises(IsvqaError, match=r"extractor.model\.safetensors is damaged"):
        AutoProcessor.from_pretrained(folder)


@given(sizes=st.lists(st.integers(1, 9), min_size=1, max_size=3), place=st.integers(1, 4))
def test_a_checksum_changes_no_tensor_and_notices_a_changed_bit(tmp_path_factory, sizes, place):
    tensors = {f"t{number}": torch.arange(size) / 3 for number, size in enumerate(sizes)}
    save_file(tensors, path := tmp_path_factory.mktemp("weights") / "model.safetensors")
    checksums.add_checksums([path])
    torch.testing.assert_close(load_file(path), tensors, atol=0, rtol=0)
    assert checksums.is_intact(path)
    flip_a_bit(damaged := Path(shutil.copy(path, path.with_stem("copy"))), -place * sum(sizes))
    assert not checksums.is_intact(damaged)


def test_what_is_frozen_is_written_once(isvqa, hub, rooms, tiny_vlm, after_step, tmp_path):
    flags = ["train", "--model_name_or_path", tiny_vlm, "--train_file", rooms / "train.csv"]
    flags += ["--max_steps", 3, "--save_steps", 1, "--lora_rank", 2, "--output_dir"]
    after_step(3, interrupt)
    isvqa(*flags, tmp_path / "all", "--save_total_limit", 0)
    assert isvqa(*flags, tmp_path / "all", "--save_total_limit", 0).code == 0
    first, second, last = checkpoints.checkpoints_in(tmp_path / "all")
    for name in ("frozen.safetensors", "extractor/model.safetensors"):
        assert (first / name).samefile(second / name)
        assert (first / name).samefile(last / name)
    trained = load_file(last / "trained.safetensors")
    assert any("lora_A" in name for name in trained)
    assert not any("base_layer" in name for name in trained)

    shutil.rmtree(first)
    asked = "what color is the left wall?", rooms / "0_0.png"
    expected = IsvqaPredictor.from_pretrained(last)(*asked)
    assert IsvqaPredictor.from_pretrained(last.rename(tmp_path / "moved"))(*asked) == expected
    assert isvqa("push", tmp_path / "moved", "owner/checkpoint").code == 0
    assert IsvqaPredictor.from_pretrained("owner/checkpoint")(*asked) == expected

    assert isvqa(*flags, tmp_path / "model").code == 0
    left = [path.relative_to(tmp_path) for path in tmp_path.glob("model/**/*.safetensors")]
    assert sorted(map(str, left)) == [
        "model/extractor/model.safetensors",
        "model/model.safetensors",
    ]
    assert_same_weights(tmp_path / "model", tmp_path / "all")


def test_a_frozen_backbone_is_linked_into_the_finished_folder(isvqa, rooms, tiny_blip, tmp_path):
    flags = ["--model_name_or_path", tiny_blip, "--train_file", rooms / "train.csv"]
    flags += ["--max_steps", 1, "--save_total_limit", 2, "--no_untuned_fallback"]
    assert isvqa("train", *flags, "--output_dir", tmp_path).code == 0
    for name in ("frozen.safetensors", "extractor/model.safetensors"):
        assert (tmp_path / name).samefile(tmp_path / "checkpoint-1" / name)
    shutil.rmtree(tmp_path / "checkpoint-1")
    assert IsvqaPredictor.from_pretrained(tmp_path)("what?", rooms / "0_0.png")
