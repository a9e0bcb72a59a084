"""`isvqa label` without its page: the order, the test's share, the files and the suggestions."""

import errno
import random
import shutil
import stat
import threading
import time
from contextlib import closing
from dataclasses import replace

import pytest
from conftest import ROOT
from desks import (
    LEFT,
    RIGHT,
    NearestWall,
    Spreadsheet,
    decision,
    given,
    lay_out,
    open_labelling,
    paint,
    save,
    save_next,
    saved_rows,
    walls_of,
)
from hypothesis import HealthCheck, settings
from hypothesis import given as for_any
from hypothesis import strategies as st

from isvqa_hf import FunctionPredictor, IsvqaError
from isvqa_hf.checklist import label_files
from isvqa_hf.checklist.typed_answers import AnswerField, DoubtfulAnswer
from isvqa_hf.data.sources import read_examples
from isvqa_hf.data.tables.journal import Journal
from isvqa_hf.kinds import YES_NO, Kind
from isvqa_hf.serving.labelling import ChangedMeanwhile
from isvqa_hf.serving.progress import progress_of
from isvqa_hf.serving.suggesting import Suggester


@pytest.fixture
def desk(tmp_path):
    return lay_out(tmp_path)


def sides_of(labelling, count, skips=lambda view: False):
    sides = []
    while len(sides) < count:
        view = labelling.view(labelling.next_set("tab"), "tab")
        is_skipped = skips(view)
        labelling.save(decision(view, *["" if is_skipped else "red"] * 2))
        sides += [] if is_skipped else [view["is_test"]]
    return sides


def test_the_test_gets_a_third_until_it_has_ten_sets_and_then_a_fifth(tmp_path):
    sides = sides_of(open_labelling(lay_out(tmp_path, 60)), 60)
    assert [sum(sides[:count]) for count in (3, 15, 30, 50, 60)] == [1, 5, 10, 10, 12]
    trained, tested = (read_examples(tmp_path / f"labels{n}.csv") for n in ("", "_test"))
    assert (len(trained), len(tested)) == (96, 24)


def test_a_skipped_set_uses_up_no_place_in_the_test(desk):
    skips = iter([True, True, False])
    labelling = open_labelling(desk)
    sides = sides_of(labelling, 5, lambda view: view["is_test"] and next(skips))
    assert sides == [False, False, True, False, False]
    assert labelling.search("skipped")["count"] == 2
    assert len(read_examples(desk / "labels_test.csv")) == 2


def test_a_group_and_copies_of_a_photo_stay_on_one_side(desk):
    shutil.rmtree(desk / "photos")
    for room in range(24):
        for side in (0, 1):
            paint(desk / "photos" / f"house{room // 4}_room{room}_{side}.png", room, side)
    shutil.copy(desk / "photos/house0_room0_0.png", desk / "photos/house1_room4_0.png")
    for _ in range(2):  # A restart keeps the sides.
        sides_of(open_labelling(desk, 0.4, "{group}_{set}_{camera}"), 12)
    houses = [{e.group for e in read_examples(desk / f"labels{n}.csv")} for n in ("", "_test")]
    assert (houses[0] & houses[1], len(houses[0] | houses[1])) == (set(), 6)
    assert any({"house0", "house1"} <= side for side in houses)


def test_the_file_says_what_a_person_did(desk):
    labelling = open_labelling(desk, 0)
    a = save_next(labelling, "Red.", "blue", suggested="red")
    b = save_next(labelling, "", "=1")
    assert saved_rows(desk, 4) == {
        a: ["Red.", "blue", "confirmed", "corrected"],
        b: ["", "'=1", "skipped", "entered"],
    }
    assert [e.answers[0] for e in read_examples(desk / "labels.csv")] == ["Red.", "blue", "=1"]
    save(open_labelling(desk), a, "green", "red")
    assert saved_rows(desk, 4)[a] == ["green", "red", "corrected", "confirmed"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=20)
@for_any(st.text(st.characters(min_codepoint=32, exclude_categories=["Cs"]), max_size=12))
def test_any_answer_comes_back_from_the_table_alone(tmp_path, answer):
    lay_out(tmp_path, 1, ["What is it? [text]", RIGHT])
    save(open_labelling(tmp_path), "room 0", answer, "x")
    (tmp_path / "labels.journal").unlink()
    assert given(open_labelling(tmp_path), "room 0") == [" ".join(answer.split()), "x"]


