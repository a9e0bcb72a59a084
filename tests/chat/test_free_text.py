"""`--free_text`: training, its folder, resuming and publishing."""

import json
import shutil

import pytest
import torch
import transformers as hf
from huggingface_hub import HfApi
from peft import AutoPeftModel, LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from test_chat import load, plain_inputs
from tiny_chats import FAMILIES, with_reasoning

from isvqa_hf import ChatPredictor, Example, IsvqaError, IsvqaPredictor
from isvqa_hf.chat.loading import open_chat
from isvqa_hf.chat.trainer import ChatTrainer, answers_to_teach
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.sources import read_examples


@pytest.fixture(scope="module")
def train(isvqa, rooms, tiny_chat):
    def train(folder, *flags, family="idefics3"):
        flags = ["--model_name_or_path", tiny_chat(family), "--max_steps", 2, *flags]
        flags = ["--train_file", rooms / "train.csv", "--max_new_tokens", 3, *flags]
        return isvqa("train", "--free_text", "--precision", "fp32", "--output_dir", folder, *flags)

    return train


@pytest.fixture(scope="module")
def tuned(train, rooms, tmp_path_factory):
    flags = ["--validation_file", rooms / "validation.csv", "--eval_steps", 75, "--max_steps", 150]
    result = train(folder := tmp_path_factory.mktemp("tuned"), *flags, "--learning_rate", 5e-3)
    assert result.code == 0, result.err
    return folder


def adapters(folder):
    return load_file(folder / "adapter_model.safetensors")


def test_it_learns_to_look_and_gets_a_report_and_a_card(tuned, isvqa, rooms, tmp_path):
    scores = json.loads((tuned / "results.json").read_text())["validation"]
    assert (
        scores["accuracy"] > 80 > 50 > max(scores["swapped_accuracy"], scores["untuned_accuracy"])
    )
    data = ["--data", rooms / "validation.csv", "--output", tmp_path / "report.html"]
    report = isvqa("report", tuned, *data, "--json").json
    assert report["verdict"]["headline"] == "It looks."
    assert report["accuracy"]["value"] == pytest.approx(scores["accuracy"])
    assert report["leaks"] == {"training": 0, "validation": 36}
    card = (tuned / "README.md").read_text()
    assert f"| accuracy | {scores['accuracy']:.2f} |" in card
    assert str(tuned.parent) not in card
    assert isvqa(
        "ask", tuned, "what color is the left wall?", rooms / "1_0.png", "--max_error", 0.5
    ).out


def test_it_learns_as_well_on_a_thinking_template(train, isvqa, tiny_chat, rooms, tmp_path):
    base = with_reasoning(shutil.copytree(tiny_chat("idefics3"), tmp_path / "base"), True)
    flags = ["--validation_file", rooms / "validation.csv", "--eval_steps", 150, "--max_steps", 150]
    flags += ["--learning_rate", 5e-3]
    result = train(tmp_path / "m", *flags, "--model_name_or_path", base)
    assert result.code == 0, result.err
    scores = json.loads((tmp_path / "m" / "results.json").read_text())["validation"]
    assert scores["accuracy"] > 80


def test_plain_transformers_and_peft_open_the_folder(tuned, rooms, tiny_chat):
    examples = read_examples(rooms / "validation.csv")[:6]
    ours = [
        found["answer"]
        for found in ChatPredictor.from_pretrained(tuned, "cpu", "fp32").predict(examples)
    ]
    assert len(set(ours)) > 1
    colors = " | ".join(Checklist.read(tuned).kind_of(examples[0].question).answers)
    assert not hf.AutoProcessor.from_pretrained(tuned).image_processor.do_image_splitting
    stock = hf.AutoModelForImageTextToText.from_pretrained
    with_peft = PeftModel.from_pretrained(stock(tiny_chat("idefics3")), tuned)
    for model in (stock(tuned), with_peft, AutoPeftModel.from_pretrained(tuned)):
        for example, answer in zip(examples, ours, strict=True):
            wording = f"{example.question}\nGive a very brief answer.\nAnswer with one of: {colors}"
            processor, inputs = plain_inputs(tiny_chat("idefics3"), example, False, wording)
            said = model.generate(**inputs, max_new_tokens=3, eos_token_id=4)
            start = inputs["input_ids"].shape[1]
            assert processor.decode(said[0, start:], skip_special_tokens=True) == answer
    with pytest.raises(IsvqaError, match="ChatPredictor"):
        IsvqaPredictor.from_pretrained(tuned)


