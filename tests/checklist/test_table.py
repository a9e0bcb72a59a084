"""A folder in, a table out, and that table brought up to date without losing a person's work."""

import csv
import os
import shutil
import sys
import zipfile
from pathlib import Path

import openpyxl
import pytest
from conftest import QUESTIONS, ROOT
from openpyxl.comments import Comment
from PIL import Image

from isvqa_hf import IsvqaError
from isvqa_hf.data.sources import read_examples

CHECKLIST = ["--photos", "photos", "--questions", "questions.txt"]
LEFT, RIGHT = QUESTIONS
SYSTEM = """
def f(question, photos):
    with open("calls", "a") as calls:
        calls.write(".")
    color = photos["right" in question].getpixel((5, 5))
    return ["Red", "green", "blue"][color.index(max(color))], 0.9
"""


@pytest.fixture
def desk(rooms, tmp_path, monkeypatch):
    """Nine rooms, each in a folder."""
    for room in range(9):
        (folder := tmp_path / "photos" / f"room {room + 2}").mkdir(parents=True)
        for side in (0, 1):
            shutil.copy(rooms / f"{room}_{side}.png", folder / f"{side}.png")
    (tmp_path / "questions.txt").write_text("\n".join(QUESTIONS))
    (tmp_path / "walls.py").write_text(SYSTEM)
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("walls", None)


@pytest.fixture
def night(isvqa, desk):
    """Runs the job, and gives its exit status and the number of answers that it computed."""

    def night(table, *flags):
        (desk / "calls").write_text("")
        result = isvqa("predict", "walls.py:f", *CHECKLIST, "--table", table, *flags)
        assert result.code < 2, result.err
        return result.code, len((desk / "calls").read_text())

    return night


def lines_of(path):
    if str(path).endswith(".csv"):
        return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))
    sheet = openpyxl.load_workbook(path)["answers"]
    return [["" if cell is None else str(cell) for cell in row] for row in sheet.values]


def rows_of(path):
    header, *lines = lines_of(path)
    return {line[0].rpartition("/")[2]: dict(zip(header, line, strict=True)) for line in lines}


def write_in(path, changes):
    """As a person would. A column that is not there is added."""
    header, *lines = lines_of(path)
    header += {column: None for own in changes.values() for column in own if column not in header}
    rows = [row | changes.get(name, {}) for name, row in rows_of(path).items()]
    lines = [header, *([row.get(column, "") for column in header] for row in rows)]
    if str(path).endswith(".csv"):
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows(lines)
        return
    book = openpyxl.load_workbook(path)
    for row, line in enumerate(lines, start=1):
        for column, cell in enumerate(line, start=1):
            book.active.cell(row, column).value = cell or None
    book.save(path)


def test_a_model_is_asked_its_own_questions_and_only_reviewed_rows_teach(isvqa, trained, desk):
    flags = ["--photos", "photos", "--table", table := "out/answers.xlsx", "--doubtful_below", 0]
    assert isvqa("predict", trained, *flags, "--json").json["doubtful"] == 0
    twins = [f"{name} ({question})" for name in ("confidence", "model") for question in QUESTIONS]
    notes = ["doubtful", "checked", "problem", "earlier"]
    header, *lines = lines_of(table)
    assert header == ["images", *QUESTIONS, *notes, *twins, "fingerprint"]
    assert [line[0] for line in lines] == [f"../photos/room {n}" for n in range(2, 11)]
    assert lines[7][1:3] == lines[7][9:11] == ["green", "blue"]
    with pytest.raises(IsvqaError, match="checked"):
        read_examples(table)

    write_in(table, {"room 2": {LEFT: "pink"}, "room 9": {"checked": "x"}})
    examples = read_examples(table)
    assert [e.answers[0] for e in examples] == ["pink", "Red", "green", "blue"]
    assert examples[0].images == tuple(str(desk / f"photos/room 2/{n}.png") for n in (0, 1))

    # A copy of the model is the same model.
    before = Path(table).read_bytes()
    again = isvqa("predict", shutil.copytree(trained, "copy"), *flags, "--json").json
    assert (again["count"], again["unchanged"], Path(table).read_bytes()) == (0, 9, before)


def test_a_system_without_a_checklist_needs_the_questions(isvqa, desk):
    message = isvqa("predict", "walls.py:f", "--photos", "photos", "--table", "a.csv").error
    assert "Give one with --questions" in message


