"""Other tools' tables, a checklist's wide table, and what a row says beside its answer."""

import csv
import json
import subprocess
import sys
from pathlib import PureWindowsPath

import pytest
from conftest import ROOT
from PIL import Image

from isvqa_hf.data import sources
from isvqa_hf.data.photo_paths import in_camera_places
from isvqa_hf.data.photos import fingerprint, open_photo, photo_keys, photo_set
from isvqa_hf.data.reading import ReadOptions
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.writer import images_cell, write_json_lines, write_sheet
from isvqa_hf.errors import IsvqaError
from isvqa_hf.kinds import YES_NO, Kind
from isvqa_hf.utils.files import read_text


@pytest.fixture
def read(tmp_path):
    """Rows are lists of cells, for a CSV file, or records, for JSON."""

    def read(*rows, **options):
        path = tmp_path / ("t.json" if isinstance(rows[0], dict) else "t.csv")
        with path.open("w", newline="", encoding="utf-8") as file:
            json.dump(rows, file) if isinstance(rows[0], dict) else csv.writer(file).writerows(rows)
        return read_examples(path, **options)

    return read


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def names(example):
    return [path and path.rpartition("/")[2] for path in example.images]


def chat(*texts, **fields):
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return {"messages": turns} | fields


@pytest.mark.parametrize(
    ("first", "second", "sets"),
    [
        ("<image>One?", "<image><image>Two?", ["a", "abc"]),
        ([{"type": "image"}, {"text": "One?"}], [{"type": "image"}] * 2 + ["Two?"], ["a", "abc"]),
        ("<image><image><image>One?", "Two?", ["abc", "abc"]),
        ("<image>One?", "Two?", ["abc", "abc"]),
    ],
)
def test_a_turn_sees_only_the_photos_shown_so_far(read, first, second, sets):
    found = read(chat(first, "x", second, "<think>Hm.</think> y", images=["a", "b", "c"]))
    assert ["".join(names(example)) for example in found] == sets
    assert [(e.question, *e.answers) for e in found] == [("One?", "x"), ("Two?", "y")]


def test_photos_that_no_turn_marks_are_refused(read):
    with pytest.raises(IsvqaError, match="more photos than <image> marks"):
        read(chat("<image>One?", "x", "<image>Two?", "y", images=["a", "b", "c"]))


@pytest.mark.parametrize("answer", ["B", "(B)", "B. pear", "The answer is B.", "pear"])
def test_options_as_lines_of_the_question(read, answer):
    question = "Which fruit?\nOptions:\n(A) apple\n(B) pear\nAnswer with the option's letter."
    [found] = read(chat(question, answer, image="a"))
    assert (found.question, found.options) == ("Which fruit?", ("apple", "pear"))
    assert found.answers == ("pear",)


def test_lines_stay_in_the_question_where_they_are_no_single_choice(read):
    question = "Which hold?\nA. It is red.\nB. It is round.\nC. It is ripe."
    [several] = read(chat(question, "A, C", image="a"))
    [asked] = read(chat(question, "A", image="a"), columns=["options=none"])
    assert (several.question, several.options, several.answers) == (question, (), ("A, C",))
    assert (asked.question, asked.answers) == (question, ("A",))


def test_a_blank_option_keeps_the_later_letters(read):
    [found] = read(["image", "question", "A", "B", "C", "answer"], ["a", "q", "x", "", "z", "C"])
    assert (found.options, found.answers) == (("x", "(blank)", "z"), ("z",))


def test_options_that_differ_only_in_case_are_different_answers(read):
    [found] = read({"image": "a", "question": "q", "options": ["Mm", "mm", "cm"], "answer": "B"})
    assert found.answers == ("mm",)
    assert found.key_of("B") == found.key_of("mm") != found.key_of("A")


@pytest.mark.parametrize(
    ("columns", "options", "answers"),
    [
        ([], ("1", "0", "2"), ("0",)),
        (["options=none"], (), ("zero", "none")),
        (["answers=direct_answers"], (), ("zero", "none")),
    ],
)
def test_a_table_with_options_and_free_answers_gives_either(read, columns, options, answers):
    row = {"question_id": "x1", "image_id": 9, "question": "How many?", "choices": ["1", "0", "2"]}
    row |= {"correct_choice_idx": 1, "direct_answers": ["zero", "none"]}
    [found] = read(row, columns=columns)
    assert (found.options, found.answers) == (options, answers)


