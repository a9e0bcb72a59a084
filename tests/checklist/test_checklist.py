"""A folder and a few questions in, a spreadsheet out, and that spreadsheet as training data."""

import csv
import shutil

import openpyxl
import pytest
from conftest import QUESTIONS
from PIL import Image

from isvqa_hf import IsvqaError
from isvqa_hf.checklist.questions import find_sets, read_questions
from isvqa_hf.data.sources import read_examples


@pytest.fixture
def desk(rooms, tmp_path, monkeypatch):
    """Nine rooms, each in a folder."""
    for room in range(9):
        (folder := tmp_path / "photos" / f"room {room + 2}").mkdir(parents=True)
        for side in (0, 1):
            shutil.copy(rooms / f"{room}_{side}.png", folder / f"{side}.png")
    (tmp_path / "questions.txt").write_text("\n".join(QUESTIONS))
    monkeypatch.chdir(tmp_path)
    return tmp_path


CHECKLIST = ["--photos", "photos", "--questions", "questions.txt"]


def test_a_corrected_workbook_is_training_data(isvqa, trained, quick, desk):
    flags = [*CHECKLIST, "--table", "out/answers.xlsx", "--doubtful_below", 0, "--json"]
    assert isvqa("predict", trained, *flags).json["doubtful"] == 0
    book = openpyxl.load_workbook("out/answers.xlsx")
    header, *rows = book.active.values
    assert header == ("images", *QUESTIONS, "doubtful", *(f"confidence ({q})" for q in QUESTIONS))
    assert [row[0] for row in rows] == [f"../photos/room {n}" for n in range(2, 11)]
    assert rows[7][1:3] == ("green", "blue")
    assert all(0.34 < sure <= 1 for row in rows for sure in row[4:])

    book.active["B2"], book.active["C3"] = "pink", None
    book.save("out/answers.xlsx")
    examples = read_examples("out/answers.xlsx")
    assert len(examples) == 17
    assert (examples[0].question, examples[0].answers) == (QUESTIONS[0], ("pink",))
    assert examples[0].images == tuple(str(desk / f"photos/room 2/{n}.png") for n in (0, 1))
    result = isvqa("train", *quick, "--train_file", "out/answers.xlsx", "--output_dir", "model")
    assert result.code == 0, result.err
    assert "exists already" in isvqa("predict", trained, *flags).error


@pytest.mark.parametrize("table", ["a.xlsx", "a.csv"])
def test_doubts_are_marked_and_text_stays_text(isvqa, desk, table):
    shutil.rmtree("photos")
    (desk / "photos").mkdir()
    for name in ("=cmd|x.png", "b, c.png"):
        Image.new("RGB", (9, 9)).save(desk / "photos" / name)
    (desk / "questions.txt").write_text('=1+1, "or" what?\nSure?')
    (system := desk / f"system_{table[2:]}.py").write_text(
        "def f(question, photos):\n    return ('yes', 0.7) if 'Sure' in question else ('@A1', 0.69)"
    )
    result = isvqa("predict", f"{system}:f", *CHECKLIST, "--table", path := desk / "photos" / table)
    assert "2 are marked as doubtful" in result.out
    if table == "a.csv":
        rows = list(csv.reader(path.open(encoding="utf-8-sig")))
        assert not [cell for row in rows for cell in row if cell.startswith(("=", "@"))]
        assert rows[1][3] == '\'=1+1, "or" what?'
    else:
        cells = [cell for row in openpyxl.load_workbook(path).active for cell in row]
        assert "f" not in {cell.data_type for cell in cells}
        assert [cell.coordinate for cell in cells if cell.fill.fill_type] == ["B2", "B3"]
    found = [(e.images[0].rpartition("/")[2], e.question, *e.answers) for e in read_examples(path)]
    assert found[:2] == [("=cmd|x.png", '=1+1, "or" what?', "@A1"), ("=cmd|x.png", "Sure?", "yes")]
    assert found[2][0] == "b, c.png"


def test_max_error_marks_answers_and_keeps_them(isvqa, trained, desk):
    (desk / "questions.txt").write_text("what is it?")
    assert isvqa("predict", trained, *CHECKLIST, "--table", "a.csv", "--max_error", 0.5).code == 0
    assert len(read_examples("a.csv")) == 9


@pytest.mark.parametrize(
    "content",
    [
        "Is it open?\nHow many, roughly?",
        "\ufeff# Rooms\r\n\r\n1. Is it  open?\r\n2) How many, roughly?\r\nis it open?\r\n",
        'Is it open?,\n"How many, roughly?",\n,\n',
        "- Is it open\n- How many, roughly.",
    ],
)
def test_questions_as_people_write_them(content, tmp_path):
    (tmp_path / "q").write_bytes(content.encode())
    assert read_questions(tmp_path / "q") == ["Is it open?", "How many, roughly?"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Rooms\nIs it open?", "line 1: 'Rooms' has no question mark"),
        ("# Rooms", "has 0 questions"),
        ("\n".join(f"{n}?" for n in range(501)), "has 501 questions"),
    ],
)
def test_a_title_or_no_question_gets_a_message(content, message, tmp_path):
    (tmp_path / "q").write_text(content)
    with pytest.raises(IsvqaError, match=message):
        read_questions(tmp_path / "q")


def test_sets_are_subfolders_at_any_depth_and_single_photos(tmp_path):
    for name in ["b.jpg", "notes.txt", "a/10.png", "a/2.png", "c/d/1.png", ".git/1.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c" / "loop").symlink_to(tmp_path)
    start = len(str(tmp_path)) + 1
    found = {name[start:]: [p[start:] for p in own] for name, own in find_sets(tmp_path).items()}
    assert found == {"a": ["a/2.png", "a/10.png"], "b.jpg": ["b.jpg"], "c/d": ["c/d/1.png"]}
    (tmp_path / "empty").mkdir()
    with pytest.raises(IsvqaError, match="holds no photos"):
        find_sets(tmp_path / "empty")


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