def test_released_label_files_open_whole(tmp_path):
    desk = shutil.copytree(ROOT / "tests/released/checklist", tmp_path / "checklist")
    before = saved_rows(desk, 4)
    for _ in range(2):
        labelling = open_labelling(desk)
        assert [given(labelling, f"room_{n}") for n in range(4)] == [
            ["red", "red"],
            ["green", ""],
            ["blue", "red"],  # It was taken back, and so is open.
            ["red", "green"],
        ]
        assert [row.is_test for row in labelling.sets.rows().values()] == [False] * 3 + [True]
        assert (saved_rows(desk, 4), labelling.next_set("tab")) == (before, "room_2")
        assert labelling.sets.files.notices == []
    labelling.save(replace(decision(labelling.view("room_2", "tab"), "", ""), answers=None))
    assert saved_rows(desk, 4)["room_2"] == ["", "", "skipped", "skipped"]


def test_a_stale_spreadsheet_loses_nothing_and_its_edits_count(desk):
    labelling = open_labelling(desk, 0)
    a, b, c = (save_next(labelling, "red", "red") for _ in range(3))
    sheet = Spreadsheet(desk / "labels.csv")
    d = save_next(labelling, "blue", "blue")
    save(labelling, a, "green", "red")
    sheet.rows[0][2], sheet.rows[1][1] = "pink", "grey"
    sheet.header.append("Notes")
    sheet.rows[2].append("mine")
    sheet.save()
    expected = {a: ["green", "pink"], b: ["grey", "red"], c: ["red", "red"], d: ["blue", "blue"]}
    labelling = open_labelling(desk, 0)
    assert saved_rows(desk) == expected
    assert "lacked 1 of the saved sets" in labelling.sets.files.notices[0]

    # Its second save repeats an edit, which the page has since mended.
    save(labelling, b, "black", "red")
    sheet.save(separator=";")
    assert given(labelling, b) == ["black", "red"]
    header, *lines = (desk / "labels.csv").read_text().splitlines()
    assert (";Notes;" in header, ";mine;" in lines[2], len(lines)) == (True, True, 4)


def test_training_refuses_a_table_that_went_stale_while_the_page_was_closed(desk):
    labelling = open_labelling(desk, 0.5)
    sides_of(labelling, 4)
    sheets = [Spreadsheet(desk / f"labels{n}.csv") for n in ("", "_test")]
    sides_of(labelling, 4)
    for sheet in sheets:
        sheet.save()
        with pytest.raises(IsvqaError, match="out of date for 2 of the saved sets"):
            read_examples(sheet.path)
    open_labelling(desk)
    assert [len(read_examples(sheet.path)) for sheet in sheets] == [8, 8]

    paint(desk / sheets[0].rows[1][0] / "0.png", 50, 0)
    with pytest.raises(IsvqaError, match="row 3: its photos have changed"):
        read_examples(desk / "labels.csv")
    open_labelling(desk)
    assert len(read_examples(desk / "labels.csv")) == 6


def test_rows_may_be_deleted_added_and_moved_by_hand(desk):
    labelling = open_labelling(desk, 0.5)
    for room in range(6):
        save(labelling, f"room {room}", "red", "blue")
    trained, tested = (Spreadsheet(desk / f"labels{n}.csv") for n in ("", "_test"))
    assert [row[0] for row in trained.rows] == [f"photos/room {n}" for n in (1, 3, 5)]
    del trained.rows[0]
    tested.rows.append(trained.rows.pop(0))
    trained.rows.append(["photos/room 7", "green", *trained.rows[0][2:]])  # With its revision.
    trained.save(), tested.save()
    for own in (labelling, open_labelling(desk)):
        assert own.view("room 3", "tab")["is_test"]
        assert (own.view("room 1", "tab")["state"], given(own, "room 1")) == (
            "open",
            ["red", "blue"],
        )
        assert saved_rows(desk) == {f"room {n}": ["red", "blue"] for n in (0, 2, 3, 4, 5)} | {
            "room 7": ["green", "blue"]
        }


def test_another_program_is_never_overwritten(desk):
    one, other = open_labelling(desk), open_labelling(desk)
    view = other.view("room 0", "tab")
    save(one, "room 0", "red", "red")
    other.save(decision(view, "red", "red"))  # As when a reply was lost, and the page tries again.
    with pytest.raises(ChangedMeanwhile):
        other.save(decision(view, "blue", "blue"))
    save(other, "room 1", "blue", "blue")
    assert saved_rows(desk) == {"room 0": ["red", "red"], "room 1": ["blue", "blue"]}


