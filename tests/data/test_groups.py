"""What belongs together: a group's rows, shared photos and near copies."""

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from isvqa_hf.data import near_copies
from isvqa_hf.data.groups import groups_of
from isvqa_hf.data.image_sets import photo_marks
from isvqa_hf.data.sources import read_examples
from isvqa_hf.records import Example

COPIES = {
    "resized": lambda photo: photo.resize((80, 60)),
    "saved again": lambda photo: photo,
    "burst": lambda photo: ImageEnhance.Brightness(photo.crop((3, 0, 160, 118))).enhance(0.9),
}


def scene(seed):
    colors = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    return Image.fromarray(colors).resize((160, 120), Image.Resampling.BICUBIC)


def saved(folder, photos):
    for number, photo in enumerate(photos):
        photo.save(folder / f"{number}.jpg", quality=90 - number % 40)
    return [Example(str(n), "q", (str(folder / f"{n}.jpg"),)) for n in range(len(photos))]


def test_a_group_and_a_shared_photo_link_rows():
    rows = [("ab", None), ("c", "Tree 1"), ("bd", None), ("e", "tree 1"), ("f", None), ("e", "2")]
    examples = [Example("", "q", tuple(photos), group=group) for photos, group in rows]
    assert groups_of(examples, {}) == [0, 1, 0, 1, 2, 1]
    assert groups_of(examples, {}, by_photo_only=True) == [0, 1, 0, 2, 3, 2]
    assert photo_marks(examples[1:2], {}) == photo_marks(examples[3:4], {}) != frozenset()


@pytest.mark.parametrize("block", [1024, 40])
def test_near_copies_are_one_group(tmp_path, monkeypatch, block):
    monkeypatch.setattr(near_copies, "_BLOCK", block)
    photos = [copy(scene(seed)) for seed in range(30) for copy in COPIES.values()]
    examples = saved(tmp_path, photos)
    assert groups_of(examples) == [seed for seed in range(30) for _ in COPIES]
    assert groups_of(examples, {}) == list(range(90))  # Without keys, no photo is opened.


@pytest.mark.parametrize("background", [scene(0), Image.new("RGB", (160, 120), "silver")])
@pytest.mark.parametrize("count", [6, 60])
def test_a_fixed_camera_and_nearly_blank_photos_stay_apart(tmp_path, background, count):
    photos = [background.copy() for _ in range(count)]
    for number, photo in enumerate(photos):
        x, y = 15 * (number % 10), 19 * (number // 10)
        ImageDraw.Draw(photo).ellipse((x, y, x + 14, y + 14), "black")
    assert len(set(groups_of(saved(tmp_path, photos)))) >= 0.8 * count


def test_split_keeps_groups_and_copies_whole_and_check_finds_them(isvqa, tmp_path):
    saved(tmp_path, [copy(scene(seed)) for seed in range(20) for copy in COPIES.values()])
    rows = [f"{n}.jpg,q,{n % 2},{f'plant {n // 6}' * (n % 3 == 0)}" for n in range(60)]
    for name, part in {"all": rows, "first": rows[:1], "second": rows[1:]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["image,question,answer,group", *part]))
    report = isvqa("split", "--data", tmp_path / "all.csv", "--output_dir", tmp_path, "--json").json
    parts = [read_examples(part["file"]) for part in report.values()]
    assert [len(part) for part in parts] == [42, 6, 12]
    assert sum(len({int(e.question_id) // 6 for e in part}) for part in parts) == 10
    files = tmp_path / "first.csv", "--test_file", tmp_path / "second.csv"
    problems = isvqa("check", *files, "--json").json["problems"]
    found = [(problem["kind"], problem["row"]) for problem in problems]
    assert found[0] == ("few groups", None)
    assert found[1:] == [("near copy", 2), ("near copy", 3), ("shared group", 4)]


@pytest.mark.parametrize(
    ("trade", "groups"), [("aircraft_glass", range(105, 111)), ("food_pairs", range(74, 78))]
)
def test_real_trades_keep_their_groups(shared_data, trade, groups):
    assert len(set(groups_of(read_examples(shared_data / trade / "train.csv")))) in groups