def test_a_long_question_is_read_whole(read):
    assert len(read({"image": "a", "question": "word " * 3000 + "?"})[0].question) == 15_001


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        ('{"choices": ["dent", "rust"]}', "dent, rust"),
        ('[{"number": 4}]', "4"),
        ('[{"rating": 2}]', "2"),
        ('[{"taxonomy": [["fruit", "pear"]]}]', "pear"),
        ('{"x": 1}', '{"x": 1}'),
    ],
)
def test_label_studios_cells(read, cell, answer):
    assert read(["image", "question", "answer"], ["a", "q", cell])[0].answers == (answer,)


def test_label_studios_tasks_and_paths(read, tmp_path):
    touch(tmp_path, "media/upload/7/ab12-x.png", "media/my site/y.png")

    def task(image):
        result = [{"from_name": "answer", "value": {"choices": ["yes"]}}]
        done = [{"result": result}, {"result": [], "was_cancelled": True}]
        return {"id": 1, "data": {"image": image, "question": "Dry?"}, "annotations": done}

    paths = "/data/upload/7/ab12-x.png", "http://localhost:8080/data/local-files/?d=my%20site/y.png"
    found = read(*map(task, paths), image_root=tmp_path / "media")
    assert [(e.images[0].partition("media/")[2], *e.answers) for e in found] == [
        ("upload/7/ab12-x.png", "yes"),
        ("my site/y.png", "yes"),
    ]


def test_paths_from_another_machine_need_a_named_root_and_must_stay_apart(read, tmp_path):
    touch(tmp_path, "1.jpg")
    header, left, right = ["image", "question"], [r"D:\left\1.jpg", "q"], ["/right/1.jpg", "q"]
    assert read(header, right)[0].images == ("/right/1.jpg",)
    assert read(header, left, image_root=tmp_path)[0].images == (str(tmp_path / "1.jpg"),)
    with pytest.raises(IsvqaError, match="would both be"):
        read(header, left, right, image_root=tmp_path)


def test_a_surveys_export(read, tmp_path):
    touch(tmp_path, *(f"me/attachments/form/{uuid}/the_well.jpg" for uuid in ("u1", "u2")))
    header = ["start", "A photo?", "A photo?_URL", "Faults?", "Faults?/Lid", "_uuid"]
    rows = [["9:00", "the well.jpg", "http://x", "Lid", "1", uuid] for uuid in ("u1", "u2")]
    with pytest.raises(IsvqaError, match=r"no 'image' column.*--columns \"image="):
        read(header, *rows)
    found = read(header, *rows, columns={"image": "A photo?"})
    assert [(e.images[0].split("/")[-2], e.question) for e in found] == [
        ("u1", "Faults?"),
        ("u2", "Faults?"),
    ]
    assert names(found[0]) == ["the_well.jpg"]


def test_each_page_of_a_tiff_is_a_photo_and_its_thumbnail_is_none(read, tmp_path):
    from PIL.TiffImagePlugin import AppendingTiffWriter

    with AppendingTiffWriter(path := tmp_path / "scan.tif", new=True) as file:
        for color, is_thumbnail in [("red", 0), ("white", 1), ("blue", 0)]:
            Image.new("RGB", (4, 4), color).save(file, "TIFF", tiffinfo={254: is_thumbnail})
            file.newFrame()
    [example] = read(["image", "question"], ["scan.tif", "q"])
    assert names(example) == ["scan.tif#page=1", "scan.tif#page=3"]
    for photos in (example.images, path, path.read_bytes()):
        colors = [open_photo(photo).getpixel((0, 0)) for photo in photo_set(photos)]
        assert colors == [(255, 0, 0), (0, 0, 255)]
    assert len(set(photo_keys(dict.fromkeys(example.images, "row")).values())) == 2
    assert fingerprint(example.images[0]) == fingerprint(path)
    write_json_lines(tmp_path / "again.jsonl", [example])
    assert read_examples(tmp_path / "again.jsonl")[0].images == example.images