def test_a_link_a_mode_and_an_encoding_are_kept_to(desk):
    save(labelling := open_labelling(desk, 0, encoding="cp1252"), "room 0", "grün", "red")
    (desk / "labels.csv").rename(target := desk / "elsewhere.csv")
    (desk / "labels.csv").symlink_to(target)
    target.chmod(0o600)
    (sheet := Spreadsheet(target)).rows[0][2] = "beigé"
    sheet.save("cp1252")
    save(labelling, "room 1", "红", "red")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (target, desk / "labels.journal")]
    assert ((desk / "labels.csv").is_symlink(), modes) == (True, [0o600, 0o600])
    again = open_labelling(desk, encoding="cp1252")
    assert [given(again, f"room {n}") for n in (0, 1)] == [["grün", "beigé"], ["红", "red"]]


def test_saves_wait_while_the_table_is_unreadable_or_locked(desk, monkeypatch):
    save(labelling := open_labelling(desk, 0), "room 0", "red", "red")
    (sheet := Spreadsheet(desk / "labels.csv")).rows[0][1] = "grün"
    sheet.save("cp1252")
    save(labelling, "room 1", "blue", "blue")
    assert "--encoding" in labelling.sets.files.troubles[0]
    assert "grün".encode("cp1252") in (desk / "labels.csv").read_bytes()
    sheet.save()

    def locked(*_):
        raise PermissionError(errno.EACCES, "In use")

    with monkeypatch.context() as patch:
        patch.setattr("os.replace", locked)
        save(labelling, "room 2", "red", "blue")
        assert "close it" in labelling.sets.files.troubles[0]
    labelling.next_set("tab")
    assert list(saved_rows(desk).values()) == [["grün", "red"], ["blue"] * 2, ["red", "blue"]]
    assert labelling.sets.files.troubles == []


def test_other_files_are_never_taken_for_labels(desk):
    (desk / "mine.csv").write_text("image,question,answer\na.png,q,x")
    with pytest.raises(IsvqaError, match="Choose another --output"):
        open_labelling(desk, output="mine.csv")
    (desk / "labels.journal").write_text('{"format_version": 2}')
    with pytest.raises(IsvqaError, match="from a later"):
        open_labelling(desk)


def test_answers_follow_their_photos_through_renaming_and_renumbering(desk):
    labelling, photos = open_labelling(desk), desk / "photos"
    for room in range(3):
        save(labelling, f"room {room}", f"left {room}", "red")
    sheet = Spreadsheet(desk / "labels.csv")
    for old, new in [("room 0", "attic "), ("room 1", "room 0"), ("room 3", "room 1")]:
        (photos / old).rename(photos / new)
    for _ in range(2):
        labelling = open_labelling(desk)
        found = [given(labelling, name)[0] for name in ("attic ", "room 0", "room 2")]
        assert found == ["left 0", "left 1", "left 2"]
        assert labelling.view("room 1", "tab")["state"] == "open"
        read = {e.answers[0]: e.images[0] for e in read_examples(desk / "labels.csv")}
        assert read["left 0"] == str(photos / "attic " / "0.png")
        sheet.save()  # It still has the old names.


def test_answers_leave_the_files_while_their_photos_are_others(desk):
    save(labelling := open_labelling(desk), "room 0", "red", "red")
    view, photo = labelling.view("room 0", "tab"), desk / "photos/room 0/1.png"
    paint(photo, 50, 1)
    with pytest.raises(ChangedMeanwhile, match="photos have changed"):
        labelling.save(decision(view, "red", "green"))
    with pytest.raises(ChangedMeanwhile):
        labelling.photo("room 0", view["content"], 1)
    again = labelling.view("room 0", "tab")
    assert (again["state"], again["has_other_photos"], saved_rows(desk)) == ("open", True, {})
    paint(photo, 0, 1)
    open_labelling(desk)
    assert saved_rows(desk) == {"room 0": ["red", "red"]}


def test_a_broken_photo_leaves_out_only_its_set(tmp_path):
    (lay_out(tmp_path, 3) / "photos/room 0/0.png").write_bytes(b"half")
    labelling = open_labelling(tmp_path)
    (tmp_path / "photos/room 1/1.png").write_bytes(b"")
    assert (save_next(labelling, "red", "red"), labelling.next_set("tab")) == ("room 2", None)
    assert [own["name"] for own in labelling.search("left out")["sets"]] == ["room 1", "room 0"]
    paint(tmp_path / "photos/room 0/0.png", 0, 0)
    assert labelling.next_set("tab") == "room 0"


