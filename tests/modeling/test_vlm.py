"""The `vlm` backbone equals transformers' plain computation, and LoRA changes only what it may."""

import json
import re

import pytest
import torch
import transformers as hf
from PIL import Image
from safetensors.torch import load_file
from tiny import assert_close, batch

from isvqa_hf import IsvqaForQuestionAnswering, IsvqaPredictor, IsvqaProcessor, load_annotations
from isvqa_hf.modeling.backbones.smolvlm.extractor import ImageTokenExtractor
from isvqa_hf.processing.batching import pad_sets
from isvqa_hf.records import RegionSet

ANSWERS = ["red", "green", "blue", "red_green"]
QUESTIONS = ["what color is the left wall", "what is red?", "what color"]
SENTENCES = ["What color is the left wall?", "What is red?", "What color?"]


@pytest.fixture(scope="module")
def stock(tiny_vlm):
    return hf.AutoModelForImageTextToText.from_pretrained(tiny_vlm).eval()


@pytest.fixture(scope="module")
def photos():
    torch.manual_seed(0)
    return [Image.fromarray(a) for a in torch.randint(256, (3, 16, 16, 3)).byte().numpy()]


def test_shared_images_give_the_plain_logits_and_gradients(tiny_vlm, stock, photos):
    ours = IsvqaForQuestionAnswering.from_backbone(tiny_vlm, answers=ANSWERS, lora_rank=0)
    extractor, theirs = ImageTokenExtractor.create(str(tiny_vlm)), hf.AutoProcessor
    theirs = theirs.from_pretrained(tiny_vlm)
    form = ours.backbone.question_format(theirs.tokenizer)
    processor = IsvqaProcessor(theirs.tokenizer, extractor, ANSWERS, question_format=form)
    sets, set_index = [photos[:2], photos[2:]], [0, 1, 0]
    inputs = pad_sets([RegionSet.stitch(extractor.extract_all(part)) for part in sets])
    logits = ours(
        **processor.encode_questions(QUESTIONS), **inputs, set_index=torch.tensor(set_index)
    )

    plain = []
    for text, own in zip(SENTENCES, map(sets.__getitem__, set_index), strict=True):
        prompt = f"<start>User:{'<image>' * len(own)}{text} Answer:"
        plain.append(stock(**theirs(text=prompt, images=own, return_tensors="pt")).logits[0, -1])
    plain = torch.stack(plain)[:, theirs.tokenizer.convert_tokens_to_ids(["Red", "Green", "Blue"])]
    close = {"atol": 0.02, "rtol": 0.02}  # The store keeps the image tokens in float16.
    torch.testing.assert_close(logits.logits[:, :3], plain, **close)

    key = [
        own.layers[0].self_attn.k_proj for own in (ours.backbone.decoder, stock.model.text_model)
    ]
    [found], [expected] = (
        torch.autograd.grad(scores[:, :3].square().sum(), layer.weight)
        for scores, layer in zip((logits.logits, plain), key, strict=True)
    )
    assert (found - expected).norm() < 0.01 * expected.norm()


def test_activation_checkpointing_changes_no_logit(tiny_vlm):
    ours = IsvqaForQuestionAnswering.from_backbone(tiny_vlm, answers=ANSWERS, answer_dropout_prob=0)
    inputs = {"input_ids": batch()["input_ids"] % 16, "attention_mask": batch()["attention_mask"]}
    inputs |= {"region_features": torch.randn(2, 8, 32), "region_boxes": torch.rand(2, 8, 4)}
    inputs |= {"region_mask": torch.arange(8) < torch.tensor([[8], [4]])}
    expected = ours(**inputs, set_index=batch()["set_index"]).logits
    ours.train().activation_checkpointing_enable()
    assert ours.backbone.decoder.gradient_checkpointing
    assert_close(ours(**inputs, set_index=batch()["set_index"]).logits, expected)


def test_an_answer_of_several_tokens_starts_from_their_mean(tiny_vlm, stock):
    ours = IsvqaForQuestionAnswering.from_backbone(tiny_vlm, answers=["red_wall", "blue"])
    ids = hf.AutoTokenizer.from_pretrained(tiny_vlm).convert_tokens_to_ids(["Red", "wall"])
    assert_close(ours.head.classifier.weight[0], stock.lm_head.weight[ids].mean(0))


@pytest.fixture
def train(isvqa, rooms, tiny_vlm, tmp_path):
    def train(*flags, name="model"):
        flags = ["--model_name_or_path", tiny_vlm, "--max_steps", 2, *flags]
        return isvqa(
            "train", "--train_file", rooms / "train.csv", "--output_dir", tmp_path / name, *flags
        )

    return train


def test_it_learns_to_look_and_gets_a_report(train, isvqa, rooms, tmp_path):
    flags = ["--validation_file", rooms / "validation.csv", "--eval_steps", 100]
    result = train(*flags, "--max_steps", 100, "--learning_rate", 2e-3)
    assert result.code == 0, result.err
    data = ["--data", rooms / "validation.csv", "--output", tmp_path / "report.html"]
    assert isvqa("report", tmp_path / "model", *data).out.startswith("It looks.")
    predictor = IsvqaPredictor.from_pretrained(tmp_path / "model")
    walls = [rooms / "1_0.png", rooms / "1_1.png"]
    assert predictor("what color is the left wall", walls)[0]["answer"] == "green"
    assert train("--model_name_or_path", tmp_path / "model", name="more").code == 0


