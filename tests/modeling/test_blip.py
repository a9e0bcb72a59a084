"""The `blip` backbone equals transformers' class, and tuning keeps what it knew."""

import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
import transformers as hf
from conftest import QUESTIONS
from PIL import Image
from safetensors.torch import load_file
from tiny import assert_close

from isvqa_hf import (
    IsvqaForQuestionAnswering,
    IsvqaPredictor,
    IsvqaProcessor,
    RegionSet,
    create_model,
    export_model,
    load_annotations,
)
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.sources import read_examples
from isvqa_hf.modeling.backbones.blip import BlipBackbone
from isvqa_hf.modeling.backbones.blip.extractor import BlipPatchExtractor
from isvqa_hf.modeling.backbones.blip.layers import singled_out
from isvqa_hf.modeling.config import WRITTEN_ANSWER
from isvqa_hf.processing.batching import pad_sets
from isvqa_hf.records import Detection
from isvqa_hf.training.assembly import Assembly
from isvqa_hf.training.parsing import parse_arguments
from isvqa_hf.vision.extractors.network import grid_boxes
from isvqa_hf.vision.regions import labels_of

ASKED = ["what color is the left wall?", "how many?", "is the wall red?"]


@pytest.fixture(autouse=True)
def as_default(tiny_blip, monkeypatch):
    monkeypatch.setattr(BlipBackbone, "default_weights", str(tiny_blip))
    monkeypatch.setattr("isvqa_hf.training.assembly.suits_blend", lambda _: False)


@pytest.fixture(scope="module")
def stock(tiny_blip):
    return hf.BlipForQuestionAnswering.from_pretrained(tiny_blip).eval()


@pytest.fixture(scope="module")
def untuned(tiny_blip):
    return IsvqaPredictor.from_pretrained(tiny_blip, "cpu", "fp32")


@pytest.fixture(scope="module")
def photos():
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8)) for _ in range(3)]


def stock_inputs(folder, question, photo, side=16):
    pixels = hf.BlipImageProcessorPil.from_pretrained(folder, size={"height": side, "width": side})
    words = hf.AutoTokenizer.from_pretrained(folder)(question, return_tensors="pt")["input_ids"]
    return words, pixels(photo, return_tensors="pt")["pixel_values"]


def stock_logits(stock, words, pixels):
    return stock.generate(
        words,
        pixels,
        interpolate_pos_encoding=True,
        max_new_tokens=1,
        output_logits=True,
        return_dict_in_generate=True,
    ).logits[0][0]


@pytest.mark.parametrize("side", [16, 24])
def test_logits_equal_transformers(tiny_blip, stock, photos, side):
    extractor = BlipPatchExtractor.create(str(tiny_blip), side)
    ours = IsvqaForQuestionAnswering.from_backbone(tiny_blip, answers=["Two", "dark_red", "yes"])
    processor = IsvqaProcessor(hf.AutoTokenizer.from_pretrained(tiny_blip), extractor, [])
    with torch.no_grad():  # In float32: the store rounds the tokens to float16.
        [tokens] = extractor.run(torch.stack([extractor.pixels(photo) for photo in photos[:2]]))
    sets = [RegionSet.of_photo(own.numpy(), extractor.boxes) for own in tokens]
    set_index = [1, 0, 1]
    inputs = processor.encode_questions(ASKED) | pad_sets(sets)
    logits = ours(**inputs, set_index=torch.tensor(set_index)).logits

    firsts = processor.tokenizer.convert_tokens_to_ids(["2", "dark", "yes"])
    for found, question, number in zip(logits, ASKED, set_index, strict=True):
        theirs = stock_logits(stock, *stock_inputs(tiny_blip, question, photos[number], side))
        torch.testing.assert_close(found, theirs[firsts], atol=1e-4, rtol=0)


def test_untuned_it_says_what_transformers_generates(tiny_blip, stock, untuned, photos):
    expected = [
        untuned.processor.decode(stock.generate(*inputs, max_new_tokens=8)[0, 1:].tolist())
        for photo in photos
        for inputs in (stock_inputs(tiny_blip, question, photo) for question in ASKED)
    ]
    assert len(set(expected)) > 1
    found = [ranked[0]["answer"] for photo in photos for ranked in untuned(ASKED, photo, top_k=1)]
    assert found == expected