@pytest.mark.parametrize("table", ["a.xlsx", "a.csv"])
def test_doubts_are_marked_and_text_stays_text(isvqa, desk, table):
    shutil.rmtree("photos")
    (desk / "photos").mkdir()
    (desk / "questions.txt").write_text('=1+1, "or" what?\nSure?')
    (system := desk / f"system_{table[2:]}.py").write_text(
        "def f(question, photos):\n    return ('yes', 0.7) if 'Sure' in question else ('@A1', 0.69)"
    )
    for name in ("=cmd|x.png", "=b, c.png"):  # The second is added to a table that exists.
        Image.new("RGB", (9, 9)).save(desk / "photos" / name)
        path = desk / "photos" / table
        assert (
            "1 are marked as doubtful"
            in isvqa("predict", f"{system}:f", *CHECKLIST, "--table", path).out
        )
    if table == "a.csv":
        rows = lines_of(path)
        assert not [cell for row in rows for cell in row if cell.startswith(("=", "@"))]
        assert rows[1][3] == '\'=1+1, "or" what?'
    else:
        cells = [cell for row in openpyxl.load_workbook(path).active for cell in row]
        assert "f" not in {cell.data_type for cell in cells}
        assert [cell.coordinate for cell in cells if cell.fill.fill_type] == ["B2", "B3"]


def test_max_error_marks_answers_and_keeps_them(isvqa, trained, desk):
    (desk / "questions.txt").write_text(f"{LEFT}\nwhat is it?")
    result = isvqa("predict", trained, *CHECKLIST, "--table", "a.csv", "--max_error", 0.5)
    assert LEFT in result.err  # What the hand-over does at each question.
    rows = rows_of("a.csv").values()
    assert all(row["what is it?"] and row["doubtful"] == "what is it?" for row in rows)


def test_answers_are_kept_to_their_kinds_which_the_header_shows(isvqa, desk):
    (desk / "questions.txt").write_text(
        "Weight? [number: g]\nFruit? [apple | pear]\nRipe? [yes | no]"
    )
    (desk / "pears.py").write_text(
        "def f(question, photos):\n    return 'A pear of about 0.2 kg', 0.9"
    )
    assert isvqa("predict", "pears.py:f", *CHECKLIST, "--table", "a.csv").code == 0
    header, line, *_ = lines_of("a.csv")
    assert header[1:4] == ["Weight? [number: g]", "Fruit? [apple | pear]", "Ripe? [yes | no]"]
    assert line[1:5] == ["200", "pear", "", "Ripe?"]


@pytest.mark.parametrize("table", ["a.xlsx", "a.csv"])
def test_a_repeat_answers_what_changed_and_keeps_what_a_person_wrote(night, desk, rooms, table):
    photos = desk / "photos"
    (photos / "room 6/1.png").write_text("half a photo")
    assert night(table) == (1, 16)
    assert rows_of(table)["room 6"]["problem"].startswith("room 6/1.png is not a photo")
    changes = {
        "room 2": {LEFT: "pink", "note": "=1+1"},
        "room 3": {"checked": "AB"},
        "room 4": {LEFT: "navy", "note": "retake"},
    }
    write_in(table, changes)
    before = rows_of(table)

    os.utime(photos / "room 3/0.png", (1, 1))  # As a copy to another disk does.
    for retaken in ("room 4/0.png", "room 5/0.png", "room 6/1.png"):
        shutil.copy(rooms / "1_0.png", photos / retaken)
    shutil.copytree(photos / "room 9", photos / "room 1")
    shutil.rmtree(photos / "room 7")
    assert night(table) == (0, 8)
    after = rows_of(table)
    assert list(after) == [*before, "room 1"]
    assert all(after[f"room {n}"] == before[f"room {n}"] for n in (2, 7, 8))
    assert after["room 3"] | {"fingerprint": ""} == before["room 3"] | {"fingerprint": ""}
    assert [after["room 4"][column] for column in (LEFT, "note", "earlier")] == [
        "green",
        "retake",
        f"{LEFT} navy | {RIGHT} Red",
    ]
    assert (after["room 6"][RIGHT], after["room 6"]["problem"]) == ("green", "")
    assert [e.answers[0] for e in read_examples(table)] == ["pink", "Red", "green", "Red"]
    assert night(table) == (0, 0)


