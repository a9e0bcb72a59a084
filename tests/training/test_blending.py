"""Training the default model on a checklist, and using it."""

import json
import random
import shutil

import pytest
import torch
from conftest import run_isvqa
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from transformers import Dinov2Model

from isvqa_hf import (
    IsvqaError,
    IsvqaPredictor,
    IsvqaTrainer,
    IsvqaTrainingArguments,
    create_model,
    export_model,
    load_annotations,
)
from isvqa_hf.data.sources import read_examples
from isvqa_hf.inference.learner import Learner
from isvqa_hf.records import Example
from isvqa_hf.training.blend_assembly import suits_blend
from isvqa_hf.training.blending import BlendFit
from isvqa_hf.training.splitting import dealt, other_folds, questions_in
from isvqa_hf.vision.extractors.patches import PatchExtractor

COUNT, BLUE, MORE = "How many spots are there?", "Is the left photo blue?", "Which photo has more?"


def write_panes(folder, name, count, seed):
    """Pairs with red spots on a grid of 4 by 4, and a blue or a grey ground."""
    rng, lines = random.Random(seed), ["images,question,answer"]
    for number in range(count):
        spots, grounds = rng.sample(range(7), 2), rng.choices(["blue", "grey"], k=2)
        for side in (0, 1):
            photo = Image.new("RGB", (8, 8), grounds[side])
            for cell in rng.sample(range(16), spots[side]):
                x, y = 2 * (cell % 4), 2 * (cell // 4)
                ImageDraw.Draw(photo).rectangle((x, y, x + 1, y + 1), "red")
            photo.save(folder / f"{name}{number}_{side}.png", dpi=(number + 1, seed + 1))
        answers = sum(spots), "yes" if grounds[0] == "blue" else "no", 1 + (spots[1] > spots[0])
        photos = f"{name}{number}_0.png|{name}{number}_1.png"
        lines += [f"{photos},{q},{a}" for q, a in zip((COUNT, BLUE, MORE), answers, strict=True)]
    (folder / f"{name}.csv").write_text("\n".join(lines) + "\n")
    return folder / f"{name}.csv"


@pytest.fixture(scope="module")
def panes(tmp_path_factory):
    write_panes(folder := tmp_path_factory.mktemp("panes"), "train", 48, seed=0)
    write_panes(folder, "test", 20, seed=1)
    return folder


@pytest.fixture(scope="module")
def chosen(tiny_dino):
    encoders = {"image_encoder": str(tiny_dino), "summary_encoder": str(tiny_dino)}
    return encoders | {"blip_model": "none", "grid_cells": 16, "hidden_dropout_prob": 0}


@pytest.fixture(scope="module")
def train(panes, chosen):
    def train(output, *more):
        flags = [f"--{name}={value}" for name, value in chosen.items()]
        common = "--train_file", panes / "train.csv", "--precision", "fp32", "--folds", 2
        return run_isvqa("train", *common, *flags, "--output_dir", output, *more)

    return train


@pytest.fixture(scope="module")
def blend(train, panes):
    result = train(panes / "model", "--learning_rate", 0.02, "--save_steps", 1000)
    assert result.code == 0, result.err
    assert "cross-validated in 2 parts" in result.out
    return panes / "model"


def test_it_counts_points_and_tells_the_cameras_apart(blend, panes):
    asked = read_examples(panes / "test.csv")
    pairs = list(zip(IsvqaPredictor.from_pretrained(blend).predict(asked), asked, strict=True))
    counts = [(found, int(example.answers[0])) for found, example in pairs[::3]]
    assert sum(abs(int(found["answer"]) - truth) for found, truth in counts) / 20 < 0.6
    assert sum(f["interval"][0] <= truth <= f["interval"][1] for f, truth in counts) >= 15
    for rows in (pairs[1::3], pairs[2::3]):
        assert sum(found["answer"] == example.answers[0] for found, example in rows) >= 18
    assert pairs[2][0]["answer_photo"] == f"test0_{int(pairs[2][0]['answer']) - 1}.png"


def test_it_shows_the_patches_that_it_counted(blend):
    photo = Image.new("RGB", (8, 8), "grey")
    ImageDraw.Draw(photo).rectangle((2, 4, 3, 5), "red")
    regions = IsvqaPredictor.from_pretrained(blend).attend_to(
        COUNT, [photo, Image.new("RGB", (8, 8), "grey")]
    )
    assert (regions[0].view, regions[0].box) == (0, (0.25, 0.5, 0.5, 0.75))


def test_it_knows_a_question_however_it_is_typed_and_declines_others(blend, panes):
    predictor, photos = (
        IsvqaPredictor.from_pretrained(blend),
        [panes / f"test0_{n}.png" for n in (0, 1)],
    )
    assert predictor("is the  left photo BLUE", photos) == predictor(BLUE, photos) != []
    found = predictor.explain("Is the right photo blue?", photos)
    assert (found.answers, list(found.regions)) == ([], [])
    assert "checklist" in found.declined
    assert all(
        b"left photo" not in (blend / name).read_bytes()
        for name in ("config.json", "processor_config.json")
    )


@pytest.mark.parametrize(
    ("blind", "kept"),
    [("summary_encoder", ["reader", "patch_ridge"]), ("image_encoder", ["photo_ridge"])],
)
def test_a_network_that_adds_nothing_is_not_saved(train, panes, tiny_dino, tmp_path, blind, kept):
    encoder = Dinov2Model.from_pretrained(tiny_dino)
    encoder.embeddings.patch_embeddings.projection.weight.data.zero_()
    encoder.save_pretrained(tmp_path / "blind")
    assert train(tmp_path / "m", "--max_steps", 2, f"--{blind}", tmp_path / "blind").code == 0
    assert json.loads((tmp_path / "m/config.json").read_text())["parts"] == kept
    assert len([*(tmp_path / "m/extractor").rglob("*.safetensors")]) == 1
    asked = read_examples(panes / "test.csv")[1::3]
    predictor = IsvqaPredictor.from_pretrained(tmp_path / "m")
    assert [(own["answer"],) for own in predictor.predict(asked)] == [e.answers for e in asked]
    assert predictor(BLUE, asked[0].images)[0]["answer"] == asked[0].answers[0]


def test_it_exports_with_its_amounts(blend, panes):
    predictor = IsvqaPredictor.from_pretrained(blend)
    model, photos = predictor.model, [panes / f"test{n}_0.png" for n in range(3)]
    program = export_model(model, predictor.processor(photos[:2], COUNT)).module()
    inputs = dict(predictor.processor([photos, photos[:1], photos[1:]], [BLUE, COUNT, MORE]))
    inputs = {name: tensor.to(model.device) for name, tensor in inputs.items()}
    expected = model(**inputs)
    torch.testing.assert_close(program(inputs), (expected.logits, expected.amounts), equal_nan=True)


def test_a_stopped_run_ends_as_an_unbroken_one(train, tmp_path, monkeypatch):
    flags = "--max_steps", 6, "--save_steps", 2
    assert train(tmp_path / "whole", *flags).code == 0
    step = IsvqaTrainer.training_step

    def stopping(trainer, *args):
        if trainer.state.global_step == 3 and trainer.args.save_strategy != "no":
            raise KeyboardInterrupt
        return step(trainer, *args)

    with monkeypatch.context() as patch:
        patch.setattr(IsvqaTrainer, "training_step", stopping)
        assert train(tmp_path / "broken", *flags).code == 130
    assert "resuming from step 2" in train(tmp_path / "broken", *flags).err
    whole, broken = (
        IsvqaPredictor.from_pretrained(tmp_path / name).model for name in ("whole", "broken")
    )
    torch.testing.assert_close(broken.state_dict(), whole.state_dict())


def test_with_blip_it_also_answers_outside_its_checklist(
    train, panes, tiny_blip, tmp_path, monkeypatch
):
    monkeypatch.setattr(BlendFit, "_is_promising", lambda *_: True)
    monkeypatch.setattr(BlendFit, "_worthwhile", lambda _, parts: parts)
    result = train(tmp_path / "m", "--max_steps", 2, "--blip_model", tiny_blip)
    assert result.code == 0, result.err
    blend, alone = (IsvqaPredictor.from_pretrained(name) for name in (tmp_path / "m", tiny_blip))
    photos = [panes / "test0_0.png"]
    for question in (
        "what color is the wall?",
        "is the wall red? [yes | no]",
        "what? [yes | dark]",
    ):
        [found], [expected] = blend(question, photos, 1), alone(question, photos, 1)
        assert found["answer"] == expected["answer"]
    asked = read_examples(panes / "test.csv")[:3]
    from_store = [found["answer"] for found in blend.predict(asked)]
    assert from_store == [own["answer"] for own in blend.answer_checklist(asked[0].images)]


@pytest.mark.parametrize("seems_promising", [False, True])
def test_a_blip_that_knows_nothing_reads_only_a_sample(
    train, tiny_blip, tmp_path, isvqa, panes, monkeypatch, seems_promising
):
    if seems_promising:
        monkeypatch.setattr(BlendFit, "_is_promising", lambda *_: True)
        monkeypatch.setattr("isvqa_hf.training.blending._BLIP_SAMPLES", {10: 0})
    store = "--region_store", tmp_path / "store"
    assert (
        train(
            tmp_path / "m",
            "--max_steps",
            40,
            "--learning_rate",
            0.02,
            "--blip_model",
            tiny_blip,
            *store,
        ).code
        == 0
    )
    assert json.loads((tmp_path / "m/config.json").read_text())["blip"] is None
    flags = "--extractor", "blip_patches", "--image_encoder", tiny_blip, "--json"
    [own] = (tmp_path / "store").glob("blip*")
    counts = isvqa("extract", "--data", panes / "train.csv", *flags, "--region_store", own).json
    assert counts["already_there"] == 2 * 10


@pytest.mark.parametrize(
    "flags",
    ["--losses score_regularization scrubbing count_regression", "--count_across_views"],
)
def test_the_methods_act_on_the_reader(train, tmp_path, flags):
    result = train(tmp_path / "m", "--max_steps", 2, *flags.split())
    assert result.code == 0, result.err
    header, row = (
        line.split()
        for line in result.err.splitlines()[-40:]
        if " step " in line or line.split()[1:2] == ["2"]
    )
    assert all(float(value) > 0 for value in row)
    assert len(header) >= 6


def test_counts_may_not_change_what_the_regressions_read(train, tmp_path):
    flags = "--count_aware", "--count_aware_placement", "before"
    assert "blend's regressions" in train(tmp_path / "m", *flags).error


@pytest.fixture
def fit(panes, chosen, tmp_path):
    """Of a table in which only set 31 is cracked."""
    examples = read_examples(panes / "train.csv")
    examples += [
        Example("", "Is it cracked?", e.images, ("yes" if n == 31 else "no",))
        for n, e in enumerate(examples[::3])
    ]
    args = IsvqaTrainingArguments(output_dir=str(tmp_path), max_steps=1, save_strategy="no")
    return BlendFit(IsvqaTrainer(None, args, train_dataset=examples, **chosen))


def test_blips_first_sample_has_the_rare_answer(fit):
    sample = [fit._one_for_each_set[n].images[0] for n in fit._varied_sets()]
    assert len(set(sample)) == 48
    assert any(photo.endswith("train31_0.png") for photo in sample[:4])


def test_every_set_is_answered_by_a_reader_that_did_not_learn_it(fit, monkeypatch):
    learnt, asked, trained_on = [], [], IsvqaTrainer.trained_on

    def noting(trainer, training, **options):
        learnt.append({example.images for example in training})
        return trained_on(trainer, training, **options)

    monkeypatch.setattr(IsvqaTrainer, "trained_on", noting)
    fit._ask = lambda _, part, rows: asked.append({fit.examples[n].images for n in rows})
    assert len(fit._cross_validate_reader()) == 4 * 48
    assert (len(asked), sum(map(len, asked))) == (5, 48)
    assert len(set.union(*asked)) == 48
    assert all(not a & b and len(a | b) == 48 for a, b in zip(learnt, asked, strict=True))


def test_a_created_blend_trains_once(panes, chosen, tmp_path):
    data = load_annotations(panes / "train.csv")
    model, processor = create_model(data, **chosen)
    args = IsvqaTrainingArguments(output_dir=str(tmp_path / "m"), max_steps=2, save_strategy="no")
    trainer = IsvqaTrainer(model, args, train_dataset=data, processing_class=processor)
    trainer.train()
    assert trainer.evaluate(load_annotations(panes / "test.csv"))["eval_accuracy"] > 50
    with pytest.raises(IsvqaError, match="old and the new labels together"):
        trainer.train()


def test_a_finished_blend_is_no_start_for_another(isvqa, blend, panes, tmp_path):
    flags = "--train_file", panes / "test.csv", "--output_dir", tmp_path / "m"
    assert "cannot go on" in isvqa("train", "--model_name_or_path", blend, *flags).error


def test_only_a_checklist_with_enough_sets_gets_the_blend():
    def table(sets, question="Is it ripe?", answer="no"):
        return [
            Example("", question.format(n), (f"{n}",), (answer.format(n),)) for n in range(sets)
        ]

    assert suits_blend(table(10))
    assert not suits_blend(table(9))
    assert not suits_blend(table(40, question="Is there a thing{}?"))
    assert not suits_blend(table(40, "What does the plate say?", "plate x{}"))


def test_a_checklist_gets_the_blend_by_default(
    isvqa, panes, tiny_dino, tiny_blip, tmp_path, monkeypatch
):
    for name in ("DEFAULT_ENCODER", "DEFAULT_SUMMARY_ENCODER"):
        monkeypatch.setattr(f"isvqa_hf.vision.extractors.patches.{name}", str(tiny_dino))
    monkeypatch.setattr("isvqa_hf.training.blend_assembly.DEFAULT_WEIGHTS", str(tiny_blip))
    store = "--region_store", tmp_path / "store"
    assert isvqa("extract", "--data", panes / "test.csv", *store, "--json").json["added"] == 40
    monkeypatch.setattr(PatchExtractor, "run", None)  # Training finds both encoders' features.
    flags = "--train_file", panes / "test.csv", "--max_steps", 1, "--output_dir", tmp_path / "m"
    assert "Training blend on 60 questions" in isvqa("train", *flags, *store).err


def test_coin_tosses_stay_at_chance(train, panes, tmp_path):
    rng, lines = random.Random(0), ["images,question,answer"]
    for number in range(48):
        photos = "|".join(str(panes / f"train{number}_{side}.png") for side in (0, 1))
        lines += [f"{photos},Is coin {n} heads?,{rng.choice(['yes', 'no'])}" for n in range(6)]
    (tmp_path / "coins.csv").write_text("\n".join(lines))
    assert (
        train(tmp_path / "m", "--train_file", tmp_path / "coins.csv", "--max_steps", 20).code == 0
    )
    assert json.loads((tmp_path / "m/results.json").read_text())["validation"]["accuracy"] < 56


def test_the_learner_suggests_from_the_labels_so_far(panes, tiny_dino, tmp_path):
    learner, labelled = Learner(str(tiny_dino)), read_examples(panes / "train.csv")
    new = read_examples(panes / "test.csv")[1::3]
    for photos in {example.images for example in (*labelled, *new)}:
        learner.read(photos)
    assert learner.suggest(BLUE, new[0].images) is None
    learner.fit(labelled[:3])
    assert learner.suggest(BLUE, new[0].images)["answer"] == labelled[1].answers[0]
    learner.fit(labelled)
    assert [(learner.suggest(BLUE, e.images)["answer"],) for e in new] == [e.answers for e in new]

    retaken = (str(tmp_path / "left.png"), new[0].images[1])
    for example in new[:4]:
        shutil.copy(example.images[0], retaken[0])
        learner.read(retaken)
        assert learner.suggest(BLUE, retaken)["answer"] == example.answers[0]


@given(seed=st.integers(0, 999))
def test_no_fold_gets_all_the_sets_of_a_rare_answer(seed):
    groups = [[Example("", "Which?", (f"{n}",), (f"kind {min(n // 2, 6)}",))] for n in range(30)]
    folds = dealt(groups, seed, by_answer=True)
    assert sorted(map(len, folds))[0] >= 5
    for fold in folds:
        assert len({e.answers for e in questions_in(other_folds(folds, fold))}) == 7
