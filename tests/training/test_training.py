import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
import transformers as hf
from conftest import ROOT
from safetensors.torch import load_file

from isvqa_hf import AnswerPriors, IsvqaConfig, IsvqaPredictor
from isvqa_hf.data.answers import choose_answers
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.utils import hardware


def results(folder):
    return json.loads((folder / "results.json").read_text())


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture
def train(isvqa, quick, tmp_path):
    def train(*flags, name="model"):
        result = isvqa("train", *quick, "--output_dir", tmp_path / name, *flags)
        assert result.code == 0, result.err
        return tmp_path / name

    return train


def test_model_learns_to_look_at_the_right_view(trained):
    validation = results(trained)["validation"]
    assert validation["accuracy"] > 90
    assert validation["swapped_accuracy"] < 60
    assert validation["guessing_accuracy"] == pytest.approx(100 / 3)


def test_every_evaluation_has_accuracy_and_lp(trained):
    history = results(trained)["history"]
    assert [entry["step"] for entry in history] == [80, 160, 240]
    assert all({"eval_accuracy", "eval_lp_score", "eval_loss"} <= set(entry) for entry in history)


def test_trainer_score_and_both_exports_agree_exactly(train, isvqa, rooms, tmp_path):
    # Shuffled, so that evaluation has to put its answers back in order.
    header, *rows = (rooms / "validation.csv").read_text().splitlines()
    data = tmp_path / "shuffled.csv"
    data.write_text("\n".join([header, *rows[::2], *rows[::-2]]))
    files = ["--image_root", rooms]
    model = train("--validation_file", data, *files, "--max_steps", 30, "--learning_rate", 3e-3)
    expected = results(model)["validation"]
    del expected["swapped_accuracy"], expected["interval"]
    assert 34 < expected["accuracy"] < 100
    assert expected["accuracy"] == max(
        entry["eval_accuracy"] for entry in results(model)["history"]
    )
    for output in (tmp_path / "p.json", tmp_path / "p.csv"):
        isvqa("predict", model, "--data", data, *files, "--output", output)
        flags = ["--predictions", output, "--data", data, "--train_file", rooms / "train.csv"]
        assert isvqa("score", *flags, "--json").json == expected


def test_the_best_checkpoint_is_the_one_kept(train):
    # The highest loss comes first, so "best" is not "last" here.
    flags = ["--metric_for_best_model", "loss", "--greater_is_better", "true", "--eval_steps", 10]
    model = train(*flags, "--max_steps", 40, "--learning_rate", 3e-3, "--save_total_limit", 2)
    worst = max(results(model)["history"], key=lambda entry: entry["eval_loss"])["step"]
    assert worst != 40
    assert {p.name for p in model.glob("checkpoint-*")} == {f"checkpoint-{worst}", "checkpoint-40"}
    torch.testing.assert_close(weights(model), weights(model / f"checkpoint-{worst}"))


def test_the_later_checkpoint_wins_a_tie(train):
    model = train("--learning_rate", 0, "--eval_steps", 2, "--save_total_limit", 2)
    state = json.loads((model / "checkpoint-4" / "trainer_state.json").read_text())
    assert state["best_global_step"] == 4


def test_seed_decides_the_weights(train):
    first, again, other = (
        weights(train("--seed", seed, name=name))
        for name, seed in zip("abc", (1, 1, 2), strict=True)
    )
    torch.testing.assert_close(first, again, atol=0, rtol=0)
    assert not torch.equal(first["head.classifier.weight"], other["head.classifier.weight"])


def test_vocabulary_comes_from_training_alone_in_the_users_spelling(train, rooms, tmp_path):
    data = tmp_path / "validation.csv"
    data.write_text("image,question,answer\n45_0.png,what?,pink\n45_0.png,and?,red\n")
    model = train("--validation_file", data, "--image_root", rooms)
    assert set(IsvqaPredictor.from_pretrained(model).processor.answers) == {"Red", "green", "blue"}


PLAIN = [
    *("--hidden_dropout_prob", 0, "--answer_dropout_prob", 0, "--validation_fraction", 0),
    *("--optim", "sgd", "--learning_rate", 0.1, "--max_grad_norm", 0),
]