@pytest.mark.parametrize("family", ["blip", "vlm"])
def test_every_command_takes_an_untuned_model(family, isvqa, rooms, request, tmp_path):
    name, data = request.getfixturevalue(f"tiny_{family}"), ["--data", rooms / "validation.csv"]
    assert isvqa("ask", name, QUESTIONS[0], rooms / "0_0.png", "--json").json["answers"]
    assert (
        isvqa("predict", name, *data, "--output", tmp_path / "p.json", "--json").json["count"] == 36
    )
    assert (
        "images_swapped"
        in isvqa("report", name, *data, "--output", tmp_path / "r.html", "--json").json["baselines"]
    )


def test_the_report_says_that_it_has_seen_cocos_photos(isvqa, tiny_blip, photos, tmp_path):
    for name, is_coco in {"000000001268.jpg": True, "kitchen.jpg": False}.items():
        photos[0].save(tmp_path / name)
        (tmp_path / "d.csv").write_text(f"image,question,answer\n{name},what?,red")
        flags = ["--data", tmp_path / "d.csv", "--output", tmp_path / "r.html"]
        assert ("VQA v2 and Visual Genome" in isvqa("report", tiny_blip, *flags).out) == is_coco


def test_untuned_a_set_has_no_order_and_a_copy_adds_nothing(tiny_blip, untuned, photos):
    model = IsvqaForQuestionAnswering.from_backbone(tiny_blip, answers=["red", "yes", "no"])

    def logits(*images):
        return model(**untuned.processor(images, ASKED)).logits

    assert_close(logits(*photos), logits(photos[2], None, photos[0], photos[1]))
    assert_close(logits(photos[0], photos[0]), logits(photos[0]))
    assert not torch.allclose(logits(*photos), logits(photos[0]), atol=1e-3)


def test_a_kept_set_gives_the_answers_of_a_batch(untuned, rooms, tmp_path):
    data = load_annotations(rooms / "validation.csv").select(range(6))
    for row, found in zip(data, untuned.predict(data, tmp_path), strict=True):
        [alone] = untuned(row["question"], row["images"], top_k=1)
        assert (alone["answer"], alone["score"]) == (
            found["answer"],
            pytest.approx(found["score"], rel=1e-3),
        )


@pytest.mark.parametrize(("lead", "expected"), [(3.5, "Red"), (4.5, "giraffe")])
def test_a_tuned_model_writes_a_new_answer_when_it_is_sure(rooms, photos, lead, expected):
    model, processor = create_model(load_annotations(rooms / "train.csv"))
    assert processor.answers[-1] == WRITTEN_ANSWER
    decoder, ids = model.backbone.decoder, processor.tokenizer.vocab
    decoder.norm.weight.data.zero_()  # The biases alone now decide, at every step.
    decoder.norm.bias.data.zero_()
    decoder.token_bias.weight.data.fill_(-9)
    decoder.token_bias.weight.data[[ids["red"], ids["giraffe"]], 0] = torch.tensor([0, lead])
    [best] = IsvqaPredictor(model, processor)("what is it", photos[0], top_k=1)
    assert best["answer"].split()[0] == expected


def test_a_written_answer_takes_the_users_spelling(rooms):
    _, processor = create_model(load_annotations(rooms / "train.csv"))
    assert processor.decode(processor.tokenizer.convert_tokens_to_ids(["the", "red"])) == "Red"


@pytest.fixture
def train(isvqa, rooms, tmp_path):
    def train(*flags, name="model"):
        files = ["--train_file", rooms / "train.csv", "--validation_file", rooms / "validation.csv"]
        result = isvqa(
            "train", *files, "--output_dir", tmp_path / name, "--precision", "fp32", *flags
        )
        assert result.code == 0, result.err
        return result

    return train


