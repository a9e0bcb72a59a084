"""A user's own boxes: importing them, counting them across views, and showing what was matched."""

import json
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tiny import SET_INPUTS, assert_close, batch, tiny_model

from isvqa_hf.inference.decoding import one_object_each
from isvqa_hf.modeling.counting.numbers import NumberAnswers, gate_of, mixture, with_all_numbers
from isvqa_hf.vision.imports import imported_features
from isvqa_hf.vision.store import RegionStore

COCO = {
    "images": [
        {"id": 7, "file_name": "a.png", "width": 200, "height": 100},
        {"id": 8, "file_name": "b.png", "width": 200, "height": 100},
    ],
    "categories": [{"id": 3, "name": "pear"}, {"id": 1, "name": "apple"}],
    "annotations": [
        {"image_id": 7, "category_id": 1, "bbox": [0, 0, 50, 50], "score": 0.5},
        {"image_id": 7, "category_id": 3, "bbox": [100, 25, 100, 50]},
        {"image_id": 8, "category_id": 3, "bbox": [0, 0, 200, 100], "iscrowd": 1},
    ],
}
YOLO = {
    "a.txt": "1 0.125 0.25 0.25 0.5 0.5\n0 0.75 0.5 0.5 0.5\n",
    "b.txt": "",
    "classes.txt": "pear\napple\n",
}