def test_another_system_or_question_changes_only_the_rows_that_nobody_reviewed(night, desk):
    night("a.csv")
    write_in("a.csv", {"room 2": {"checked": "yes"}})
    (desk / "questions.txt").write_text(f"{LEFT.upper()}\nAnd the floor?")
    assert night("a.csv") == (0, 16)
    rows = rows_of("a.csv")
    asked = LEFT, RIGHT, "And the floor?"
    assert [rows["room 2"][question] for question in asked] == ["Red", "Red", ""]
    assert [rows["room 3"][question] for question in asked] == ["green", "", "green"]
    (desk / "walls.py").write_text(SYSTEM + "# Mended.")
    assert night("a.csv") == (0, 16)


def test_a_checked_row_waits_for_a_photo_that_broke(night, desk):
    night("a.csv")
    write_in("a.csv", {"room 2": {"checked": "x"}})
    content = (photo := desk / "photos/room 2/0.png").read_bytes()
    photo.write_bytes(content[:40])
    assert night("a.csv") == (1, 0)
    photo.write_bytes(content)
    assert night("a.csv") == (0, 0)
    row = rows_of("a.csv")["room 2"]
    assert (row[LEFT], row["checked"], row["problem"]) == ("Red", "x", "")


def test_a_workbook_keeps_its_title_sheets_comments_and_formulas(night, desk):
    night("a.xlsx")
    book = openpyxl.load_workbook("a.xlsx")
    (sheet := book.active).insert_rows(1, 2)
    sheet["A1"], sheet["P4"], sheet["B4"].comment = "Rooms", "=1+1", Comment("Faded", "A")
    book.copy_worksheet(sheet).title = "last week"
    book.save("a.xlsx")
    with zipfile.ZipFile("a.xlsx", "a") as archive:
        archive.writestr("xl/threadedComments/threadedComment1.xml", "<thread/>")
    old = Path("a.xlsx").read_bytes()
    shutil.copytree("photos/room 9", "photos/room 11")
    assert night("a.xlsx") == (0, 2)
    book = openpyxl.load_workbook("a.xlsx")
    sheet = book["answers"]
    assert [sheet[cell].value for cell in ("A1", "P4", "A13")] == [
        "Rooms",
        "=1+1",
        "photos/room 11",
    ]
    assert (sheet["B4"].comment.text, book["last week"].max_row) == ("Faded", 12)
    assert [path.read_bytes() for path in desk.glob("a before *.xlsx")] == [old]


def test_a_csv_keeps_its_separator_and_what_was_saved_during_the_job(night, desk):
    saves = "    if os.path.exists('a.csv'): open('a.csv', 'a').write('photos/gone;pink\\n')\n"
    (desk / "walls.py").write_text("import os" + SYSTEM.replace("    color", saves + "    color"))
    night("a.csv")
    Path("a.csv").write_text("Rooms\n" + Path("a.csv").read_text("utf-8-sig").replace(",", ";"))
    shutil.copytree("photos/room 9", "photos/room 11")
    assert night("a.csv") == (0, 2)
    lines = [line.split(";")[:2] for line in Path("a.csv").read_text("utf-8-sig").splitlines()]
    assert lines[0] == ["Rooms", ""]
    assert lines[-3:] == [*[["photos/gone", "pink"]] * 2, ["photos/room 11", "green"]]


def test_a_released_table_goes_on_and_its_rows_stay_unchecked(night, desk):
    folder = shutil.copytree(ROOT / "tests/released/checklist", desk, dirs_exist_ok=True)
    before = lines_of(table := folder / "answers.xlsx")
    assert night(table) == (0, 18)
    assert [line[:6] for line in lines_of(table)[:5]] == before
    write_in(table, {"room_2": {RIGHT: "pink"}})
    assert [e.answers[0] for e in read_examples(table)] == ["blue", "pink"]


def test_a_pattern_gives_each_row_its_photos_and_group(night, desk):
    for photo in list(desk.glob("photos/*/*")):
        photo.rename(f"photos/flat{len(photo.parent.name)}-{photo.parent.name[5:]}-{photo.name}")
    flags = "a.csv", "--name_pattern", "{group}-{set}-{camera}"
    assert (night(*flags), night(*flags)) == ((0, 18), (0, 0))
    write_in("a.csv", {"flat7-10-1.png": {"checked": "x"}})
    assert {(e.group, e.image_count) for e in read_examples("a.csv")} == {("flat7", 2)}


def test_a_table_of_someone_elses_is_left_alone(isvqa, desk):
    Path("a.csv").write_text(content := f"images,{LEFT}\nphotos/room 2,pink\n")
    assert (
        "Choose another --table"
        in isvqa("predict", "walls.py:f", *CHECKLIST, "--table", "a.csv").error
    )
    assert Path("a.csv").read_text() == content
