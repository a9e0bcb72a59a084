"""What a command makes of its surroundings: accelerate's config, transformers, a pipe."""

import os
import subprocess
import sys

import pytest
import torch
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import prepare_multi_gpu_env, prepare_simple_launcher_cmd_env
from transformers import Trainer

from isvqa_hf import ChatTrainer, IsvqaTrainer, IsvqaTrainingArguments
from isvqa_hf.training.loop import PRIVATE_HOOKS
from isvqa_hf.utils.hardware import best_device


@pytest.fixture
def launched(monkeypatch):
    """Sets the variables that `accelerate launch` gives its processes for these flags."""

    def launched(*flags, prepare=lambda args: prepare_simple_launcher_cmd_env(args)[1]):
        args, *_ = _validate_launch_command(launch_command_parser().parse_args([*flags, "x.py"]))
        for name, value in prepare(args).items():
            monkeypatch.setenv(name, value)

    return launched


@pytest.mark.parametrize("flags", [["--fsdp", "full_shard"], ["--deepspeed", "zero.json"]])
def test_sharding_is_refused_by_flag(isvqa, quick, tmp_path, flags):
    message = isvqa(
        "train", *quick, "--output_dir", tmp_path, "--no_weight_averaging", *flags
    ).error
    assert f"cannot be sharded, so leave out {flags[0]}" in message


def test_sharding_is_refused_by_accelerates_config(isvqa, quick, tmp_path, launched, monkeypatch):
    launched("--use_fsdp", "--main_process_port", "0", prepare=prepare_multi_gpu_env)
    train = ["train", *quick, "--output_dir", tmp_path]
    assert "leave out FSDP in accelerate's config" in isvqa(*train).error
    monkeypatch.delenv("ACCELERATE_USE_FSDP")
    monkeypatch.setenv("ACCELERATE_USE_DEEPSPEED", "true")
    assert "leave out DEEPSPEED in accelerate's config" in isvqa(*train).error


def test_launching_on_the_cpu_leaves_a_gpu_alone(launched, monkeypatch, tmp_path):
    launched("--cpu")
    with monkeypatch.context() as patch:
        patch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        assert best_device().type == "cpu"
        args = IsvqaTrainingArguments(str(tmp_path))
        assert (args.use_cpu, args.device.type, args.dataloader_num_workers) == (True, "cpu", 0)
        patch.setenv("ACCELERATE_USE_CPU", "False")
        assert best_device().type == "cuda"


@pytest.mark.parametrize(
    ("config", "flag", "expected"),
    [("bf16", "fp32", "no"), ("fp16", "bf16", "bf16"), ("bf16", "auto", "bf16")],
)
def test_the_precision_flag_wins_over_accelerates_config(
    isvqa, quick, tmp_path, launched, monkeypatch, config, flag, expected
):
    def step(trainer, *args):
        used.append(trainer.accelerator.mixed_precision)
        raise KeyboardInterrupt

    used = []
    launched("--cpu", "--mixed_precision", config)
    monkeypatch.setattr(IsvqaTrainer, "training_step", step)
    threads = ["--cpu_threads", torch.get_num_threads()]  # Or later tests would get others.
    isvqa("train", *quick, *threads, "--output_dir", tmp_path, "--precision", flag)
    assert used == [expected]


@pytest.mark.parametrize("name", PRIVATE_HOOKS)
def test_training_fails_at_once_without_a_private_hook(isvqa, quick, tmp_path, monkeypatch, name):
    monkeypatch.delattr(Trainer, name)
    assert f"has no Trainer.{name}," in isvqa("train", *quick, "--output_dir", tmp_path).error


@pytest.mark.parametrize("trainer", [IsvqaTrainer, ChatTrainer])
def test_every_private_override_is_checked(trainer):
    overridden = {
        name
        for name in vars(Trainer)
        if name[0] == "_"
        and name[1] != "_"
        and getattr(trainer, name) is not getattr(Trainer, name)
    }
    assert overridden == set(PRIVATE_HOOKS)


@pytest.mark.parametrize("command", ["--help", "check d.csv --no_photos"])
def test_a_reader_that_has_had_enough_causes_no_error(tmp_path, command):
    (tmp_path / "d.csv").write_text("image,question,answer\na,q,x")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "isvqa_hf", *command.split()],
        cwd=tmp_path,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
        stdout=writer,
        stderr=subprocess.PIPE,
        check=False,
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="the variable is that of GNU's OpenMP")
def test_a_command_limits_spinning_before_torch_loads():
    script = "from isvqa_hf.cli import main; main([]); import torch"
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("OMP_", "GOMP_"))}
    env = plain | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, check=True)
    assert b"GOMP_SPINCOUNT = '1000'" in done.stderr