@pytest.fixture
def load(isvqa, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(files, *flags):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            text = content if isinstance(content, str) else json.dumps(content)
            (tmp_path / name).write_bytes(text.encode())
        return isvqa("extract", "--region_store", "store", "--json", "--boxes", *flags)

    return load


def stored(folder):
    return RegionStore.for_extractor(imported_features(folder / "store"), folder / "store")


def yolo(**changes):
    return {f"y/{name}": changes.get(name[:-4], text) for name, text in YOLO.items()}


@pytest.mark.parametrize(
    ("files", "flags"),
    [
        ({"c.json": COCO}, "c.json"),
        ({"c.json": COCO | {"annotations": []}, "r.json": COCO["annotations"]}, "r.json c.json"),
        (yolo(), "y"),
        (yolo(a="\ufeff\r\n1\t.125  .25 .25 .5 5e-1 \r\n\r\n0.0 0.75 0.5 0.5 0.5"), "y"),
        (yolo() | {"d.yaml": "names:\n  1: apple\n  0: pear"}, "y --objects_vocab d.yaml"),
        (yolo() | {"d.yaml": "nc: 2\nnames: [pear, apple]"}, "y --objects_vocab d.yaml"),
    ],
)
def test_every_format_gives_the_same_regions(load, tmp_path, files, flags):
    assert load(files, *flags.split()).json["added"] == 2
    store = stored(tmp_path)
    assert store["a"].features.tolist() == [[0, 1, 1], [1, 0, 0.5]]  # Apple, pear, confidence.
    assert store["a"].boxes.tolist() == [[0.5, 0.25, 1, 0.75], [0, 0, 0.25, 0.5]]
    assert [found.label for found in store["a"].detections] == ["pear", "apple"]
    assert store["b"].features.tolist() == [[0, 0, 0]]
    assert load({"c.json": COCO}, "c.json").json["already_there"] == 2


def test_photos_add_colours_and_those_without_a_file_of_boxes(load, tmp_path):
    (tmp_path / "p").mkdir()
    for name in "abc":
        Image.new("RGB", (20, 10), (255, 0, 0)).save(tmp_path / "p" / f"{name}.png")
    assert load(yolo(), "y", "--image_root", "p").json["added"] == 3
    regions = stored(tmp_path)["a"]
    assert regions.features[0].tolist() == [0, 1, 1, 0.5, -0.5, -0.5]
    assert regions.detections[0].color == "red"
    assert "Choose another --region_store" in load({}, "y").error


def coco(**box):
    return {"c.json": COCO | {"annotations": [COCO["annotations"][0] | box]}}


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        (coco(bbox=[0, 0, 500, 50]), "c.json", "c.json, box 1: the box does not lie within"),
        (coco(bbox=[0, 0, 5]), "c.json", "c.json, box 1: it is not in COCO's format"),
        (coco(score=95), "c.json", "the confidence is 95"),
        (coco(category_id=2), "c.json", "does not list its category_id"),
        ({"c.json": {"images": []}}, "c.json", "there is no 'categories' field"),
        ({"r.json": COCO["annotations"]}, "r.json", "names no images or categories"),
        (yolo(a="0 50 50 20 20"), "y", "a.txt, line 1: the box does not lie within"),
        (yolo(a="0 nan .5 .1 .1"), "y", "it is not a YOLO box"),
        (yolo(a="\n0 .1 .1 .2"), "y", "a.txt, line 2: it is not a YOLO box"),
        (yolo(a="2 .5 .5 .1 .1"), "y", "its class is 2, and 2 classes are named"),
        ({"y/a.txt": ""}, "y", "hold only class numbers"),
        (yolo() | {"d.yaml": "names: pear"}, "y --objects_vocab d.yaml", "are not a list"),
        (yolo(), "y --image_root y", "has no photo called a"),
        (yolo(), "y --features_name mine", "--features_name is not for --boxes"),
        ({}, "nowhere", "nowhere does not exist"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_stored(load, tmp_path, files, flags, message):
    assert message in load(files, *flags.split()).error
    assert not (tmp_path / "store" / "store.json").exists()


KNEES = "0 .5 .5 .4 .2 .4 .5 {0} .6 .5 {0}"


@pytest.mark.parametrize(
    ("lines", "shape", "confidence"),
    [
        ("0 .3 .4 .7 .5 .5 .6", "", 1),
        ("0 .3 .4 .7 .4 .7 .6 .3 .6 .75", "", 0.75),
        ("0 .3 .4 .7 .4 .7 .6 .3 .6 .75 12", "", 0.75),
        ("0 .5 .5 .4 .2 3", "", 1),
        ("0 .5 .5 .4 .2 .75 1", "", 0.75),
        ("0 .5 .5 .4 .2 .75 1\n0 .5 .5 .4 .2 .75 2\n0 .5 .5 .4 .2 .75", "", 0.75),
        (KNEES.format(2), "", 1),
        (KNEES.format(0.9) + " .75", "kpt_shape: [2, 3]", 0.75),
        (KNEES.format(""), "kpt_shape: [2, 2]", 1),
        (f"{KNEES.format(0.9)} .75\n" * 10, "", 0.75),
    ],
)
def test_yolos_polygons_poses_and_tracks_give_their_boxes(load, tmp_path, lines, shape, confidence):
    files = {"y/a.txt": lines, "d.yaml": f"names: [pear]\n{shape}"}
    assert load(files, "y", "--objects_vocab", "d.yaml").code == 0
    regions = stored(tmp_path)["a"]
    assert np.allclose(regions.boxes, [0.3, 0.4, 0.7, 0.6])
    assert [found.confidence for found in regions.detections] == [confidence] * len(
        lines.splitlines()
    )


@pytest.mark.parametrize(
    ("polygons", "more", "kept"), [(0, {}, 2), (1, {"attributes": {}}, 3), (1, {}, 1)]
)
def test_masks_are_objects_and_crowds_are_left_out_aloud(load, tmp_path, polygons, more, kept):
    box = COCO["annotations"][1]
    mask = box | {"iscrowd": 1, "segmentation": {"counts": [4, 4], "size": [100, 200]}} | more
    result = load({"c.json": COCO | {"annotations": [box] * polygons + [mask] * 2}}, "c.json")
    assert len(stored(tmp_path)["a"].boxes) == kept
    assert ("cannot be counted: 2 of its 3" in result.err) == (kept == 1)


def write_shelves(folder, name, counts, rng):
    """Two cameras see a shelf. An object keeps its height, and one or both cameras see it."""
    lines = ["images,question,answer"]
    for shelf, count in enumerate(counts):
        rows = {side: [] for side in "ab"}
        for height in rng.sample(range(1, 12), count):
            for side in rng.choice(["a", "b", "ab", "ab"]):
                rows[side].append(f"0 {rng.uniform(0.4, 0.6)} {height / 12} 0.1 0.05")
        for side, boxes in rows.items():
            (folder / "y" / f"{name}{shelf}{side}.txt").write_text("\n".join(boxes))
        lines.append(f"{name}{shelf}a.jpg|{name}{shelf}b.jpg,how many pears?,{count}")
    (folder / f"{name}.csv").write_text("\n".join(lines))


def test_it_learns_to_match_from_counts_and_counts_past_them(isvqa, load, tmp_path):
    rng = random.Random(0)
    (tmp_path / "y").mkdir()
    write_shelves(tmp_path, "train", [1, 2, 3, 4] * 64, rng)
    write_shelves(tmp_path, "test", [5, 6] * 10, rng)
    assert load({"y/classes.txt": "pear"}, "y").code == 0
    flags = "--region_store store --text_encoder none --validation_fraction 0 --save_strategy no"
    result = isvqa("train", "--train_file", "train.csv", "--output_dir", "m", *flags.split())
    assert "Training boxes" in result.err
    data = ["--data", "test.csv", "--region_store", "store"]
    assert isvqa("predict", "m", *data, "--output", "p.json").code == 0
    found = json.loads((tmp_path / "p.json").read_text())
    assert np.mean([row["answer"] == "56"[n % 2] for n, row in enumerate(found)]) >= 0.8
    pairs = [boxes for row in found for boxes in row["objects"] if len(boxes) == 2]
    assert len(pairs) > 30
    assert np.mean([abs(a["box"][1] - b["box"][1]) < 0.01 for a, b in pairs]) > 0.9
    assert isvqa("predict", "m", *data, "--output", "p.json").code == 0  # It is still our file.
    assert isvqa("report", "m", *data, "--output", "r.html").code == 0
    assert 'class="counted"' in (tmp_path / "r.html").read_text()


@given(seed=st.integers(0, 99))
def test_a_box_has_at_most_one_partner_in_each_other_view(seed):
    inputs = batch(seed)
    model = tiny_model("boxes", count_across_views=True)
    model.backbone.matching.judge[-1].bias.data += 12
    [same] = model.encode_sets(*(inputs[name] for name in SET_INPUTS)).memory
    in_view = torch.nn.functional.one_hot(inputs["region_views"]).float()
    assert_close(same, same.mT)
    assert 0.1 < (same @ in_view).max() <= 1
    assert not (same @ in_view * in_view).any()


def test_the_surest_matches_are_joined_and_a_view_keeps_its_objects_apart():
    same = torch.zeros(5, 5)
    for a, b, chance in [(0, 2, 0.6), (1, 2, 0.9), (2, 3, 0.7), (0, 4, 0.4)]:
        same[a, b] = same[b, a] = chance
    assert one_object_each(same, [0, 0, 1, 2, 3]) == [[0], [1, 2, 3], [4]]


def test_numbers_worked_example():
    numbers = NumberAnswers(["yes", "Two", "1", "4"])
    # (1 + d² / 4) ** -2.5 for distances of 0, 1 and 2.
    heights = torch.tensor([0, 1, 0.5724, 0.1768])
    found = numbers.around(torch.tensor([[2.0]]), torch.tensor([[1.0]])).exp()
    assert found[0].tolist() == pytest.approx((heights / heights.sum()).tolist(), abs=1e-4)
    pointed = numbers.of_cameras(torch.tensor([[0.25, 0.75, 0]]))
    assert pointed.exp()[0].tolist() == pytest.approx([0, 0.75, 0.25, 0])

    logits, even = torch.full((1, 4), 3.0), torch.zeros(1, 2)
    mixed = mixture(gate_of(even, torch.tensor(True)), logits, pointed).softmax(1)
    assert mixed[0].tolist() == pytest.approx([0.125, 0.5, 0.25, 0.125])
    assert torch.equal(mixture(gate_of(even, torch.tensor(False)), logits, pointed), logits)


def test_only_a_table_with_numbers_gains_the_missing_ones():
    assert with_all_numbers(["yes", "no"]) == ["yes", "no"]
    answers = with_all_numbers(["One", "no"])
    assert (answers[:4], len(answers)) == (["One", "no", "0", "2"], 102)