@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_every_family_trains_and_answers(train, isvqa, rooms, tmp_path, family):
    flags = [
        "--metric_for_best_model",
        "loss",
        "--no_untuned_fallback",
        "--validation_fraction",
        0.05,
    ]
    result = train(tmp_path, *flags, "--max_steps", 3, family=family)
    assert result.code == 0, result.err
    assert ("plain path" in result.err) == (family == "vipllava")
    assert "validation loss" in result.err
    assert all(weights.any() for weights in adapters(tmp_path).values())
    assert isvqa("ask", tmp_path, "what?", rooms / "1_0.png", "--json").json["answers"]


def test_stock_flags_and_other_precisions_work(train, isvqa, rooms, tmp_path):
    flags = ["--precision", "bf16", "--dataloader_num_workers", 2, "--folds", 2]
    result = train(tmp_path, *flags, "--gradient_accumulation_steps", 2)
    assert "cross-validated in 2 parts" in result.out, result.err
    assert isvqa("ask", tmp_path, "what?", rooms / "1_0.png", "--precision", "bf16").code == 0


def test_activation_checkpointing_gives_the_same_adapters(train, tmp_path):
    flags = ["--validation_fraction", 0, "--optim", "sgd", "--learning_rate", 0.1]
    assert train(tmp_path / "a", *flags).code == 0
    assert "plain path" in train(tmp_path / "b", *flags, "--activation_checkpointing").err
    torch.testing.assert_close(adapters(tmp_path / "a"), adapters(tmp_path / "b"))


def test_a_stopped_run_ends_with_the_same_adapters(train, tmp_path, monkeypatch):
    flags = [
        "--max_steps",
        6,
        "--save_steps",
        2,
        "--no_untuned_fallback",
        "--validation_fraction",
        0.05,
    ]
    assert train(tmp_path / "whole", *flags).code == 0
    step = ChatTrainer.training_step

    def stopping(trainer, *args):
        if trainer.state.global_step == 3:
            raise KeyboardInterrupt
        return step(trainer, *args)

    with monkeypatch.context() as patch:
        patch.setattr(ChatTrainer, "training_step", stopping)
        assert train(tmp_path / "broken", *flags).code == 130
    assert "free_text True, not False" in train(tmp_path / "broken", "--free_text", "false").error
    assert "instruction" in train(tmp_path / "broken", *flags, "--instruction", "none").error
    assert "resuming from step 2" in train(tmp_path / "broken", *flags).err
    whole, broken = adapters(tmp_path / "whole"), adapters(tmp_path / "broken")
    torch.testing.assert_close(whole, broken, atol=0, rtol=0)


def test_it_goes_on_from_its_own_folder(tuned, isvqa, rooms, tmp_path):
    flags = ["--train_file", rooms / "validation.csv", "--max_steps", 1, "--learning_rate", 0]
    result = isvqa("train", "--model_name_or_path", tuned, *flags, "--output_dir", tmp_path)
    assert result.code == 0, result.err
    torch.testing.assert_close(adapters(tmp_path), adapters(tuned))
    seen, before = (json.loads((f / "seen_photos.json").read_text()) for f in (tmp_path, tuned))
    assert set(seen["training"]) > set(before["training"])


def test_another_tool_s_adapters_are_audited_too(tiny_chat, rooms, tmp_path):
    stock = hf.AutoModelForImageTextToText.from_pretrained(folder := tiny_chat("llava"))
    config = LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    (theirs := get_peft_model(stock, config)).save_pretrained(tmp_path)
    [example] = read_examples(rooms / "validation.csv")[:1]
    processor, inputs = plain_inputs(folder, example, False)
    said = theirs.generate(**inputs, max_new_tokens=5)[0, inputs["input_ids"].shape[1] :]
    found = [
        load(name, max_new_tokens=5).predict([example])[0]["answer"] for name in (folder, tmp_path)
    ]
    assert found[0] != found[1] == processor.decode(said, skip_special_tokens=True).strip()