@pytest.mark.parametrize(
    ("sets", "placed"),
    [
        ("1 2 3, 1 3, 1 3, 1 2", "1 2 3, 1 - 3, 1 - 3, 1 2"),
        ("back front left, back left", "back front left, back - left"),
        ("a b, a c, b c", "a b, a - c, - b c"),
        ("img1 img2, img3 img4", "img1 img2, img3 img4"),
        ("b c, b c, a b c", "b c, b c, b c a"),
        ("b c, b c, x y", "b c, b c, x y"),
    ],
)
def test_a_missing_camera_leaves_its_place_empty(sets, placed):
    cameras = {str(n): {x: x for x in own.split()} for n, own in enumerate(sets.split(","))}
    found = in_camera_places(cameras).values()
    assert ", ".join(" ".join(name or "-" for name in own) for own in found) == placed


def test_a_tables_folders_keep_their_cameras_places(read, tmp_path):
    touch(tmp_path, "a/1.jpg", "a/2.jpg", "a/3.jpg", "b/1.jpg", "b/3.JPG")
    found = read(["images", "question"], ["a", "q"], ["b", "q"])
    assert names(found[1]) == ["1.jpg", None, "3.JPG"]


def test_a_folders_name_may_end_in_a_space(read, tmp_path):
    touch(tmp_path, "hall /1.jpg", "yard /2.jpg", "yard/3.jpg")
    written = images_cell([str(tmp_path / "yard ")], tmp_path)
    found = read(["images", "question"], ["hall ", "q"], [written, "q"])
    assert list(map(names, found)) == [["1.jpg"], ["2.jpg"]]


def test_kinds_and_groups_in_both_layouts_and_after_a_split(read, tmp_path):
    wide = read(
        ["images", "Group", "Ripe? [yes | no]", "Weight [number: g]", "Fruit? [Apple | pear]"],
        ["a", "7.0", "Y", "0.2 kg", "apple"],
    )
    expected = [
        ("Ripe?", YES_NO, "yes", "7"),
        ("Weight", Kind("amount", unit="g"), "200", "7"),
        ("Fruit?", Kind("list", ("Apple", "pear")), "Apple", "7"),
    ]
    write_json_lines(tmp_path / "split.jsonl", wide)
    for examples in (wide, read_examples(tmp_path / "split.jsonl")):
        assert [(e.question, e.kind, *e.answers, e.group) for e in examples] == expected
    rows = ["a", "fruit", "pear", "t1"], ["b", "Fruit? [Apple | pear]", "pear", ""]
    long = read(["image", "question", "answer", "tree"], *rows, columns=["group=tree"])
    assert [(e.kind, e.group) for e in long] == [(expected[2][1], "t1"), (expected[2][1], None)]
    assert (
        read(["image", "question", "group"], ["a", "q", "x"], columns=["group=none"])[0].group
        is None
    )


@pytest.mark.parametrize(
    ("question", "answer", "message"),
    [
        ("Ripe? [yes | no]", "yse", "'yse' does not fit"),
        ("Ripe? [green | red]", "not red", "'not red' does not fit"),
        ("Ripe? [number]", "2 or 3", "does not fit"),
        ("Ripe? [red | red]", "red", "each once"),
    ],
)
def test_a_label_must_fit_its_written_kind(read, question, answer, message):
    with pytest.raises(IsvqaError, match=f"t.csv.*: .*{message}"):
        read(["images", question], ["a", answer])


def test_unclear_separators_are_refused_and_a_stray_word_is_named(read, caplog):
    with pytest.raises(IsvqaError, match="row 3: '1,250' may have thousands or decimals"):
        read(["images", "Mass? [number: kg]"], ["a", "0,75"], ["b", "1,250"])
    assert read(["images", "Mass? [number]"], ["a", "0.75"], ["b", "1,250"])[1].answers == ("1250",)
    read(["images", "Mass?"], ["a", "n/a"], *(["b", n] for n in range(1, 10)))
    assert "row 2: the answer 'n/a' is no number" in caplog.text


ANSWERED = ["images", "Dry?", "Mass? [number: g]", "checked", "model (Dry?)", "model (Mass?)"]


