"""BLIP's set head learns from the answers alone to pick, point, add up and compare."""

import json
import random
import sqlite3
from itertools import permutations

import numpy as np
import pytest
import torch
from conftest import COLORS, run_isvqa
from PIL import Image
from tiny import assert_close, tiny_config
from transformers import BertTokenizer

from isvqa_hf import Example, IsvqaPredictor, export_model
from isvqa_hf.modeling.backbones.blip.objects import NamedObjects
from isvqa_hf.modeling.backbones.blip.weights import BlipSettings
from isvqa_hf.processing.readings import STATES_FILE
from isvqa_hf.vision.naming import LabelMatcher

# The wording says nothing that a rule could use.
WHICH, TOTAL, ANY, SAME = "what red?", "dark red?", "giraffe red?", "wall color?"


def write_sets(folder, name, count, rng):
    lines = ["images,question,answer"]
    for number in range(count):
        colors = rng.choices(list(COLORS), k=rng.choice([2, 3]))
        paths = [f"{name}{number}_{view}.png" for view in range(len(colors))]
        for view, (path, color) in enumerate(zip(paths, colors, strict=True)):
            photo = Image.new("RGB", (32, 24), COLORS[color])
            photo.putpixel((0, 0), (number, len(name), view))
            photo.save(folder / path)
        reds = colors.count("Red")
        answers = {TOTAL: reds, ANY: "yes" if reds else "no"}
        answers[SAME] = "yes" if len(set(colors)) < len(colors) == 2 else "no"
        answers |= {WHICH: 1 + colors.index("Red")} if reds == 1 else {}
        lines += [
            f"{'|'.join(paths)},{q},{a}"
            for q, a in answers.items()
            if q != SAME or len(colors) == 2
        ]
    (folder / f"{name}.csv").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny_blip):
    folder, rng = tmp_path_factory.mktemp("sets"), random.Random(0)
    write_sets(folder, "train", 80, rng)
    write_sets(folder, "validation", 20, rng)
    for color, rgb in COLORS.items():
        Image.new("RGB", (32, 24), rgb).save(folder / f"{color[0].lower()}.png")
    result = run_isvqa(
        *("train", "--model_name_or_path", tiny_blip, "--train_file", folder / "train.csv"),
        *("--validation_file", folder / "validation.csv", "--output_dir", folder / "model"),
        *("--learning_rate", 3e-4, "--max_steps", 1000, "--eval_strategy", "no"),
        *("--answer_dropout_prob", 0, "--save_strategy", "no", "--precision", "fp32"),
        *("--region_store", folder / "store"),
    )
    assert "so the model ignores it" in result.err
    return folder


@pytest.fixture(scope="module")
def explain(folder):
    predictor = IsvqaPredictor.from_pretrained(folder / "model", precision="fp32")
    predictor.processor.calibration = None  # A temperature would mix in the photos' numbers.
    return lambda question, colors: predictor.explain(
        question, [folder / f"{c}.png" for c in colors]
    )


@pytest.mark.parametrize(
    ("question", "colors", "answer"),
    [
        (WHICH, "gbgbgbrg", "7"),
        (TOTAL, "rgrrbrr", "5"),
        (TOTAL, "gb", "0"),
        (ANY, "gbgbgbgr", "yes"),
        (ANY, "gbgbgbgb", "no"),
        *((SAME, a + b, "yes" if a == b else "no") for a in "rgb" for b in "rgb"),
    ],
)
def test_it_answers_about_more_photos_than_it_was_trained_on(explain, question, colors, answer):
    found = explain(question, colors)
    assert found.answers[0]["answer"] == answer
    assert found.photo == (6 if question == WHICH else None)


def test_the_shares_follow_the_evidence(explain):
    assert explain(WHICH, "grb").photo_shares[1] > 0.8
    shares = explain(TOTAL, "rgrb").photo_shares
    assert shares == pytest.approx([0.5, 0, 0.5, 0], abs=0.12)
    assert sum(shares) == pytest.approx(1, abs=1e-3)


def test_the_order_changes_nothing_where_it_did_not_matter(explain):
    scores = [explain(ANY, colors).answers[0]["score"] for colors in permutations("rgb")]
    assert scores == pytest.approx([scores[0]] * 6, abs=1e-5)


def test_an_answer_that_is_a_photo_comes_with_its_name(isvqa, folder, tmp_path):
    model, photos = folder / "model", [folder / f"{c}.png" for c in "gbr"]
    assert isvqa("ask", model, WHICH, *photos).out.splitlines()[0].endswith("  3 (r.png)")
    (tmp_path / "d.csv").write_text(
        f"images,question,answer\n{'|'.join(map(str, photos))},{WHICH},3"
    )
    data = "--data", tmp_path / "d.csv"
    assert isvqa("predict", model, *data, "--output", tmp_path / "p.json").code == 0
    assert json.loads((tmp_path / "p.json").read_text())[0]["answer_photo"] == "r.png"
    assert (
        isvqa("score", "--predictions", tmp_path / "p.json", *data, "--json").json["accuracy"]
        == 100
    )
    assert isvqa("report", model, *data, "--output", tmp_path / "r.html").code == 0
    assert "3 (r.png)" in (tmp_path / "r.html").read_text()