@pytest.mark.parametrize("loss", ["score_regularization", "rubi", "learned_mixin"])
def test_remedies_for_priors_run_on_it(train, loss):
    result = train("--losses", loss, "--logging_steps", 1)
    assert result.code == 0, result.err
    assert f"{loss}_loss" in result.err


def test_count_regression_runs_on_it(train, scenes):
    flags = ["--train_file", scenes, "--losses", "count_regression", "--logging_steps", 1]
    assert "count_regression_loss" in train(*flags).err


@pytest.mark.parametrize(
    "flags", ["--losses scrubbing", "--count_aware", "--region_budget 9", "--extractor grid"]
)
def test_what_needs_regions_is_refused(train, flags):
    assert "regions, and vlm" in train(*flags.split()).error


@pytest.mark.parametrize("backbone", ["lxmert", "visualbert", "vlm"])
def test_lora_moves_pretrained_layers_by_its_rank_alone(
    isvqa, rooms, tiny_bert, tiny_vlm, tmp_path, backbone
):
    source = tiny_vlm if backbone == "vlm" else tiny_bert
    flags = ["--backbone", backbone, "--model_name_or_path", source, "--lora_rank", 2]
    flags += [] if backbone == "vlm" else ["--extractor", "blobs"]
    flags += ["--max_steps", 4, "--learning_rate", 1e-2, "--output_dir", tmp_path]
    result = isvqa("train", "--train_file", rooms / "train.csv", *flags, "--save_total_limit", 2)
    assert result.code == 0, result.err
    assert json.loads((tmp_path / "config.json").read_text())["lora_rank"] == 2

    start = IsvqaForQuestionAnswering.from_backbone(source, backbone=backbone, lora_rank=0)
    end = load_file(tmp_path / "model.safetensors")
    assert end.keys() == start.state_dict().keys()
    for name in start.loading_report.loaded:
        if name.startswith("backbone."):
            change = end[name] - start.state_dict()[name]
            if re.search(r"(query|value|output|[qvo]_proj|down_proj)\.weight", name):
                assert torch.linalg.matrix_rank(change, atol=1e-5) == 2
            else:
                assert not change.any()

    checkpoint = max(tmp_path.glob("checkpoint-*"))
    merged, adapted = map(IsvqaForQuestionAnswering.from_pretrained, (tmp_path, checkpoint))
    assert adapted.config.lora_layers
    features = torch.randn(2, 4, merged.config.region_feature_size)
    inputs = {"input_ids": batch()["input_ids"][:2] % 16, "region_features": features}
    inputs["region_boxes"] = torch.rand(2, 4, 4)
    torch.testing.assert_close(merged(**inputs).logits, adapted(**inputs).logits, atol=1e-4, rtol=0)


def test_lora_needs_pretrained_layers(isvqa, quick, tiny_bert, tmp_path):
    for flags in ([], ["--backbone", "updown", "--text_encoder", tiny_bert]):
        result = isvqa("train", *quick, *flags, "--lora_rank", 2, "--output_dir", tmp_path)
        assert "--lora_rank adapts pretrained" in result.error


def test_an_untuned_model_says_what_transformers_generates(
    isvqa, tiny_vlm, stock, photos, tmp_path
):
    for number, photo in enumerate(photos):
        photo.save(tmp_path / f"{number}.png")
    sets = [(0, 1), (2,), (0, 1)]
    rows = [
        f"{'|'.join(f'{n}.png' for n in own)},{question},red"
        for own, question in zip(sets, QUESTIONS, strict=True)
    ]
    (tmp_path / "d.csv").write_text("\n".join(["images,question,answer", *rows]))
    data = ["--data", tmp_path / "d.csv", "--precision", "fp32"]
    ours = IsvqaPredictor.from_pretrained(tiny_vlm, precision="fp32")

    theirs, expected = hf.AutoProcessor.from_pretrained(tiny_vlm), []
    for own, text in zip(sets, SENTENCES, strict=True):
        content = [
            *({"type": "image"} for _ in own),
            {"text": f"{text}\nGive a very brief answer."},
        ]
        prompt = theirs.tokenizer.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True, tokenize=False
        )
        inputs = theirs(text=prompt, images=[photos[n] for n in own], return_tensors="pt")
        said = stock.generate(**inputs, max_new_tokens=8)[0, inputs["input_ids"].shape[1] :]
        expected.append(theirs.decode(said, skip_special_tokens=True).strip().removesuffix("."))
    assert len(set(expected)) == 3
    assert [
        found["answer"] for found in ours.predict(load_annotations(tmp_path / "d.csv"))
    ] == expected

    report = isvqa("report", tiny_vlm, *data, "--output", tmp_path / "r.html", "--json").json
    assert {"images_swapped", "images_zeroed"} <= set(report["baselines"])