def test_only_marked_or_changed_rows_of_a_models_table_count(read, caplog):
    found = read(
        [*ANSWERED, "Mine?"],
        ["untouched", "Yes", "12.0", "", "yes", "12", "own"],
        ["marked", "yes", "12", "x", "yes", "12", ""],
        ["denied", "yes", "12", "no", "yes", "12", ""],
        ["changed", "yes", "13", "", "yes", "12", ""],
    )
    assert [(*names(e), *e.answers) for e in found] == [
        ("untouched", "own"),
        ("marked", "yes"),
        ("marked", "12"),
        ("changed", "yes"),
        ("changed", "13"),
    ]
    assert "rows that nobody checked are left out: 2." in caplog.text


@pytest.mark.parametrize(
    "header", [["images", "Dry now?", "confidence (Dry?)"], ["images", "Dry?", "doubtful"]]
)
def test_a_reworded_or_trimmed_table_is_still_the_models(read, header):
    with pytest.raises(IsvqaError, match="no answers remain"):
        read(header, ["a", "yes", "0.9"])


def test_a_released_table_counts_once_a_person_marks_it(tmp_path):
    from openpyxl import load_workbook

    path = ROOT / "tests" / "released" / "checklist" / "answers.xlsx"
    with pytest.raises(IsvqaError, match="Put an x in a column named 'checked'"):
        read_examples(path)
    sheet = (book := load_workbook(path)).active
    sheet.cell(1, column := sheet.max_column + 1, "Checked?")
    sheet.cell(3, column, "x")
    book.save(tmp_path / "marked.xlsx")
    assert [e.source[-5:] for e in read_examples(tmp_path / "marked.xlsx")] == ["row 3"] * 2
    assert len(read_examples(path.with_name("labels.csv"))) == 3


def test_a_hub_name_keeps_its_slash_on_windows(monkeypatch):
    class NotOnDisk(PureWindowsPath):
        def exists(self):
            return False

    def refuse(name, *_):
        raise LookupError(name)

    monkeypatch.setattr(sources, "_image_folder_metadata", lambda *_: None)
    monkeypatch.setattr(sources, "open_dataset", refuse)
    with pytest.raises(LookupError, match=r"^owner/name$"):
        sources._open_dataset(NotOnDisk("owner/name:test"), ReadOptions(), None)


@pytest.mark.skipif(sys.platform != "linux", reason="the limit on memory is Linux's")
def test_reading_text_reserves_little_memory(tmp_path):
    (tmp_path / "t.txt").write_text("four")
    script = """
import pathlib, resource, sys
from isvqa_hf.utils.files import read_text
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 10**8,) * 2)
print(read_text(pathlib.Path(sys.argv[1])))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "t.txt"]) == b"four\n"


def test_a_sheet_is_written_through_a_link_and_keeps_its_mode_and_encoding(tmp_path):
    (real := tmp_path / "real.csv").touch(mode=0o600)
    (link := tmp_path / "link.csv").symlink_to(real)
    write_sheet(link, [["é"]])
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert read_text(real, "cp1252").strip() == "é"


@pytest.mark.parametrize(
    "table",
    [
        "Is the survey done?\n\nPhoto;Is it open?;notes;How many?\na.png;yes;x;\n;;;\nb.png;no;;2",
        "IMAGE\tIs it open?\tHow many?\na.png\tyes\t\nb.png\tno\t2.0",
    ],
)
def test_the_wide_layout_as_people_save_it(table, tmp_path):
    (tmp_path / "t.csv").write_text(table)
    found = [(e.images[0][-5:], e.question, *e.answers) for e in read_examples(tmp_path / "t.csv")]
    assert found == [
        ("a.png", "Is it open?", "yes"),
        ("b.png", "Is it open?", "no"),
        ("b.png", "How many?", "2"),
    ]


def test_a_question_may_go_on_after_its_mark(tmp_path):
    (tmp_path / "t.csv").write_text("image,Open? (yes/no),status (Open? (yes/no))\na.png,no,x")
    [example] = read_examples(tmp_path / "t.csv")
    assert (example.question, example.answers) == ("Open? (yes/no)", ("no",))


def test_a_long_table_with_a_column_that_asks_stays_long(tmp_path):
    (tmp_path / "t.csv").write_text("image,question,answer,checked?\na.png,what?,x,yes")
    assert [e.answers for e in read_examples(tmp_path / "t.csv")] == [("x",)]
