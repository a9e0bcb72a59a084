"""Which photos of a folder make a set."""

import os

import pytest
from PIL import Image

from isvqa_hf import IsvqaError
from isvqa_hf.checklist.folder import PhotoFolder


@pytest.fixture
def read(tmp_path):
    def read(names, pattern=None):
        for name in names.split():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return PhotoFolder.read(tmp_path, pattern)

    return read


def photos_of(folder):
    start = len(str(folder.path)) + 1
    return {name: [p and p[start:] for p in found.photos] for name, found in folder.sets.items()}


def test_sets_are_subfolders_at_any_depth_and_single_photos(read, tmp_path):
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "loop").symlink_to(tmp_path)
    found = read("b.jpg notes.txt a/10.png a/2.png c/d/1.png .git/1.png")
    assert photos_of(found) == {
        "a": ["a/2.png", "a/10.png"],
        "b.jpg": ["b.jpg"],
        "c/d": ["c/d/1.png"],
    }
    assert found.set_at(str(tmp_path / "c/loop/a")).name == "a"
    (tmp_path / "empty").mkdir()
    with pytest.raises(IsvqaError, match="holds no photos"):
        PhotoFolder.read(tmp_path / "empty")


def test_a_file_servers_folders_hold_no_sets(read):
    others = "a/@eaDir/1.jpg/THUMB.jpg #recycle/a/1.jpg a/.@__thumb/s1.jpg $RECYCLE.BIN/1.jpg"
    assert photos_of(read(f"a/1.jpg {others} @Recently-Snapshot/a/1.jpg")) == {"a": ["a/1.jpg"]}


def test_a_missing_camera_leaves_its_place_empty(read):
    found = read("a/back.jpg a/front.jpg a/top.jpg b/back.jpg b/top.jpg c/Back.png c/front.png")
    assert photos_of(found)["b"] == ["b/back.jpg", None, "b/top.jpg"]
    assert photos_of(found)["c"] == ["c/Back.png", "c/front.png"]


def test_each_page_of_a_tiff_is_a_photo(read, tmp_path):
    page = Image.new("RGB", (4, 4))
    page.save(tmp_path / "scan.tif", save_all=True, append_images=[page])
    assert photos_of(read("")) == {"scan.tif": ["scan.tif#page=1", "scan.tif#page=2"]}


def test_a_pattern_makes_sets_and_groups_of_a_flat_folder(read):
    names = "oak_1_a.jpg oak_1_b.jpg oak_10_b.JPG elm_1_a.jpg elm_1_b.jpg oak_2_a.jpg oak_2_b.jpg"
    found = read(f"{names} logo.png", "{group}_{set}_{camera}.jpg")
    assert list(found.sets) == ["elm/1", "logo.png", "oak/1", "oak/2", "oak/10"]
    assert photos_of(found)["oak/10"] == [None, "oak_10_b.JPG"]
    assert [own.group for own in found.sets.values()] == ["elm", None, "oak", "oak", "oak"]
    assert "does not fit" in found.sets["logo.png"].problem
    assert found.about("oak/2", ["Is it ill?"])[0].group == "oak"


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("{set}_*", {"mon/pump_1": None, "tue/pump_1": None}),
        ("{group}/{set}_*", {"mon/pump_1": "mon", "tue/pump_1": "tue"}),
        ("{group}", {"mon": "mon", "tue": "tue"}),
    ],
)
def test_a_pattern_keeps_folders_apart(read, pattern, expected):
    found = read("mon/pump_1_x.jpg mon/pump_1_y.jpg tue/pump_1_x.jpg", pattern)
    assert {name: own.group for name, own in found.sets.items()} == expected


@pytest.mark.parametrize("pattern", ["*", "{sett}_*", "{set}{camera}", "{set}_{set}", "{camera}"])
def test_a_pattern_that_cannot_work_gets_a_message(read, pattern):
    with pytest.raises(IsvqaError, match="cannot be used"):
        read("a_1.jpg", pattern)


def test_a_pattern_that_fits_no_name_gets_a_message(read):
    with pytest.raises(IsvqaError, match=r"a_1\.jpg: its name does not fit"):
        read("a_1.jpg", "{set}-*")


def test_a_set_that_is_too_large_stops_no_other(read):
    found = read(" ".join(["a/1.jpg", *(f"b/x{n}.jpg" for n in range(65))]))
    assert [bool(own.problem) for own in found.sets.values()] == [False, True]


def test_a_folder_that_cannot_be_opened_is_not_passed_over(read, monkeypatch):
    scandir = os.scandir

    def refuse_b(path):
        if str(path).endswith(os.sep + "b"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refuse_b)
    assert "Permission denied" in read("a/1.jpg b/1.jpg").sets["b"].problem
