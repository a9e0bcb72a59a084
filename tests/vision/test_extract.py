"""Filling a store from photos and from other tools' features."""

import base64
import errno
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

from isvqa_hf import IsvqaError, IsvqaPredictor, RegionSet, RegionStore
from isvqa_hf.data.image_sets import name_key
from isvqa_hf.data.photos import photo_keys
from isvqa_hf.vision.extractors import BlobExtractor
from isvqa_hf.vision.imports import imported_features
from isvqa_hf.vision.imports.safe_npy import read_npy

BOXES = np.array([[20, 10, 100, 50], [0, 0, 200, 100]], "f4")  # In a photo of 200 by 100.
SCALED = [[0.1, 0.1, 0.5, 0.5], [0, 0, 1, 1]]


def features(seed, width=4):
    return np.random.default_rng(seed).random((2, width), "f4")


def line(name, seed=0, columns=6, width=4):
    def coded(values, dtype):
        return base64.b64encode(np.array(values, dtype).tobytes()).decode()

    described = [
        coded([1, 0], "i8"),
        coded([0.75, 0.5], "f4"),
        coded([0, 1], "i8"),
        coded([1, 1], "f4"),
    ]
    start = [200, 100] if columns == 6 else [100, 200, *described]
    cells = [name, *start, 2, coded(BOXES, "f4"), coded(features(seed, width), "f4")]
    return "\t".join(map(str, cells)) + "\r\n"


@pytest.fixture
def extract(isvqa, tmp_path):
    (tmp_path / "objects.txt").write_text("stop sign,stopsign\ncar\n")
    (tmp_path / "attributes.txt").write_text("gray,grey\nwooden\n")

    def extract(source, *flags, store="store", names=False):
        if isinstance(source, str):
            (tmp_path / "f.tsv").write_text(source, newline="")
            source = tmp_path / "f.tsv"
        if names:
            flags += tuple(f"--{k}_vocab={tmp_path / k}.txt" for k in ("objects", "attributes"))
        return isvqa(
            "extract", "--features", source, "--region_store", tmp_path / store, "--json", *flags
        )

    return extract


def opened(folder):
    return RegionStore.for_extractor(imported_features(folder), folder)


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and ".locks" not in p.parts}


@pytest.mark.parametrize("columns", [6, 10])
def test_both_tsv_layouts_give_the_same_boxes(columns, extract, tmp_path):
    name = "9" if columns == 6 else "COCO_val2014_000000000009"
    assert extract(line(name, columns=columns), names=True).json["added"] == 1
    regions = opened(tmp_path / "store")["9"]
    np.testing.assert_allclose(regions.boxes, SCALED, atol=1e-6)
    np.testing.assert_allclose(regions.features, features(0), atol=1e-3)
    expected = (("car", "gray", 0.75, "gray"), ("stop sign", None, 0.5, "wooden"))
    assert regions.detections == (expected if columns == 10 else ())


def test_labels_without_their_names_are_pointed_out(extract):
    assert "--objects_vocab" in extract(line("9", columns=10)).err


@pytest.mark.parametrize("lost", [3, 10, 14, 40, 60])
def test_a_truncated_row_is_named_and_leaves_no_store(lost, extract, tmp_path, monkeypatch):
    monkeypatch.setattr("isvqa_hf.vision.imports._SHARD_BYTES", 1)
    error = extract((line("1") + line("2") + line("77"))[:-lost]).error
    assert "f.tsv, line 3, image 77" in error
    assert not contents(tmp_path / "store")


def test_a_failed_import_leaves_what_the_store_held(extract, tmp_path, monkeypatch):
    monkeypatch.setattr("isvqa_hf.vision.imports._SHARD_BYTES", 1)
    extract(line("1"))
    before = contents(tmp_path / "store")
    assert "other features" in extract(line("2") + line("1", seed=5)).error
    assert "3 wide" in extract(line("2") + line("3", width=3)).error
    assert "one extractor" in extract(line("2"), "--features_name", "resnext").error

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", full)
        assert "No space left" in extract(line("1") + line("2")).error
    assert contents(tmp_path / "store") == before
    report = extract(line("1") + line("2")).json
    assert (report["added"], report["already_there"]) == (1, 1)


