"""`isvqa label`: its order, its files, its guards, and the page through a kill and a restart."""

import csv
import json
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from conftest import QUESTIONS
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect
from test_checklist import CHECKLIST, desk  # noqa: F401
from test_serve import send

from isvqa_hf import FunctionPredictor, IsvqaError
from isvqa_hf.checklist.label_files import ChangedMeanwhile, LabelFiles
from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.data.sources import read_examples
from isvqa_hf.serving.labelling import Labelling, labelling_order

pytestmark = pytest.mark.usefixtures("desk")


def open_labelling(folder, output="labels.csv", keys=None):
    checklist = Checklist.read(folder / "photos", folder / "questions.txt")
    files = LabelFiles(folder / output)
    own = {path: path[len(str(folder)) :] for photos in checklist.sets.values() for path in photos}
    order = labelling_order(checklist, own | (keys or {}), files, 0.2, seed=0)
    return Labelling(checklist, files, order, FunctionPredictor(lambda *_: ("red", 0.5)), 0.7)


def save(labelling, name, *answers):
    given = {q: (a, "red") for q, a in zip(labelling.checklist.questions, answers, strict=True)}
    labelling.save(name, labelling.revision_of(name), given)


def rows_of(folder):
    files = sorted(folder.glob("labels*.csv"))
    return {
        row[0]: row[1:] for f in files for row in list(csv.reader(f.open(encoding="utf-8-sig")))[1:]
    }


def test_every_fifth_set_is_for_the_test_and_stays_there(tmp_path):
    first = open_labelling(tmp_path)
    assert list(first.is_test.values()) == [False, False, True, *[False] * 4, True, False]
    assert list(first.is_test) != list(first.checklist.sets)
    for _ in range(4):
        save(first, first.next_set("tab"), "Red.", "blue")
    assert open_labelling(tmp_path).is_test == first.is_test
    parts = [{e.images for e in read_examples(tmp_path / f"labels{n}.csv")} for n in ("", "_test")]
    assert (len(parts[0]), len(parts[1]), parts[0] & parts[1]) == (3, 1, set())

    [tested] = parts[1]
    twins = {path: "same" for photos in first.checklist.sets.values() for path in photos[:1]}
    labelled = {photos[0] for photos in parts[0]}
    again = open_labelling(tmp_path, keys={p: k for p, k in twins.items() if p not in labelled})
    assert (tested[0] in twins, sum(again.is_test.values())) == (True, 6)


def test_the_file_says_what_a_person_did_and_an_undo_keeps_it(tmp_path):
    labelling = open_labelling(tmp_path)
    a, b = (labelling.next_set(tab) for tab in "ab")
    save(labelling, a, "Red.", "blue")
    save(labelling, b, "", "=1")
    assert rows_of(tmp_path) == {
        f"photos/{a}": ["Red.", "blue", "confirmed", "corrected"],
        f"photos/{b}": ["", "'=1", "skipped", "corrected"],
    }
    assert [e.answers[0] for e in read_examples("labels.csv")] == ["Red.", "blue", "=1"]
    labelling.undo(b, labelling.revision_of(b))
    assert len(read_examples("labels.csv")) == 2
    restarted = open_labelling(tmp_path)
    assert restarted.next_set("c") == b
    shown = restarted.view(b, restarted.suggestions(b))
    assert ([own["typed"] for own in shown["set"]["questions"]], shown["done"]) == (["", "=1"], 1)


def test_a_second_program_and_edits_by_hand_are_never_overwritten(tmp_path):
    one, other = open_labelling(tmp_path), open_labelling(tmp_path)
    a, b = (one.next_set(tab) for tab in "ab")
    save(one, a, "red", "red")
    with pytest.raises(ChangedMeanwhile):
        save(other, a, "blue", "blue")
    header, row = (tmp_path / "labels.csv").read_text().replace(",", ";").splitlines()
    (tmp_path / "labels.csv").write_text(f"{header};Notes\n{row.replace('red', 'pink', 1)};mine\n")
    save(one, b, "red", "red")
    assert (
        (tmp_path / "labels.csv")
        .read_text()
        .splitlines()[1]
        .endswith(";pink;red;confirmed;confirmed;mine")
    )
    assert len(read_examples("labels.csv")) == 4


