"""Going on from one of our models, by command and from Python."""

import base64
import json

import numpy as np
import pytest
import torch
from conftest import write_rooms
from hypothesis import given
from hypothesis import strategies as st
from tiny import batch, tiny_model

from isvqa_hf import (
    Example,
    IsvqaForQuestionAnswering,
    IsvqaPredictor,
    IsvqaProcessor,
    IsvqaTrainer,
    IsvqaTrainingArguments,
    RegionStore,
    create_model,
    finetune,
    load_annotations,
)
from isvqa_hf.data.groups import groups_of, members_of
from isvqa_hf.data.image_sets import SeenPhotos, photo_marks
from isvqa_hf.training.splitting import hold_out_unseen


@pytest.fixture
def go_on(isvqa, trained, tmp_path):
    def go_on(*flags):
        common = ["--model_name_or_path", trained, "--max_steps", 1]
        result = isvqa("train", *common, "--output_dir", tmp_path / "more", *flags)
        assert result.code == 0, result.err
        return result

    return go_on


def test_the_old_answers_stay_and_the_new_are_added(go_on, trained, rooms, tmp_path):
    table = write_rooms(tmp_path, "new.csv", 3, first=200)
    table.write_text(table.read_text().replace("green", "pink").replace("blue", "RED"))
    go_on("--train_file", table, "--validation_fraction", 0)
    more = IsvqaPredictor.from_pretrained(tmp_path / "more")
    assert more.processor.answers == [*IsvqaProcessor.from_pretrained(trained).answers, "pink"]
    walls = [rooms / "1_0.png", rooms / "1_1.png"]
    assert more("what color is the left wall", walls)[0]["answer"] == "green"


def test_photos_that_the_earlier_model_trained_on_are_not_validated_on(go_on, rooms, tmp_path):
    old, unseen = ((rooms / name).read_text() for name in ("train.csv", "validation.csv"))
    (tmp_path / "both.csv").write_text(old + unseen.partition("\n")[2])
    files = ["--train_file", rooms / "train.csv", "--validation_file", tmp_path / "both.csv"]
    result = go_on(*files, "--image_root", rooms)
    assert "90 of the 126 validation questions are left out" in result.err
    assert json.loads((tmp_path / "more/calibration.json").read_text())["questions"] == 36


@given(st.lists(st.lists(st.sampled_from("abcdefghijkl"), min_size=1, max_size=2), min_size=1))
def test_held_out_photos_are_new_to_both_trainings(sets):
    examples = [Example(str(n), "q", tuple(photos), ("x",)) for n, photos in enumerate(sets)]
    keys = {name: name for name in "abcdefghijkl"}
    earlier = SeenPhotos(*(photo_marks([Example("", "q", tuple(p))], keys) for p in ("abc", "de")))
    groups = [[examples[n] for n in own] for own in members_of(groups_of(examples, keys))]
    held = hold_out_unseen(groups, keys, 0.2, 0, earlier)
    training = [example for example in examples if example not in held]
    trained = {photo for example in training for photo in example.images} | {*"abc"}
    assert training
    assert not trained & {photo for example in held for photo in example.images}


def test_the_earlier_validation_photos_are_held_out_again():
    keys = {name: name for name in "abcd"}
    a, b, c, d = [Example(name, "q", (name,), ("x",)) for name in keys]
    earlier = SeenPhotos(photo_marks([a, b], keys), photo_marks([c], keys))
    assert hold_out_unseen([[a], [b], [c], [d]], keys, 0.05, 0, earlier) == [c]


def trained_names(model):
    return {name for name, weights in model.named_parameters() if weights.requires_grad}


def test_a_reloaded_lora_model_trains_what_its_run_trained(rooms, tiny_bert, tmp_path):
    settings = {"text_encoder": tiny_bert, "extractor": "blobs", "lora_rank": 2}
    finetune(
        train_file=rooms / "train.csv",
        output_dir=tmp_path,
        max_steps=1,
        save_total_limit=2,
        **settings,
    )
    data = load_annotations(rooms / "train.csv")
    new, processor = create_model(data, **settings)
    assert "backbone.layers.0.attention.key.weight" not in trained_names(new)
    assert "backbone.cross_layers.0.cross_attention.key.weight" in trained_names(new)

    [checkpoint] = tmp_path.glob("checkpoint-*")
    assert trained_names(IsvqaForQuestionAnswering.from_pretrained(checkpoint)) == trained_names(
        new
    )
    finished = IsvqaForQuestionAnswering.from_pretrained(tmp_path)
    store = RegionStore.for_extractor(processor.extractor)
    IsvqaTrainer(
        finished,
        IsvqaTrainingArguments(output_dir=tmp_path / "more"),
        processing_class=processor,
        data_collator=processor.collator(store),
        train_dataset=processor.prepare(data, store),
    )
    assert trained_names(finished) == trained_names(new)


def test_forward_takes_return_dict():
    model = tiny_model("lxmert")
    [logits] = model(**batch(), return_dict=False)
    assert torch.equal(logits, model(**batch(), return_dict=True).logits)


def test_a_run_does_not_resume_on_another_stores_features(isvqa, rooms, tmp_path, monkeypatch):
    def encoded(*numbers):
        return base64.b64encode(np.float32(numbers).tobytes()).decode()

    names = [path.stem for path in rooms.glob("*.png")]
    for store, value in {"one": 1, "two": 2}.items():
        rows = (f"{name}\t9\t9\t1\t{encoded(0, 0, 9, 9)}\t{encoded(value, 0)}\n" for name in names)
        (tmp_path / "f.tsv").write_text("".join(rows))
        flags = ["--features", tmp_path / "f.tsv", "--features_name", "same"]
        assert isvqa("extract", *flags, "--region_store", tmp_path / store).code == 0

    def stop(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("isvqa_hf.IsvqaTrainer.finish", stop)
    command = [
        "train",
        "--train_file",
        rooms / "train.csv",
        "--text_encoder",
        "none",
        "--max_steps",
        1,
    ]
    command += ["--output_dir", tmp_path / "m", "--region_store"]
    assert isvqa(*command, tmp_path / "one").code == 130
    assert "features" in isvqa(*command, tmp_path / "two").error
    assert "resuming from step 1" in isvqa(*command, tmp_path / "one").err