def test_a_killed_import_adds_nothing_and_is_cleared_by_the_next(extract, tmp_path):
    extract(line("1"), "--features_name", "n")
    (tmp_path / "more.tsv").write_text(line("2") + line("3"))
    script = """
import os, isvqa_hf.cli, isvqa_hf.vision.imports as imports
imports._SHARD_BYTES = 1
imports.write_json = lambda *args: os._exit(9)
isvqa_hf.cli.main("extract --features more.tsv --region_store store --features_name n".split())
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False).returncode == 9
    assert len(list(tmp_path.glob("store/.importing/*"))) == 2
    assert len(opened(tmp_path / "store")) == 1
    assert extract(line("4"), "--features_name", "n").json["added"] == 1
    assert len(opened(tmp_path / "store")) == 2


def mmf_folder(folder, one_file=False, **changes):
    padded = np.concatenate([features(0), np.zeros((1, 4), "f4")])
    info = {
        "bbox": np.concatenate([BOXES, BOXES[:1]]),
        "num_boxes": np.int64(2),
        "objects": np.array([0, 0]),
        "cls_prob": np.array([[0.5, 0.125, 0.375], [0.25, 0.5, 0.25], [1, 0, 0]], "f4"),
        "image_width": 200,
        "image_height": 100,
    } | changes
    (folder / "CAM_FRONT").mkdir(parents=True)
    np.save(folder / "CAM_FRONT" / "a.npy", info | {"features": padded} if one_file else padded)
    if not one_file:
        np.save(folder / "CAM_FRONT" / "a_info.npy", info)
    return folder


@pytest.mark.parametrize("one_file", [False, True])
def test_mmf_drops_padding_and_never_labels_a_region_background(one_file, extract, tmp_path):
    assert extract(mmf_folder(tmp_path / "mmf", one_file), names=True).json["added"] == 1
    regions = opened(tmp_path / "store")["CAM_FRONT/a"]
    np.testing.assert_allclose(regions.boxes, SCALED, atol=1e-6)
    assert [found[:3] for found in regions.detections] == [
        ("car", None, 0.375),
        ("stop sign", None, 0.5),
    ]
    assert "one extractor" in extract(line("1")).error  # Both are four wide.


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_boxes": 9}, "9 boxes"),
        ({"image_width": 0}, "not a usable number"),
        ({"bbox": np.zeros(3)}, "not one photo's MMF features"),
        ({"cls_prob": np.zeros((3, 81))}, "81 classes"),
    ],
)
def test_bad_mmf_files(changes, message, extract, tmp_path):
    assert message in extract(mmf_folder(tmp_path / "mmf", **changes), names=True).error


def frcnn_folder(folder, asked_for):
    """As extract_features_frcnn.py writes it for a photo of 200 by 100, which it resizes."""
    folder.mkdir()
    info = {"bbox": BOXES, "num_boxes": asked_for, "objects": np.array([1, 0])}
    info |= {"cls_prob": np.array([0.75, 0.5], "f4"), "image_width": 1333, "image_height": 667}
    np.save(
        folder / "a.npy", np.concatenate([features(0), features(1)])[: 4 if asked_for == 2 else 2]
    )
    np.save(folder / "a_info.npy", info)
    (folder / "a_full.npy").write_text("Pickled tensors, which are not opened.")
    return folder


@pytest.mark.parametrize("asked_for", [2, 100])
def test_frcnn_boxes_are_in_the_pixels_of_the_original_photo(asked_for, extract, tmp_path):
    source, root = frcnn_folder(tmp_path / "frcnn", asked_for), ("--image_root", tmp_path)
    assert "--image_root" in extract(source).error
    Image.new("RGB", (100, 200)).save(tmp_path / "a.jpg")
    assert "no photo of this name and shape" in extract(source, *root).error
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    assert extract(source, *root, names=True).json["added"] == 1
    regions = opened(tmp_path / "store")["a"]
    np.testing.assert_allclose(regions.boxes, SCALED, atol=1e-6)
    np.testing.assert_allclose(regions.features, features(0), atol=1e-3)
    assert [found[::2] for found in regions.detections] == [("car", 0.75), ("stop sign", 0.5)]


def test_the_numbered_parts_of_the_official_files_are_imported(extract, tmp_path):
    (folder := tmp_path / "trainval").mkdir()
    for number, name in enumerate(["train.tsv.0", "train.tsv.1", "val.tsv", "val.tsv.bak"]):
        (folder / name).write_text(line(str(number)))
    assert extract(folder).json["added"] == 3
    assert extract(folder / "train.tsv.1", store="one").json["added"] == 1


def test_unnamed_features_pass_only_for_themselves(extract, tmp_path):
    extract(line("1") + line("2", seed=1))
    trained_on = imported_features(tmp_path / "store")
    remedy = f"--features_name {trained_on.source}"
    assert remedy in extract(line("3", seed=2)).error
    assert len(opened(tmp_path / "store")) == 2

    extract(line("1", seed=3) + line("2", seed=4), store="another network")
    with pytest.raises(IsvqaError, match=remedy):
        RegionStore.for_extractor(trained_on, tmp_path / "another network")
    extract(line("2", seed=1) + line("1"), store="again")
    extract(line("3", seed=2), *remedy.split(), store="vouched for")
    sizes = [
        len(RegionStore.for_extractor(trained_on, tmp_path / s)) for s in ("again", "vouched for")
    ]
    assert sizes == [2, 1]


def test_any_damaged_byte_of_a_shard_is_noticed(extract, tmp_path):
    extract(line("9", columns=10), names=True)
    [shard] = tmp_path.glob("store/*/regions-*")
    whole, expected, unnoticed = shard.read_bytes(), opened(tmp_path / "store")["9"], []
    for place in range(len(whole)):
        shard.unlink()
        shard.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        try:
            regions = opened(tmp_path / "store").read_set(["9"])
        except IsvqaError as error:
            assert "damaged" in str(error)  # noqa: PT017
        else:
            assert np.array_equal(regions.features, expected.features)
            unnoticed.append(place)
    assert set(unnoticed) <= set(range(8, 23))  # The word __metadata__, which harms no feature.


def test_fingerprints_follow_the_features_also_in_shards_without_checksums(extract, tmp_path):
    for store, seed in (("a", 0), ("b", 0), ("c", 1)):
        extract(line("1", seed, columns=10), "--features_name=n", store=store, names=True)
    [shard] = tmp_path.glob("b/*/regions-*")
    save_file({name: array.copy() for name, array in load_file(shard).items()}, shard)
    assert extract(line("2"), "--features_name=n", store="b").json["added"] == 1
    a, b, c = (opened(tmp_path / store) for store in "abc")
    assert b["1"].detections == a["1"].detections
    assert a.fingerprint(["1"]) == b.fingerprint(["1", None, "1"]) != c.fingerprint(["1"])


def test_fingerprints_of_photos_ignore_another_machines_rounding(tmp_path):
    found = []
    for number, (blobs, value) in enumerate([(36, 1), (36, 1.001), (9, 1)]):
        store = RegionStore.for_extractor(BlobExtractor(blobs), tmp_path / str(number))
        store.add({"key": RegionSet.of_photo(np.full((2, 28), value, "f2"), BOXES)})
        found.append(store.fingerprint(["key"]))
    assert found[0] == found[1] != found[2]


class Trap:
    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_runs_nothing(extract, tmp_path):
    trap = Trap()
    trap.path = tmp_path / "ran"
    assert "which is not run" in extract(mmf_folder(tmp_path / "mmf", objects=trap)).error
    assert not trap.path.exists()


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_pickles_of_older_numpys_read_as_numpy_reads_them(protocol, tmp_path):
    content = {"a": np.asfortranarray(np.arange(6, dtype=">f8").reshape(2, 3)), "b": np.float32(2)}
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "|O", "fortran_order": False, "shape": ()}
        )
        pickle.dump(np.array(content), file, protocol)
    found = read_npy(tmp_path / "a.npy")
    assert (found["a"].tolist(), found["b"]) == ([[0, 1, 2], [3, 4, 5]], 2)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("/coco/val2014/COCO_val2014_000000000009.jpg", "9"),
        ("val2017\\000000000009.JPG", "val2017/9"),
        ("CAM/n015.v2__1538448754504844", "CAM/n015.v2__1538448754504844"),
        ("007.png", "007"),
    ],
)
def test_name_keys(name, key):
    assert name_key(name) == key


def test_a_model_trains_and_predicts_on_imported_features_without_photos(extract, isvqa, tmp_path):
    lines = "".join(line(f"p{number}", number, columns=10) for number in range(6))
    extract(lines, names=True)
    rows = (f"x/p{n}.jpg|x/p{n + 3}.jpg,how many cars,{n + 1}" for n in range(3))
    (table := tmp_path / "t.csv").write_text("\n".join(["images,question,answer", *rows]))
    store, model = ["--region_store", tmp_path / "store"], tmp_path / "model"
    train = [
        "train",
        "--train_file",
        table,
        "--output_dir",
        model,
        "--text_encoder",
        "none",
        *store,
    ]
    assert "holds imported features" in isvqa(*train, "--extractor", "blobs").error
    result = isvqa(*train, "--max_steps", 2, "--losses", "scrubbing", "--count_aware")
    assert "Scrubbing applies to 100.0%" in result.err

    predict = ["predict", model, "--data", table, "--output", tmp_path / "p.json", "--json"]
    assert isvqa(*predict, *store).json["count"] == 3
    assert "--region_store" in isvqa(*predict).error
    extract("".join(line(f"p{n}", 9 - n, columns=10) for n in range(6)), store="other")
    assert "one extractor" in isvqa(*predict, "--region_store", tmp_path / "other").error
    with pytest.raises(IsvqaError, match="imported features"):
        IsvqaPredictor.from_pretrained(model)("how many", "p0.jpg")

    table.write_text("image,question,answer\na/p0.jpg,q,1\nb/p0.jpg,q,2\np9.jpg,q,3")
    report = isvqa("check", table, *store).out
    assert "row 3: " in report
    assert "would both get the features named 'p0'" in report
    assert "row 4: the region store has no features" in report


def test_extraction_is_incremental_and_training_takes_the_stores_extractor(isvqa, rooms, tmp_path):
    shutil.copytree(rooms, photos := tmp_path / "rooms")
    store = ["--region_store", tmp_path / "store"]

    def added(*source):
        return isvqa("extract", *source, *store, "--json").json["added"]

    assert added("--data", photos / "validation.csv", "--extractor", "blobs") == 36
    assert added("--photos", photos) == 90
    assert added("--photos", photos) == 0
    (photos / "0_0.png").write_bytes((photos / "0_0.png").read_bytes() + b" ")
    assert added("--photos", photos) == 1
    assert (
        "one extractor"
        in isvqa("extract", "--photos", photos, "--extractor", "proposals", *store).error
    )

    flags = ["--train_file", photos / "train.csv", "--text_encoder", "none", "--max_steps", 1]
    assert "Extracting" not in isvqa("train", *flags, *store, "--output_dir", tmp_path / "m").err
    assert (
        json.loads((tmp_path / "m" / "processor_config.json").read_text())["extractor"] == "blobs"
    )


@pytest.fixture
def photos(rooms, monkeypatch):
    monkeypatch.setattr("isvqa_hf.vision.store._PHOTOS_PER_SHARD", 4)
    places = dict.fromkeys(map(str, sorted(rooms.glob("*.png"))[:20]), "row")
    return photo_keys(places), places


def test_interrupted_extraction_goes_on_where_it_stopped(photos, tmp_path):
    class Interrupted(BlobExtractor):
        left = 18  # Two into the second batch.

        def __call__(self, photo):
            if not self.left:
                raise KeyboardInterrupt
            self.left -= 1
            return super().__call__(photo)

    with pytest.raises(KeyboardInterrupt):
        RegionStore.for_extractor(BlobExtractor(), tmp_path).fill(Interrupted(), *photos)
    assert RegionStore.for_extractor(BlobExtractor(), tmp_path).fill(BlobExtractor(), *photos) == 4


def test_two_jobs_share_the_work_and_both_end_with_every_photo(photos, tmp_path):
    both_busy, results = threading.Barrier(2, timeout=60), []

    class Meeting(BlobExtractor):
        has_met = False

        def __call__(self, photo):
            if not self.has_met:
                self.has_met = both_busy.wait() >= 0
            return super().__call__(photo)

    def job():
        store = RegionStore.for_extractor(BlobExtractor(), tmp_path)
        results.append((store.fill(Meeting(), *photos), len(store)))

    jobs = [threading.Thread(target=job) for _ in range(2)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, jobs))
    (first, first_sees), (second, second_sees) = results
    assert (first + second, first_sees, second_sees) == (20, 20, 20)
    assert min(first, second) >= 4