def test_with_little_data_only_the_head_learns_from_states_computed_once(
    train, tiny_blip, rooms, tmp_path, monkeypatch
):
    read, pairs = BlipBackbone._read, []

    def counted(self, encoded, photos, own, asked):
        pairs.append(len(own.photos))
        return read(self, encoded, photos, own, asked)

    monkeypatch.setattr(BlipBackbone, "_read", counted)
    store = "--region_store", tmp_path / "store"
    train(*store, "--max_steps", 1, "--validation_fraction", 0, "--untuned_fallback", 0, name="one")
    assert 2 * 90 < sum(pairs) <= 2 * (90 + 36)
    pairs.clear()
    result = train(
        *store,
        *(
            "--learning_rate",
            3e-4,
            "--max_steps",
            500,
            "--eval_strategy",
            "no",
            "--save_strategy",
            "no",
        ),
    )
    assert not pairs  # Not even for the untuned model, or for written answers.
    assert "The order of the photos matters" in result.err
    assert "the untuned model" in result.out
    validation = json.loads((tmp_path / "model/results.json").read_text())["validation"]
    assert validation["accuracy"] > 90  # It has learnt which camera each question is about.

    start = IsvqaForQuestionAnswering.from_backbone(tiny_blip).state_dict()
    end = load_file(tmp_path / "model/frozen.safetensors")
    frozen = [name for name in start if name.startswith(("backbone.layers", "backbone.decoder"))]
    assert frozen
    assert all(torch.equal(start[name], end[name]) for name in frozen)

    predictor = IsvqaPredictor.from_pretrained(tmp_path / "model")
    answers, regions, *_ = predictor.explain(QUESTIONS[1], [rooms / "3_0.png", rooms / "3_1.png"])
    assert (answers[0]["answer"], regions[0].view) == ("green", 1)
    train("--model_name_or_path", tmp_path / "model", "--max_steps", 1, name="more")
    assert IsvqaProcessor.from_pretrained(tmp_path / "more").answers == predictor.processor.answers


def test_kept_readings_give_what_the_photos_give(rooms, tmp_path):
    data = read_examples(rooms / "validation.csv")[:4]
    data[1] = replace(data[1], question=ASKED[1], images=(None, data[1].images[0]))
    data[2] = replace(data[2], options=("dark red", "giraffe", "green"))
    model, processor = create_model(load_annotations(rooms / "train.csv"))
    model.head.classifier.bias.data[:-1] = -99  # So that it writes.
    rows = list(processor.prepare(data, tmp_path))
    light, whole = (processor.collator(tmp_path, own)(rows) for own in (model, None))
    assert light["region_features"].numel() == 0
    assert_close(model(**light).logits, model(**whole).logits)

    predictor = IsvqaPredictor(model, processor, precision="fp32")
    for example, found in zip(data, predictor.rank(data, 1, tmp_path), strict=True):
        [alone] = predictor(example.question, example.images, 1, example.options)
        assert found == [alone | {"score": pytest.approx(alone["score"], rel=1e-3)}]


def test_a_list_of_answers_is_kept_to(rooms, untuned):
    model, processor = create_model(load_annotations(rooms / "train.csv"))
    model.head.classifier.bias.data[processor.answer_id("green")] = 99
    tuned, photo = IsvqaPredictor(model, processor), rooms / "0_0.png"
    assert tuned("what?", photo)[0]["answer"] == "green"
    for predictor, listed in product((tuned, untuned), ("red | blue", "dark giraffe | blue")):
        answers = predictor(f"what? [{listed}]", photo)
        assert {own["answer"] for own in answers} == set(listed.split(" | "))
        assert sum(own["score"] for own in answers) == pytest.approx(1)


def test_a_question_of_thousands_of_characters_is_answered(untuned, photos):
    found = untuned.explain("what color is the left wall? " * 100, photos[0])
    assert found.answers
    assert found.cut_to


def test_recomputing_keys_for_a_large_batch_gives_the_same_gradients(rooms, photos, monkeypatch):
    model, processor = create_model(load_annotations(rooms / "train.csv"), lora_rank=2)
    adapters = [weights for name, weights in model.named_parameters() if "lora_B" in name]

    def gradients():
        return torch.autograd.grad(model(**processor(photos, ASKED)).logits.sum(), adapters)

    expected = gradients()
    monkeypatch.setattr("isvqa_hf.modeling.backbones.blip.backbone._MOST_KEPT_NUMBERS", 0)
    assert_close(gradients(), expected)


def test_more_data_gets_adapters_unless_each_question_is_read_several_times(rooms):
    sets = read_examples(rooms / "train.csv")
    few = [replace(example, images=example.images[:1]) for example in sets]
    configs = [create_model(data)[0].config for data in (few, few * 17, sets * 17)]
    assert [(own.head_only, own.lora_rank) for own in configs] == [
        (True, 0),
        (False, 16),
        (True, 0),
    ]