@pytest.mark.parametrize(
    "flags",
    [
        ["--per_device_train_batch_size", 4, "--gradient_accumulation_steps", 4],
        ["--activation_checkpointing", "true"],
        ["--dataloader_num_workers", 4, "--dataloader_prefetch_factor", 3],
    ],
)
def test_flags_that_must_not_change_the_update(train, flags):
    expected = weights(train(*PLAIN, name="plain"))
    torch.testing.assert_close(weights(train(*PLAIN, *flags)), expected, atol=1e-5, rtol=0)


def test_the_kept_weights_are_the_average_with_step_t_weighing_t(train):
    flags = [*PLAIN, "--max_steps", 3, "--save_steps", 1, "--save_total_limit", 3]
    plain = train(*flags, "--no_weight_averaging", name="plain")
    steps = [weights(plain / f"checkpoint-{step}") for step in (1, 2, 3)]
    expected = {
        name: (steps[0][name] + 2 * steps[1][name] + 3 * steps[2][name]) / 6 for name in steps[0]
    }
    torch.testing.assert_close(weights(train(*flags)), expected, atol=1e-6, rtol=0)


def test_rare_answers_are_left_out_only_where_there_are_many():
    priors = AnswerPriors({"what": {f"x{n}": 2 if n < 250 else 1 for n in range(300)}})
    few = AnswerPriors({"what": {"x": 5, "y": 2, "z": 1}})
    assert len(choose_answers(priors, most=3000, min_count=None)) == 250
    assert len(choose_answers(priors, most=280, min_count=1)) == 280
    assert choose_answers(few, most=3000, min_count=None) == ["x", "y", "z"]
    assert choose_answers(few, most=3000, min_count=2) == ["x", "y"]


def test_resuming_ends_with_the_weights_of_an_unbroken_run(train, tmp_path):
    flags = [
        "--max_steps",
        9,
        "--save_steps",
        4,
        "--save_total_limit",
        5,
        "--validation_fraction",
        0,
    ]
    unbroken = train(*flags, name="unbroken")
    checkpoint = shutil.copytree(unbroken / "checkpoint-4", tmp_path / "model" / "checkpoint-4")
    resumed = train(*flags, "--resume_from_checkpoint", checkpoint)
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


@pytest.mark.parametrize(
    "flags",
    [
        "--train_sampling_strategy group_by_length --neftune_noise_alpha 1",
        "--batch_eval_metrics --eval_do_concat_batches false --prediction_loss_only",
        "--eval_strategy no --save_strategy no",
        "--save_strategy best --eval_steps 2 --eval_on_start --metric_for_best_model lp_score",
    ],
)
def test_stock_flags_end_in_a_scored_model(train, flags):
    assert results(train(*flags.split()))["validation"]["count"] == 18


@pytest.mark.parametrize("backbone", ["lxmert", "visualbert"])
def test_starting_from_a_text_encoder(train, tiny_bert, backbone):
    model = train("--backbone", backbone, "--text_encoder", tiny_bert, "--precision", "bf16")
    predictor = IsvqaPredictor.from_pretrained(model)
    assert predictor.model.config.backbone == backbone
    closing = predictor.processor.question_format.closing_ids
    assert closing == ([4, 3] if backbone == "visualbert" else [3])  # [MASK] and [SEP]
    table = weights(tiny_bert)["embeddings.word_embeddings.weight"]
    assert torch.equal(predictor.model.get_input_embeddings().weight.cpu(), table)


def test_new_weights_learn_faster_than_loaded_ones(train, tiny_bert):
    flags = [
        "--text_encoder",
        tiny_bert,
        "--max_steps",
        1,
        "--warmup_steps",
        0,
        "--weight_decay",
        0,
    ]
    before = weights(train(*flags, "--learning_rate", 0, name="before"))
    after = weights(train(*flags, "--learning_rate", 1e-3, "--new_weights_lr_factor", 5))
    # Adam's first step moves a weight by its learning rate.
    for name, rate in [
        ("backbone.layers.0.attention.value.weight", 1e-3),
        ("head.classifier.weight", 5e-3),
    ]:
        assert (after[name] - before[name]).abs().max().item() == pytest.approx(rate, rel=0.01)