def test_kept_states_belong_to_their_weights_and_damage_changes_nothing(folder, tmp_path, caplog):
    def kept():
        with sqlite3.connect(tmp_path / "store" / STATES_FILE) as database:
            return database.execute("SELECT count(*) FROM blobs").fetchone()[0]

    predictor = IsvqaPredictor.from_pretrained(folder / "model")
    data = [Example("0", ANY, (str(folder / "r.png"), str(folder / "g.png")))]
    assert predictor.predict(data, tmp_path / "store") == predictor.predict(
        data, tmp_path / "store"
    )
    assert kept() == 2
    predictor.model.backbone.layers[1].feed_forward.output.bias.data[3] += 1
    expected = predictor.predict(data, tmp_path / "store")
    assert kept() == 4

    file = tmp_path / "store" / STATES_FILE
    with sqlite3.connect(file) as database:
        values = [value for (value,) in database.execute("SELECT value FROM blobs")]
    content = bytearray(file.read_bytes())
    for value in values:
        content[content.index(value[:16]) + 7] ^= 64  # In an exponent.
    for damaged, warning in ((content, "damaged entries"), (b"no database" * 20, "cannot be used")):
        file.write_bytes(damaged)
        assert predictor.predict(data, tmp_path / "store") == expected
        assert warning in caplog.text
    file.unlink()
    file.mkdir()  # Now nothing can be written.
    assert predictor.predict(data, tmp_path / "store") == expected


LABELS = ["car", "dog", "hot dog", "person"]


@pytest.fixture(scope="module")
def objects():
    words = "[PAD] [UNK] [CLS] [SEP] [MASK] a car dog hot people with ##s ##pet".split()
    tokenizer = BertTokenizer(vocab={word: number for number, word in enumerate(words)})
    settings = BlipSettings(object_label_count=4, object_name_count=len(LabelMatcher(LABELS).names))
    objects = NamedObjects(tiny_config("blip"), settings)
    for weights in (*objects.trust.parameters(), objects.label_trust.weight):
        weights.data.zero_()
    objects.spell(LABELS, tokenizer)
    return objects, lambda question: tokenizer(question, return_tensors="pt")["input_ids"]


@pytest.mark.parametrize(
    ("question", "first", "last"),
    [
        ("a hot dog with people", ["hot dog"], ["person"]),
        ("cars with a dog", ["car"], ["dog"]),
        ("a carpet with dogs", ["dog"], ["dog"]),
        ("a hot carpet", [], []),
    ],
)
def test_whole_names_are_found_and_the_longest_wins(objects, question, first, last):
    module, tokens = objects
    [named] = module.named_in(ids := tokens(question), torch.ones_like(ids, dtype=torch.bool))
    assert [[LABELS[n - 1] for n in row.nonzero()[:, 0]] for row in named] == [first, last]


def test_a_detectors_boxes_are_counted_once_and_only_if_named(objects):
    module, tokens = objects
    boxes = np.array([[0, 0, 0.4, 0.4]] * 2 + [[0.5, 0.5, 1, 1]] * 2 + [[0, 0.5, 0.3, 1]])
    found = [(2, 1), (2, 1), (2, 1), (1, 0.75), (2, 0.01)]  # Dogs and a car.

    named = module.named_in(
        ids := tokens("dogs with a car"), torch.ones_like(ids, dtype=torch.bool)
    )
    inputs = (torch.tensor(part).float()[None] for part in (found, boxes))
    presence, count = module(named, *inputs)
    assert count.item() == pytest.approx(2, abs=0.01)
    assert presence[0].tolist() == pytest.approx([8, 2 * (np.log(3) - 2.2)], abs=1e-4)


def test_a_detector_leaves_blips_reading_as_it_was(isvqa, folder, tiny_blip, tiny_detr, tmp_path):
    flags = "--model_name_or_path", tiny_blip, "--detector", tiny_detr, "--untuned_fallback", 0
    (folder / "few.csv").write_text(
        "images,question,answer\nr.png|g.png,how many wall?,2\nb.png,what?,no"
    )
    files = "--train_file", folder / "few.csv", "--output_dir", tmp_path, "--validation_fraction", 0
    assert isvqa("train", *flags, *files, "--max_steps", 2).code == 0
    tuned, plain = (
        IsvqaPredictor.from_pretrained(own, precision="fp32") for own in (tmp_path, tiny_blip)
    )
    assert tuned.model.backbone.objects.meanings.any()
    assert tuned.model.backbone.objects.trust.weight.any()

    def reading(predictor):
        inputs = dict(predictor.processor(folder / "r.png", "how many wall?"))
        asked = [inputs.pop(name) for name in ("input_ids", "attention_mask", "set_index")]
        return predictor.model.read(predictor.model.encode_sets(**inputs), *asked).output.joint[
            :, :64
        ]

    assert_close(reading(tuned), reading(plain))
    inputs = dict(tuned.processor([folder / "r.png", folder / "b.png"], ["how many wall?", ANY]))
    program = export_model(tuned.model, tuned.processor(folder / "g.png", ANY)).module()
    assert_close(program(inputs), tuned.model(**inputs).logits)