def test_a_model_that_is_worse_than_the_untuned_one_is_not_handed_back(
    train, untuned, rooms, tmp_path
):
    checklist = Checklist.of(read_examples(rooms / "train.csv"))  # Both keep to its lists.
    data = checklist.applied_to(read_examples(rooms / "validation.csv"))
    said = [found["answer"] for found in untuned.predict(data)]
    rows = (f"{'|'.join(e.images)},{e.question},{a}" for e, a in zip(data, said, strict=True))
    (tmp_path / "own.csv").write_text("\n".join(["images,question,answer", *rows]))
    result = train(
        "--validation_file", tmp_path / "own.csv", "--learning_rate", 1e-2, "--max_steps", 9
    )
    assert "so this is the untuned model" in result.out
    assert [
        found["answer"]
        for found in IsvqaPredictor.from_pretrained(tmp_path / "model").predict(data)
    ] == said
    assert list((tmp_path / "model").glob("checkpoint-*"))
    card = (tmp_path / "model" / "README.md").read_text()
    assert "The weights are untuned." in card
    assert "known answers, and writes" not in card


def test_the_methods_train_on_it(train, tiny_detr, scenes):
    losses = ["score_regularization", "scrubbing", "learned_mixin"]
    flags = ["--backbone", "blip", "--lora_rank", 2, "--max_steps", 2, "--logging_steps", 1]
    result = train(
        *flags,
        "--losses",
        *losses,
        "--detector",
        tiny_detr,
        "--count_aware",
        "--validation_fraction",
        0,
    )
    assert all(f"{name}_loss" in result.err for name in [*losses, "counting"])


def test_a_patch_takes_the_surest_object_over_its_centre():
    cat, dog, ghost = (
        Detection("cat", None, 0.9),
        Detection("dog", None, 0.8),
        Detection("x", None, 0.1),
    )
    boxes = np.array([[0, 0, 0.5, 0.5], [0, 0, 1, 0.5], [0, 0, 1, 1]])
    objects = RegionSet.of_photo(np.zeros((3, 1)), boxes, [cat, dog, ghost])
    patches = np.concatenate([grid_boxes(1, 1), grid_boxes(2, 2)])
    assert labels_of(patches, objects) == (None, cat, dog, None, None)


def test_it_exports_for_other_sizes(rooms, photos):
    model, processor = create_model(load_annotations(rooms / "train.csv"))
    program = export_model(model, processor(photos[0], ASKED[0])).module()
    for images in (photos, photos[:1]):
        inputs = dict(processor(images, ASKED))
        assert_close(program(inputs), model(**inputs).logits)


@pytest.mark.parametrize(
    ("flags", "backbone"),
    {
        "": "blip",
        "--losses rubi --lora_rank 4": "blip",
        "--backbone lxmert": "lxmert",
        "--one_way": "lxmert",
        "--text_encoder none": "lxmert",
    }.items(),
)
def test_the_default_gives_way_to_flags_of_the_small_model(flags, backbone):
    data, model, _ = parse_arguments(f"--train_file t --output_dir o {flags}".split())
    assert Assembly(model, data).backbone.name == backbone


def test_a_store_of_other_features_chooses_the_small_model(isvqa, rooms, tmp_path):
    flags = ["--region_store", str(tmp_path)]
    assert isvqa("extract", "--photos", rooms / "0_0.png", "--extractor", "blobs", *flags).code == 0
    data, model, _ = parse_arguments(["--train_file", "t", "--output_dir", "o", *flags])
    assert Assembly(model, data).backbone.name == "lxmert"


def test_a_patch_that_every_word_reads_is_not_the_one_shown():
    weights = torch.tensor([[[0.5, 0.5, 0, 0]] + [[0.5, 0, 0.5, 0]] * 3 + [[0, 0, 0, 1.0]]])
    shares = singled_out(weights, torch.tensor([[True] * 4 + [False]]))
    lifts = torch.tensor([0.5 / (0.5 + 1 / 3), 0.5 / (0.125 + 1 / 3), 0.5 / (0.375 + 1 / 3), 0])
    assert_close(shares[0], lifts / lifts.sum())
