"""The public data sets, as their authors ship them. DAQUAR and ISVQA are in test_readers.py."""

import json
import re

import numpy as np
import pytest
from conftest import ROOT

from isvqa_hf import RegionStore
from isvqa_hf.data.answers import read_answer_list
from isvqa_hf.data.photos import open_photo
from isvqa_hf.data.sources import read_examples
from isvqa_hf.vision.imports import imported_features
from isvqa_hf.vision.imports.base import Vocabularies


@pytest.fixture
def run_documented_example(shared_data, tmp_path, monkeypatch):
    def run(folder):
        snippets = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "data.md").read_text(), re.S)
        [code] = [code for code in snippets if f'"{folder}' in code]
        (tmp_path / folder).symlink_to(shared_data.resolve() / folder)
        monkeypatch.chdir(tmp_path)
        exec(code, {})

    return run


def test_a_model_trains_and_answers_on_six_camera_frames(run_documented_example, isvqa, tiny_dino):
    run_documented_example("drivelm_nuscenes")
    report = isvqa("check", "drivelm.jsonl", "--json").json
    assert (report["questions"], report["image_sets"], report["photos"]) == (790, 9, 54)
    photos = read_examples("drivelm.jsonl")[0].images
    assert [path.split("/")[-2] for path in photos[:2]] == ["CAM_FRONT_LEFT", "CAM_FRONT"]

    flags = ["--image_encoder", tiny_dino, "--text_encoder", "none", "--hidden_size", 32]
    flags += [
        "--cross_layers",
        1,
        "--language_layers",
        1,
        "--max_steps",
        20,
        "--learning_rate",
        5e-3,
    ]
    result = isvqa("train", "--train_file", "drivelm.jsonl", "--output_dir", "model", *flags)
    assert result.code == 0, result.err
    best = isvqa("ask", "model", "Is the car moving?", *photos, "--json").json["answers"][0]
    assert best["answer"] in report["answers"]


def test_nlvr_becomes_sets_of_three(run_documented_example, shared_data):
    run_documented_example("nlvr")
    examples = read_examples("nlvr_dev")
    assert (len(examples), sum(e.answers == ("true",) for e in examples)) == (989, 547)
    record = json.loads((shared_data / "nlvr" / "dev.jsonl").read_text().partition("\n")[0])
    colors = {"Yellow": (255, 255, 0), "Black": (0, 0, 0), "#0099ff": (0, 153, 255)}
    for path, [shape, *_] in zip(examples[0].images, record["structured_rep"], strict=True):
        inside = shape["x_loc"] + shape["size"] // 2, shape["y_loc"] + shape["size"] * 2 // 3
        assert open_photo(path).getpixel(inside) == colors[shape["color"]]


def test_vqa2_sample_splits_by_changing_priors(isvqa, shared_data, tmp_path):
    files = sorted((shared_data / "vqa2_60k").glob("*_test.json.gz"))
    flags = ["--by", "changing_priors", "--no_photos", "--output_dir", tmp_path, "--json"]
    report = isvqa("split", "--data", *files, *flags, "--photos_apart", "false").json
    assert sum(part["questions"] for part in report.values()) == 2962
    assert report["test"]["prior_distance"] > 0.5
    assert {len(example.answers) for example in read_examples(report["test"]["file"])} == {10}


def test_bottom_up_and_pythia_features(isvqa, shared_data, tmp_path):
    for name, count in {"bottom_up": 5, "pythia": 1}.items():
        flags = ["--features", shared_data / "formats" / name, "--region_store", tmp_path / name]
        assert isvqa("extract", *flags, "--json").json["added"] == count
    bottom_up, pythia = (
        RegionStore.for_extractor(imported_features(tmp_path / name), tmp_path / name)
        for name in ("bottom_up", "pythia")
    )
    regions = bottom_up["127298"]  # 640 by 321: swapped, its boxes would stop halfway down.
    assert regions.features.shape == (36, 2048)
    assert regions.boxes[:, 2:].max(0).tolist() == pytest.approx([1, 1], abs=0.01)
    original = np.load(shared_data / "formats" / "pythia" / "COCO_test2015_000000000001.npy")
    np.testing.assert_allclose(pythia["1"].features, original, rtol=1e-3, atol=1e-4)
    assert not imported_features(tmp_path / "pythia").has_boxes


def test_published_vocabularies_and_answer_lists(isvqa, shared_data):
    names = (
        shared_data / "formats" / "visual_genome" / f"{k}_vocab.txt"
        for k in ("objects", "attributes")
    )
    vocabularies = Vocabularies.read(*names)
    assert (len(vocabularies.objects), len(vocabularies.attributes)) == (1600, 400)
    assert len(read_answer_list(shared_data / "formats" / "lxmert" / "all_ans.json")) == 9500
    outdoor = shared_data / "isvqa" / "answers_nuscenes_more_than_1.txt"
    assert (len(read_answer_list(outdoor)), read_answer_list(outdoor)[186]) == (650, "")
    flags = ["--answer_vocabulary", outdoor, "--no_photos", "--json"]
    report = isvqa("check", shared_data / "isvqa" / "example_records.json", *flags).json
    assert report["reachable_accuracy"] == 100
