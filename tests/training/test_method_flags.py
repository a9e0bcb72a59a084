"""Each backbone and method, from its flag to a model folder."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

from isvqa_hf import IsvqaPredictor
from isvqa_hf.modeling.backbones import BACKBONES
from isvqa_hf.modeling.losses import LOSSES

WORDS = "backbone.embeddings.words.weight"


@pytest.fixture
def train(isvqa, scenes, tmp_path):
    def train(*flags, name="model"):
        common = ["--train_file", scenes, "--output_dir", tmp_path / name, "--text_encoder", "none"]
        return isvqa("train", *common, "--hidden_size", 32, "--max_steps", 2, *flags)

    return train


def saved(folder, name):
    return json.loads((folder / "model" / name).read_text())


@pytest.mark.parametrize(
    "backbone", [n for n, own in BACKBONES.items() if not (own.extractor or own.learns_checklist)]
)
def test_backbone_starts_from_pretrained_words_trains_and_answers(
    backbone, train, tiny_bert, rooms, tmp_path
):
    result = train("--backbone", backbone, "--text_encoder", tiny_bert, "--extractor", "proposals")
    assert result.code == 0, result.err
    assert saved(tmp_path, "config.json")["backbone"] == backbone
    theirs = load_file(tiny_bert / "model.safetensors")["embeddings.word_embeddings.weight"]
    assert torch.equal(load_file(tmp_path / "model" / "model.safetensors")[WORDS], theirs)
    predictor = IsvqaPredictor.from_pretrained(tmp_path / "model")
    assert len(predictor("how many?", [rooms / "0_0.png", None, rooms / "0_1.png"])) == 5


def test_all_methods_combine_log_their_terms_and_are_saved(train, tmp_path):
    flags = ["--extractor", "proposals", "--count_across_views", "--logging_steps", 1]
    result = train(*flags, "--losses", *LOSSES)
    assert result.code == 0, result.err
    assert all(f" {name}_loss" in result.err for name in LOSSES)
    config = saved(tmp_path, "config.json")
    assert (config["losses"], config["count_aware"]) == (list(LOSSES), True)
    share = saved(tmp_path, "results.json")["applied_to"]["scrub_mask"]
    assert 20 < share < 70
    assert f"Scrubbing applies to {share:.1f}% of the training questions" in result.err
    assert "`count_across_views`" in (tmp_path / "model" / "README.md").read_text()

    again = train("--model_name_or_path", tmp_path / "model", "--losses", "none", name="again")
    assert again.code == 0, again.err
    config = json.loads((tmp_path / "again" / "config.json").read_text())
    assert (config["losses"], config["count_across_views"]) == ([], True)


@pytest.mark.parametrize(
    ("flags", "extractor"),
    [
        (["--losses", "scrubbing"], "detector"),
        (["--count_aware"], "detector"),
        (["--backbone", "counter"], "detector"),
        (["--losses", "rubi"], "grid"),
    ],
)
def test_a_method_that_needs_objects_selects_the_detector(
    flags, extractor, train, tiny_dino, tiny_detr, rooms, tmp_path, monkeypatch
):
    monkeypatch.setattr("isvqa_hf.vision.extractors.grid.DEFAULT_ENCODER", str(tiny_dino))
    monkeypatch.setattr("isvqa_hf.vision.extractors.detector.DEFAULT_DETECTOR", str(tiny_detr))
    result = train(*flags, "--train_file", rooms / "validation.csv")
    assert result.code == 0, result.err
    assert saved(tmp_path, "processor_config.json")["extractor"] == extractor


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--losses scrubbing --extractor blobs", "needs labelled regions"),
        ("--losses scrubbing --extractor proposals", "scrubbing would sit idle"),
        ("--losses count_regression --extractor blobs", "count_regression would sit idle"),
        ("--losses score_regularization --backbone question_lstm", "sees none"),
        ("--count_across_views --backbone question_bert", "count_across_views works on images"),
        (
            "--losses score_regularization --extractor blobs --per_device_train_batch_size 1",
            "two image sets",
        ),
        ("--losses scrubing", "Did you mean scrubbing"),
        ("--extractor none", "lxmert needs regions"),
        ("--score_weight -1", "Give 0 or more"),
        ("--objectives matching", "no setting --objectives"),
    ],
)
def test_what_cannot_work_is_refused_before_training(flags, message, train, rooms, tmp_path):
    assert message in train(*flags.split(), "--train_file", rooms / "train.csv").error
    assert not list(tmp_path.glob("model/*"))


def test_counting_across_single_photos_is_refused(train, rooms, tmp_path):
    (tmp_path / "t.csv").write_text("image,question,answer\n0_0.png,how many,1\n1_0.png,how many,2")
    flags = ["--train_file", tmp_path / "t.csv", "--image_root", rooms, "--count_across_views"]
    assert "every set has one image" in train(*flags).error


def test_a_setting_without_its_method_is_pointed_out(train):
    result = train("--extractor", "blobs", "--score_fusion", "add", "--cross_layers", 1)
    assert "--score_fusion has no effect" in result.err
    assert "--cross_layers has no effect" not in result.err


def test_question_only_model_needs_no_photos(train, isvqa, scenes, tmp_path):
    table = shutil.copy(scenes, tmp_path)
    assert train("--backbone", "question_lstm", "--train_file", table).code == 0
    validation = saved(tmp_path, "results.json")["validation"]
    assert validation["accuracy"] == validation["swapped_accuracy"]
    output = ["--data", table, "--output", tmp_path / "p.json", "--json"]
    assert isvqa("predict", tmp_path / "model", *output).json["count"] > 200


def test_answer_vectors_start_from_the_word_table(train, tiny_bert, tmp_path):
    flags = ["--losses", "score_regularization", "--extractor", "blobs", "--learning_rate", 0]
    assert train(*flags, "--text_encoder", tiny_bert, "--backbone", "strong").code == 0
    predictor = IsvqaPredictor.from_pretrained(tmp_path / "model")
    model, processor = predictor.model, predictor.processor
    vector = model.losses["score_regularization"].answer_vectors.weight[
        processor.answers.index("red")
    ]
    assert torch.equal(
        vector, model.get_input_embeddings().weight[processor.tokenizer.vocab["red"]]
    )


def test_the_rate_is_as_given_when_every_layer_is_new_and_halves_on_request(
    train, tiny_bert, tmp_path
):
    flags = ["--backbone", "updown", "--text_encoder", tiny_bert, "--extractor", "blobs"]
    schedule = ["--learning_rate", 0.008, "--warmup_steps", 0, "--lr_half_life", 2]
    assert train(*flags, *schedule, "--max_steps", 4, "--save_total_limit", 2).code == 0
    state = torch.load(tmp_path / "model" / "checkpoint-4" / "optimizer.pt", weights_only=True)
    assert {group["lr"] for group in state["param_groups"]} == {0.002}


def test_zeroed_features_take_away_what_the_model_saw(isvqa, trained, rooms, tmp_path):
    data, output = ["--data", rooms / "validation.csv"], tmp_path / "p.json"
    assert isvqa("predict", trained, *data, "--output", output, "--zero_features").code == 0
    scores = isvqa("score", "--predictions", output, *data, "--json").json
    assert scores["accuracy"] == pytest.approx(100 / 3)
    assert scores["per_kind"]["color questions"]["count"] == 36


@pytest.mark.parametrize("flag", ["--detector=a", "--image_encoder=b", "--count_aware"])
def test_a_flag_for_regions_does_not_choose_the_model(isvqa, tmp_path, flag):
    message = isvqa("train", "--train_file", "t.csv", "--output_dir", tmp_path, flag).error
    assert "Add --backbone" in message