def test_a_new_question_brings_a_set_back_with_its_answers(tmp_path):
    first = open_labelling(tmp_path)
    save(first, name := first.next_set("a"), "green", "red")
    (tmp_path / "questions.txt").write_text(f"Is it new?\n{QUESTIONS[0].upper()}")
    second = open_labelling(tmp_path)
    assert second.next_set("a") == name
    save(second, name, "no", "green")
    assert [e.answers[0] for e in read_examples("labels.csv")] == ["green", "red", "no"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(st.text(st.characters(min_codepoint=32, exclude_categories=["Cs"]), max_size=12))
def test_any_answer_comes_back_from_the_file(tmp_path, answer):
    labelling = open_labelling(tmp_path)
    save(labelling, name := next(iter(labelling.paths)), answer, "x")
    row, _ = LabelFiles(tmp_path / "labels.csv").find(labelling.paths[name])
    assert row.answer(QUESTIONS[0]) == " ".join(answer.split())


def test_another_table_is_never_taken_for_labels(tmp_path):
    (tmp_path / "mine.csv").write_text("image,question,answer\na.png,q,x")
    with pytest.raises(IsvqaError, match="Choose another --output"):
        open_labelling(tmp_path, "mine.csv")


@pytest.fixture
def start(trained):
    with ExitStack() as stack:

        def start(port=0):
            command = [sys.executable, "-m", "isvqa_hf", "label", trained, *CHECKLIST]
            command += ["--output", "labels.csv", "--port", str(port)]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            url = process.stdout.readline().split()[-1]
            return SimpleNamespace(url=url, port=url.rpartition(":")[2], process=process)

        yield start


def check_guards(server):
    photo = "/photo?name=room+2&view=0"
    assert send(server, None, path=photo)[1].startswith(b"\xff\xd8")
    assert send(server, None, {"Host": "other.example"}, path=photo)[0] == 400
    for header in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://other.example"}):
        assert send(server, None, header, path=photo)[0] == 403
        assert send(server, b"{}", header, path="/decide")[0] == 403
    assert send(server, None, path="/photo?name=../questions.txt&view=0")[0] == 400
    assert send(server, None, path="/photo?name=room+2&view=2")[0] == 404
    assert send(server, b"", {"Content-Length": str(10**7)}, path="/decide")[0] == 413
    for answers in (3, {"what?": ["a", "b"]}, {QUESTIONS[0]: ["x" * 2001, ""]}):
        body = json.dumps({"name": "room 2", "revision": "", "answers": answers})
        assert send(server, body, path="/decide")[0] == 400


def test_in_a_browser_nothing_is_lost_to_a_kill_two_tabs_or_an_undo(start, browser, tmp_path):
    for folder in list((tmp_path / "photos").iterdir()):
        folder.rename(folder.with_name(folder.name.replace("room 9", "<img src=x>, 9")))
    server, troubles = start(), []
    check_guards(server)
    page, other = (browser.new_page(viewport={"width": 375, "height": 700}) for _ in range(2))
    page.on("pageerror", lambda error: troubles.append(error))

    def name_on(page):
        expect(page.get_by_label(QUESTIONS[0])).to_be_focused()
        return f"photos/{page.inner_text('h1')}"

    def press(page, key, news):
        page.keyboard.press(key)
        expect(page.locator("#deciding")).to_contain_text(news)

    page.goto(server.url)
    first, suggested = name_on(page), page.get_by_label(QUESTIONS[0]).input_value()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.keyboard.press("Tab")
    page.keyboard.type("<b>pink")
    press(page, "Enter", "Saved")
    assert rows_of(tmp_path) == {first: [suggested, "<b>pink", "confirmed", "corrected"]}

    second = name_on(page)
    page.keyboard.type("grey")
    server.process.kill()
    server.process.wait()
    press(page, "Enter", "This set is not saved")
    server = start(server.port)
    page.reload()
    assert (name_on(page), page.get_by_label(QUESTIONS[0]).input_value()) == (second, "grey")
    other.goto(server.url)
    assert name_on(other) not in (first, second)
    press(page, "Enter", "Saved")
    name_on(page)
    assert rows_of(tmp_path)[second][0] == "grey"

    press(page, "Alt+z", "is open again")
    assert (name_on(page), page.get_by_label(QUESTIONS[0]).input_value()) == (second, "grey")
    assert rows_of(tmp_path)[second][::2] == ["", "undone: grey"]
    other.reload()
    assert name_on(other) == second
    other.keyboard.type("black")
    press(other, "Enter", "Saved")
    press(page, "Enter", "changed in another tab")
    expect(page.locator("#note-0")).to_contain_text("black")
    assert rows_of(tmp_path)[second][0] == "black"
    press(page, "Enter", "Saved")

    for done in range(2, 9):
        expect(page.locator("#progress")).to_contain_text(f"{done} of 9")
        name_on(page)
        page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Every set is labelled.")
    assert [len(read_examples(f"labels{n}.csv")) for n in ("", "_test")] == [14, 4]
    assert (rows_of(tmp_path)[second][0], troubles) == ("grey", [])
    assert "photos/<img src=x>, 9" in rows_of(tmp_path)