def test_a_reworded_question_keeps_its_answers_and_a_new_one_brings_sets_back(desk):
    name = save_next(open_labelling(desk), "green", "red", suggested="red")
    reworded, new = "What color has the wall on the left?", "Is it new?"
    (desk / "questions.txt").write_text(f"{new}\n{reworded}\n{RIGHT.upper()} [red | blue]")
    labelling = open_labelling(desk)
    assert labelling.rewording() == {"new": new, "old": [LEFT]}
    labelling.reword(None, new)
    labelling.reword(LEFT, reworded)
    assert (labelling.rewording(), labelling.next_set("tab")) == (None, name)
    assert given(labelling, name) == [None, "green", "red"]
    save(labelling, name, "no", "green", "red")
    found = {e.question: (e.answers[0], e.kind) for e in read_examples(desk / "labels.csv")}
    listed = "red", Kind("list", ("red", "blue"))
    assert found == {new: ("no", None), reworded: ("green", None), RIGHT.upper(): listed}


class Killed(BaseException):
    pass


@pytest.mark.parametrize("seed", range(2))
def test_no_decision_is_lost_to_random_saves_edits_kills_and_restarts(tmp_path, monkeypatch, seed):
    rng, photos = random.Random(seed), lay_out(tmp_path, 12) / "photos"
    names = {room: f"room {room}" for room in range(12)}
    truth, sheets, labelling = {}, {}, open_labelling(tmp_path)

    def tear(journal, entries, mode):
        with journal.path.open("a") as file:
            file.write('\n{"format_version": 1, "entries": [{"cel')
        raise Killed

    def die(*_):
        raise Killed

    for step in range(120):
        act = rng.choice(["save"] * 4 + ["edit"] * 3 + ["tear", "die", "open", "rename", "restart"])
        room, path = rng.randrange(12), tmp_path / rng.choice(["labels.csv", "labels_test.csv"])
        if act in ("save", "tear", "die"):
            answers = list(truth.get(room, ["x", "x"]))
            answers[rng.randrange(2)] = f"page {step}"
            ready = decision(labelling.view(names[room], "tab"), *answers)
            if act == "save":
                labelling.save(ready)
            else:
                victim = (
                    (Journal, "append", tear)
                    if act == "tear"
                    else (label_files, "write_sheet", die)
                )
                with monkeypatch.context() as patch:
                    patch.setattr(*victim)
                    with pytest.raises(Killed):
                        labelling.save(ready)
            truth |= {} if act == "tear" else {room: answers}
        elif act == "open" and path.exists():
            sheets[path] = Spreadsheet(path)
        elif act == "edit" and path in sheets and sheets[path].rows:
            row, side = rng.choice(sheets[path].rows), rng.randrange(2)
            row[1 + side] = truth[int(row[0].split()[1])][side] = f"sheet {step}"
            sheets[path].save()
        elif act == "rename":
            (photos / names[room]).rename(photos / (new := f"room {room} at {step}"))
            names[room] = new
        if act in ("tear", "die", "rename", "restart"):
            labelling = open_labelling(tmp_path)
            assert saved_rows(tmp_path) == {names[room]: own for room, own in truth.items()}
    open_labelling(tmp_path)
    assert saved_rows(tmp_path) == {names[room]: own for room, own in truth.items()}
    assert any("sheet" in answer for answers in truth.values() for answer in answers)


FOOD, GRAMS = Kind("list", ("apple", "apricot", "other")), Kind("amount", unit="g")


@pytest.mark.parametrize(
    ("question", "kind", "known", "typed", "saved"),
    [
        ("Rust?", YES_NO, [], "Y", "yes"),
        ("Is it rusty?", None, [], "n", "no"),
        ("Which food?", FOOD, [], "APPLE", "apple"),
        ("Which food?", FOOD, [], "apr", "apricot"),
        ("How heavy?", GRAMS, [], "0,2 kg", "200"),
        ("How many cells?", None, ["12"], "13", "13"),
        ("Colour?", None, [], "green", "green"),
        ("What room?", None, ["hall"], "kitchen", "kitchen"),
    ],
)
def test_an_answer_is_kept_to_its_kind(question, kind, known, typed, saved):
    assert AnswerField.of(question, kind, known).checked(typed, insists=False) == saved