def test_starting_from_lxmert_with_an_answer_list(isvqa, quick, tiny_bert, tmp_path):
    config = hf.LxmertConfig(
        vocab_size=16, hidden_size=32, num_attention_heads=2, intermediate_size=8, num_qa_labels=4
    )
    hf.LxmertForQuestionAnswering(config).save_pretrained(tmp_path / "lxmert")
    (tmp_path / "answers.txt").write_bytes(b"<unk>\r\nblue\r\n\r\nred\r\n")
    flags = ["train", *quick, "--output_dir", tmp_path / "model"]
    flags += [
        "--model_name_or_path",
        tmp_path / "lxmert",
        "--answer_list",
        tmp_path / "answers.txt",
    ]
    assert "--tokenizer_name" in isvqa(*flags).error
    result = isvqa(*flags, "--tokenizer_name", tiny_bert)
    assert result.code == 0
    assert "2 of 3 answers" in result.err


def test_continuing_from_our_folder_keeps_what_it_knows(isvqa, trained, rooms, tmp_path):
    flags = ["train", "--train_file", rooms / "train.csv", "--output_dir", tmp_path]
    flags += ["--model_name_or_path", trained, "--max_steps", 1]
    assert "another extractor" in isvqa(*flags, "--extractor", "blobs").error
    assert isvqa(*flags, "--validation_file", rooms / "validation.csv").code == 0
    assert results(tmp_path)["validation"]["accuracy"] > 80


def test_a_diverging_run_stops_without_a_model(isvqa, quick, tmp_path):
    flags = ["--learning_rate", 1e30, "--output_dir", tmp_path]
    assert "Lower --learning_rate" in isvqa("train", *quick, *flags).error
    assert not (tmp_path / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("questions", "width", "epochs", "rate"),
    [(50, 128, 40, 3e-4), (640, 384, 20, 1e-4), (100_000, 768, 8, 5e-5)],
)
def test_defaults_follow_data_and_model(questions, width, epochs, rate):
    _, _, training = parse_arguments(["--train_file", "t", "--output_dir", "o"])
    training.fit_defaults(questions, IsvqaConfig(hidden_size=width))
    assert (training.num_train_epochs, training.learning_rate) == (epochs, pytest.approx(rate))


def test_flags_win_over_the_recipe(tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        "train_file: [q.json, a.json]\nlearning_rate: 3e-5\neval_strategy: no\nseed: 1\n"
        "validation_file:\nlr_scheduler_kwargs: {num_cycles: 2}\n"
    )
    data, _, training = parse_arguments([str(recipe), "--seed", "2", "--output_dir", "out"])
    assert (data.train_file, data.validation_file) == (["q.json", "a.json"], None)
    assert (training.learning_rate, training.eval_strategy, training.seed) == (3e-5, "no", 2)
    assert training.lr_scheduler_kwargs == {"num_cycles": 2}


@pytest.mark.parametrize(
    ("features", "expected"),
    [({"avx2": True}, "fp32"), ({"amx_bf16": True}, "bf16"), ({"avx512_bf16": True}, "bf16")],
)
def test_precision_follows_the_processor(monkeypatch, features, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    _, _, training = parse_arguments(["--train_file", "t", "--output_dir", "o", "--use_cpu"])
    assert (training.precision, training.bf16) == (expected, expected == "bf16")
    assert hardware.choose_precision("fp32", torch.device("cpu")) == "fp32"


def test_the_launchers_single_thread_is_undone(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    monkeypatch.setattr("psutil.cpu_count", lambda logical: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(6), raising=False)
    hardware.set_cpu_threads(None)
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "no")
    hardware.set_cpu_threads(None)
    hardware.set_cpu_threads(1)
    assert chosen == [6, 1]


def test_accelerate_launch_with_a_recipe(quick, tmp_path):
    (tmp_path / "recipe.yaml").write_text("backbone: visualbert\noutput_dir: model\n")
    launch = [sys.executable, "-m", "accelerate.commands.launch", ROOT / "recipes" / "finetune.py"]
    command = [str(word) for word in (*launch, "recipe.yaml", *quick)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Validation: ")
    assert "18 questions, exact rule" in done.stdout
    assert json.loads((tmp_path / "model" / "config.json").read_text())["backbone"] == "visualbert"