def test_another_tool_s_adapters_bring_their_processor_from_the_hub(tiny_chat, hub, tmp_path):
    """In the older layout, which has a file for the image processor alone."""
    base = tiny_chat("idefics3")
    stock = hf.AutoModelForImageTextToText.from_pretrained(base)
    get_peft_model(stock, LoraConfig(target_modules=["q_proj"])).save_pretrained(tmp_path)
    hf.AutoProcessor.from_pretrained(base).save_pretrained(tmp_path)
    settings = json.loads((tmp_path / "processor_config.json").read_text())
    images = settings.pop("image_processor") | {"image_mean": [0.1] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(images))
    (tmp_path / "processor_config.json").write_text(json.dumps(settings))
    (tmp_path / "README.md").unlink()
    HfApi().create_repo("other/adapters")
    HfApi().upload_folder(repo_id="other/adapters", folder_path=tmp_path)
    assert load("other/adapters").processor.stock.image_processor.image_mean[0] == 0.1


def test_the_folder_keeps_the_video_settings_that_auto_processor_demands(tiny_chat, tmp_path):
    base = shutil.copytree(tiny_chat("qwen2_5_vl"), tmp_path / "base")
    video = {"video_processor_type": "Qwen2VLVideoProcessor", "max_frames": 7}
    (base / "video_preprocessor_config.json").write_text(json.dumps(video))
    load(base).processor.save_pretrained(saved := tmp_path / "saved")
    assert json.loads((saved / "processor_config.json").read_text())["video_processor"] == video


@pytest.mark.parametrize("has_switch", [True, False])
def test_a_thinking_template_is_taught_and_asked_alike(tiny_chat, tmp_path, has_switch):
    """Its reasoning is closed in the prompt, whose tokens are the same before an answer."""
    folder = with_reasoning(shutil.copytree(tiny_chat("idefics3"), tmp_path / "m"), has_switch)
    _, processor, _ = open_chat(str(folder), "fp32", torch.device("cpu"), is_trainable=True)
    prompt, reply = processor.prompt("?", [0]), processor.reply("Red")
    assert "</think>" in prompt
    assert (prompt + reply.text).endswith("assistant\n<think>\n\n</think>\n\nRed<end>\n")
    assert processor.token_ids(prompt + reply.text)[: -reply.scored] == processor.token_ids(prompt)


def test_it_is_published_without_paths_or_rare_wording(
    train, tuned, isvqa, hub, rooms, tiny_chat, tmp_path
):
    assert "nobody else could open" in isvqa("push", tuned, "owner/local").error
    HfApi().create_repo("owner/base")
    HfApi().upload_folder(repo_id="owner/base", folder_path=tiny_chat("idefics3"))
    table = tmp_path / "train.csv"
    table.write_text((rooms / "train.csv").read_text() + "0_0.png,who lives here?,Quuxley\n")
    flags = ["--train_file", table, "--image_root", rooms, "--model_name_or_path", "owner/base"]
    flags += ["--push_to_hub", "--hub_model_id", "owner/rooms", "--validation_fraction", 0]
    result = train(tmp_path / "model", *flags)
    assert result.code == 0, result.err
    files = hub.repos["owner/rooms"].files
    assert {"adapter_config.json", "adapter_model.safetensors", "README.md"} <= files.keys()
    for private in ("Quuxley", "who lives", str(tmp_path.parent), "isvqa-tests-"):
        assert not [name for name, content in files.items() if private.encode() in content]
    asked = "what color is the left wall?", rooms / "1_0.png", rooms / "1_1.png", "--json"
    assert isvqa("ask", "owner/rooms", *asked).json == isvqa("ask", tmp_path / "model", *asked).json


def test_it_is_taught_one_spelling_or_a_letter():
    rows = [
        (("yes",), ()),
        (("Yes.",), ()),
        (("yes",), ()),
        (("2", "red", "Red"), ()),
        (("dog",), ("cat", "dog")),
    ]
    examples = [Example("", "is it?", ("a",), answers, options=own) for answers, own in rows]
    assert answers_to_teach(examples) == ["yes", "yes", "yes", "red", "B"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--losses rubi", "--losses is for models that choose"),
        ("--backbone blip", "--backbone is for"),
        ("--max_answers 9", "--max_answers is for"),
        ("--lora_rank 0", "trains adapters"),
        ("--label_smoothing_factor 0.1", "does not smooth"),
        ("--push_to_hub --hub_model_id owner/a", "nobody else could open"),
        ("--free_text false --image_tiles", "is for --free_text"),
    ],
)
def test_what_cannot_apply_is_refused(train, tmp_path, flags, message):
    assert message in train(tmp_path, *flags.split()).error


def test_a_model_that_cannot_chat_is_refused(train, tiny_bert, tmp_path):
    assert "does not chat" in train(tmp_path, "--model_name_or_path", tiny_bert).error
