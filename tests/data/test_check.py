import random
import shutil

import pytest
from PIL import Image


@pytest.fixture
def folder(tmp_path):
    for name in ("red", "blue"):
        photo = Image.new("RGB", (8, 8), name)
        photo.putpixel((0, 0), 0)  # A picture of one colour would be a blank view.
        photo.save(tmp_path / f"{name}.png")
    shutil.copy(tmp_path / "red.png", tmp_path / "copy.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "red.png").read_bytes()[:50])
    (tmp_path / "train.csv").write_text(
        "image,question,answer\n"
        "red.png,how many cars,two\nred.png,how many men,2\nblue.png,how many cats,1\n"
        "red.png|blue.png,what color is it,red\n"
    )
    (tmp_path / "bad.csv").write_text(
        "question_id,image,question,answer\n"
        "1,red.png,q,x\n2,gone.png,q,x\n3,cut.png,q,x\n4,red.png,,x\n5,red.png,q,\n"
        "1,blue.png,q,y\n7,red.png,q,x,z\n"
    )
    return tmp_path


def test_clean_data_is_described(isvqa, folder):
    report = isvqa("check", folder / "train.csv", "--max_answers", 2, "--json").json
    assert report == {
        "questions": 4,
        "image_sets": 3,
        "photos": 2,
        "groups": 1,
        "largest_group": 3,
        "kinds": {
            "how many cars": "[number: cars]",
            "how many men": "[number: men]",
            "how many cats": "[number: cats]",
            "what color is it": "[text]",
        },
        "columns": [{"table": str(folder / "train.csv"), "questions": [], "left": []}],
        "answers": {"two": 2, "1": 1, "red": 1},
        "question_types": {"(other)": 4},
        "merged_spellings": [{"two": 1, "2": 1}],
        "vocabulary_size": 2,
        "reachable_accuracy": 75,
        "guessing_accuracy": 0,  # No set has the answer of another.
        "problems": [],
    }
    printed = isvqa("check", folder / "train.csv").out
    assert "4 questions, 3 sets, 2 photos" in printed
    assert "counted as one: 1\n    'two' 1, '2' 1" in printed


def test_a_dead_camera_is_no_shared_photo(isvqa, folder):
    Image.new("RGB", (8, 8)).save(folder / "dead.png")
    for name in ("red", "blue"):
        (folder / f"{name}.csv").write_text(f"image,question,answer\n{name}.png|dead.png,q,x")
    flags = [folder / "red.csv", "--validation_file", folder / "blue.csv", "--json"]
    assert isvqa("check", *flags).json["problems"] == []


def test_all_problems_come_at_once_with_file_and_row(isvqa, folder):
    result = isvqa("check", folder / "bad.csv", "--json")
    assert result.code == 1
    result.code = 0
    problems = result.json["problems"]
    assert {problem["file"] for problem in problems} == {str(folder / "bad.csv")}
    assert sorted((p["row"], p["severity"], p["kind"]) for p in problems) == [
        (3, "error", "missing photo"),
        (4, "error", "unreadable photo"),
        (5, "error", "bad row"),
        (6, "error", "blank answer"),
        (7, "warning", "repeated id"),
        (8, "error", "bad row"),
    ]


def test_training_stops_on_the_same_errors(isvqa, folder):
    error = isvqa("train", "--train_file", folder / "bad.csv", "--output_dir", folder / "m").error
    assert [f"row {row}:" in error for row in range(3, 9)] == [True] * 4 + [False, True]
    assert not (folder / "m").exists()


def test_a_long_list_of_errors_is_cut_in_training_and_whole_in_the_check(isvqa, folder):
    (folder / "t.csv").write_text("image,question,answer\n" + "red.png,,x\n" * 25)
    flags = ["--train_file", folder / "t.csv", "--output_dir", folder / "m"]
    assert "And 15 more" in isvqa("train", *flags).error
    assert isvqa("check", folder / "t.csv").out.count("the question is blank") == 25


def test_a_file_that_cannot_be_read_is_a_problem_too(isvqa, folder):
    result = isvqa("check", folder / "gone.csv", "--test_file", folder / "bad.csv")
    assert result.code == 1
    assert "gone.csv: there is no such file" in result.out
    assert "bad.csv, row 3" in result.out


def test_a_renamed_copy_in_test_data_warns_and_training_goes_on(isvqa, quick, folder):
    (folder / "my_test.csv").write_text("image,question,answer\ncopy.png,how many men,7")
    flags = [folder / "train.csv", "--validation_file", folder / "my_test.csv"]
    report = isvqa("check", *flags, "--json").json
    assert [p["kind"] for p in report["problems"]] == ["test as validation", "shared photo"]
    assert "train.csv, row 2" in report["problems"][1]["message"]
    assert report["validation"]["reachable_accuracy"] == 0

    result = isvqa("train", *quick, "--train_file", *flags, "--output_dir", folder / "m")
    assert result.code == 0
    assert "copy.png is a train photo too" in result.err
    assert "by its name this is test data" in result.err


def test_a_test_file_needs_no_answers_and_photos_can_be_left_out(isvqa, folder):
    (folder / "t.csv").write_text("image,question\ngone.png,q")
    flags = [folder / "train.csv", "--test_file", folder / "t.csv", "--json"]
    assert isvqa("check", *flags).code == 1
    assert isvqa("check", *flags, "--no_photos").json["test"]["guessing_accuracy"] is None


def test_a_published_answer_list_becomes_the_vocabulary(isvqa, quick, folder):
    (folder / "list.txt").write_text("<unk>\nTwo\n\nnine\n2\n")
    flags = [folder / "train.csv", "--answer_vocabulary", folder / "list.txt"]
    assert isvqa("check", *flags, "--json").json["reachable_accuracy"] == 50
    flags += ["--output_dir", folder / "m", "--validation_fraction", 0]
    assert isvqa("train", *quick, "--train_file", *flags).code == 0
    answers = isvqa("ask", folder / "m", "how many", folder / "red.png", "--json").json["answers"]
    assert {found["answer"] for found in answers} == {"Two", "nine"}


def test_guessing_is_scored_on_rows_that_it_was_not_fitted_to(isvqa, tmp_path):
    rng = random.Random(0)
    rows = [f"{n}.jpg,Is box {n} by gate {n % 97}?,{rng.choice(['yes', 'no'])}" for n in range(400)]
    (tmp_path / "t.csv").write_text("\n".join(["image,question,answer", *rows]))
    checked = isvqa("check", tmp_path / "t.csv", "--no_photos", "--json").json
    flags = "--data", tmp_path / "t.csv", "--no_photos", "--output_dir", tmp_path, "--json"
    for found in (checked, isvqa("split", *flags).json["train"]):
        assert found["guessing_accuracy"] == pytest.approx(50, abs=8)


def test_it_names_the_columns_that_it_took_and_those_that_it_left(isvqa, tmp_path):
    (tmp_path / "t.csv").write_text(
        "images,Is it dry?,Number of bolts,Notes,status\uff08Is it dry?\uff09\n"
        "a,yes,3,,confirmed\nb,?,2,,\nc,no,1,,corrected\n",
        encoding="utf-8",
    )
    printed = isvqa("check", tmp_path / "t.csv", "--no_photos").out
    assert "taken for questions: 'Is it dry?'\n" in printed
    assert "Filled columns that were left: 'Number of bolts'\n" in printed
    assert "2 questions, 2 sets" in printed
    assert "'Is it dry?' [yes | no]" in printed
    assert "row 3: '?' is no answer" in printed