@pytest.mark.parametrize(
    ("question", "kind", "known", "typed", "message"),
    [
        ("Rust?", YES_NO, [], "yse", "not one of yes, no. Did you mean “yes”"),
        ("Rust?", YES_NO, [], "no idea", "not one of"),
        ("Which food?", FOOD, [], "ap", "not one of"),
        ("How heavy?", GRAMS, [], "10-12", "not one number of g"),
        ("Is it rusty?", None, [], "yse", "Did you mean “yes”"),
        ("Is it rusty?", None, ["no"], "maybe", "unlike the answers so far"),
        ("How many cells?", None, ["12"], "many", "unlike the answers so far"),
        ("What room?", None, ["kitchen"], "kitchne", "Did you mean “kitchen”"),
    ],
)
def test_a_slip_is_caught_and_only_a_written_kind_is_binding(question, kind, known, typed, message):
    field = AnswerField.of(question, kind, known)
    with pytest.raises(DoubtfulAnswer, match=message):
        field.checked(typed, insists=bool(kind))
    assert kind or field.checked(typed, insists=True) == typed


def label_with(suggester, labelling, count):
    """A person who is always right. Gives the suggestions for each training set."""
    offered = []
    for _ in range(count):
        view = labelling.view(name := labelling.next_set("tab"), "tab")
        suggester.update(labelling.lessons(), labelling.upcoming())
        shown = labelling.to_suggest(name, "tab")
        assert (shown is None) == view["is_test"]
        found = suggester.suggest(shown) if shown else {}
        offered += [found] if shown else []
        ready = decision(view, *walls_of(int(name.split()[1])))
        ready.suggested.update({question: own["answer"] for question, own in found.items()})
        labelling.save(ready)
    suggester.update(labelling.lessons(), [])
    return offered


def test_the_learner_takes_over_where_it_is_better_and_never_sees_the_test(tmp_path, monkeypatch):
    monkeypatch.setattr("isvqa_hf.serving.suggesting._PATIENCE", 60)

    def knows_the_right_wall(question, photos):
        color = max(range(3), key=photos[1].getpixel((0, 0)).__getitem__)
        return ["red", "green", "blue"][color] if question == RIGHT else "pink"

    labelling, learner = open_labelling(lay_out(tmp_path, 42)), NearestWall()
    named = FunctionPredictor(knows_the_right_wall)
    with closing(Suggester(labelling.checklist, lambda: learner, named)) as suggester:
        offered = label_with(suggester, labelling, 42)
        deadline = time.monotonic() + 30
        while not suggester.curves and time.monotonic() < deadline:
            time.sleep(0.01)
        left, right = progress_of(labelling, suggester)["questions"]
    # The first set has nothing to learn from, and then ten are compared.
    assert [own[LEFT]["by"] for own in offered] == ["named"] * 11 + ["learner"] * 21
    assert {own[RIGHT]["by"] for own in offered} == {"named"}
    trained = read_examples(tmp_path / "labels.csv")
    assert learner.ever_fitted <= {example.images for example in trained}
    reds = sum(e.answers == ("red",) for e in trained if e.question == LEFT)
    assert f"{reds} “red”" in left["examples"]
    assert left["record"] == right["record"] == "Right in 20 of the last 20."
    assert left["outlook"].endswith("The error is 0%, and 0% with half of the labels.")


def test_a_slow_fit_gives_way_to_the_suggestions_of_the_one_before(desk, monkeypatch):
    monkeypatch.setattr("isvqa_hf.serving.suggesting._PATIENCE", 0.01)
    labelling, learner, may_fit = open_labelling(desk, 0), NearestWall(), threading.Event()
    with closing(Suggester(labelling.checklist, lambda: learner)) as suggester:
        save(labelling, "room 0", "first", "first")
        suggester.update(labelling.lessons(), [])
        assert suggester.suggest(shown := labelling.learnt_set("room 4"))[LEFT]["answer"] == "first"
        learner.fit = lambda examples: may_fit.wait(30)
        save(labelling, "room 1", "second", "second")
        suggester.update(labelling.lessons(), [])
        learner.examples = []  # So an answer can only be the prepared one.
        assert suggester.suggest(shown)[LEFT]["answer"] == "first"
        may_fit.set()


def test_labelling_goes_on_when_the_models_fail(desk):
    def fail(*_):
        raise OSError("no such host")

    labelling = open_labelling(desk)
    with closing(Suggester(labelling.checklist, fail, FunctionPredictor(fail))) as suggester:
        assert label_with(suggester, labelling, 2) == [{}, {}]
        notices = progress_of(labelling, suggester)["notices"]
    assert [("no such host" in notice) for notice in notices] == [True, True]
