"""The labelling page, as a person uses it in a browser."""

import json
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import pytest
from desks import (
    LEFT,
    RIGHT,
    NearestWall,
    Spreadsheet,
    lay_out,
    open_labelling,
    paint,
    save,
    saved_rows,
    walls_of,
)
from PIL import Image
from playwright.sync_api import expect
from servers import opened, running, send

from isvqa_hf import FunctionPredictor
from isvqa_hf.serving.label_app import create_label_app
from isvqa_hf.serving.suggesting import Suggester

COLORS = " [red | green | blue]"
PHONE = {"width": 375, "height": 600, "has_touch": True, "is_mobile": True}


@pytest.fixture
def desk(tmp_path):
    return lay_out(tmp_path, 6, [LEFT + COLORS, RIGHT + COLORS])


@contextmanager
def labelling_page(browser, desk, model=None, learner=None, test_share=0, **screen):
    labelling = open_labelling(desk, test_share)
    suggester = Suggester(labelling.checklist, learner, model and FunctionPredictor(model))
    app = create_label_app(labelling, suggester, ["isvqa train"])
    with running(app) as server, opened(browser, server.url, **screen) as page:
        yield page


def says_red(question, photos):
    return "red", 0.9


def look(page):
    """Take the time that a person does, on the page's clock, and give the set's name."""
    expect(page.locator("#photos img").first).to_be_visible()
    page.evaluate(
        "Promise.all([...document.querySelectorAll('#photos img')].map((i) => i.decode()))"
    )
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.evaluate(
        "(now => { performance.now = () => now() + 1000 })(performance.now.bind(performance))"
    )
    return page.inner_text("h1")


def press(page, keys, news):
    look(page)
    for key in keys.split():
        page.keyboard.press(key)
    expect(page.locator("main")).to_contain_text(news)


def test_a_double_enter_or_click_saves_only_the_set_that_was_seen(browser, desk):
    with labelling_page(browser, desk, says_red) as page:
        for count, act in enumerate(
            (lambda: page.keyboard.press("Enter"), page.locator("#save").click), 1
        ):
            expect(page.get_by_label(RIGHT)).to_have_value("red")
            name = look(page)
            # The clock stands still, so the second press is quick however slow this machine is.
            page.evaluate("(now => { performance.now = () => now })(performance.now())")
            act()
            expect(page.locator("#status")).to_have_text(f"Saved {name}.")
            expect(page.get_by_label(RIGHT)).to_have_value("red")
            act()
            expect(page.locator("#status")).to_contain_text("too soon")
            assert len(saved_rows(desk)) == count


def test_enter_on_the_last_screen_changes_nothing(browser, tmp_path):
    with labelling_page(browser, lay_out(tmp_path, 1, [LEFT + COLORS])) as page:
        press(page, "2 Enter", "isvqa train")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("Every set is labelled.")
        expect(page.locator("#ending")).to_contain_text("Examples: 1 “green”, 0 “red”, 0 “blue”.")
        assert saved_rows(tmp_path) == {"room 0": ["green", "entered"]}


def test_on_a_phone_nothing_below_the_fold_is_saved_unseen(browser, tmp_path):
    lay_out(tmp_path, 2, [f"Which color is wall {n}?{COLORS}" for n in range(5)])
    with labelling_page(browser, tmp_path, says_red, **PHONE) as page:
        expect(page.locator("#note-4")).to_contain_text("Suggested: red, 90% sure")
        page.get_by_role("button", name="blue").first.tap()
        name = look(page)
        page.locator("#save").tap()
        expect(page.get_by_text("Check these questions too")).to_be_in_viewport()
        assert saved_rows(tmp_path) == {}
        for row in page.locator(".question").all():
            row.scroll_into_view_if_needed()
            look(page)
        expect(page.locator("#photos img").first).to_be_in_viewport(ratio=1)
        page.locator("#save").tap()
        expect(page.locator("#status")).to_contain_text("Saved")
        assert saved_rows(tmp_path, 5) == {name: ["blue", *["red"] * 4]}


def test_an_old_set_is_mended_from_any_tab_while_the_model_is_busy(browser, desk):
    earlier, is_free = open_labelling(desk, 0), threading.Event()
    for room in range(4):
        save(earlier, f"room {room}", "red", "red")
    with labelling_page(browser, desk, lambda *_: is_free.wait(30) and "red") as page:
        expect(page.locator("#status")).to_contain_text("The model is looking")
        for room in (3, 2, 1):
            page.keyboard.press("Alt+z")
            expect(page.locator("h1")).to_have_text(f"room {room}")
        press(page, "3 Enter", "Saved room 1.")
        page.get_by_role("button", name="Saved sets").click()
        page.keyboard.type("room 0")
        expect(page.locator("#found button")).to_have_count(1)
        page.locator("#found button").click()
        expect(page.locator("h1")).to_have_text("room 0")
        press(page, "Tab y s e Enter", "“yse” is not one of red, green, blue")
        press(page, "? Enter", "Saved room 0.")
        is_free.set()
    changed = {"room 0": ["red", ""], "room 1": ["blue", "red"]}
    assert saved_rows(desk) == {f"room {n}": ["red", "red"] for n in (2, 3)} | changed


def test_a_skipped_set_leaves_its_place_in_the_test_to_the_next(browser, desk):
    with labelling_page(browser, desk, says_red, test_share=0.5) as page:
        skipped = look(page)
        press(page, "Alt+s", f"Skipped {skipped}.")
        expect(page.locator("#counts")).to_have_text("0 of 6 sets saved, 1 skipped")
        expect(page.locator("#about-set")).to_contain_text("for the test")
        press(page, "Enter", "Answer this question")
        tested = look(page)
        press(page, "1 2 Enter", f"Saved {tested}.")
    assert saved_rows(desk, 3) == {
        skipped: ["", "", "skipped"],
        tested: ["red", "green", "entered"],
    }
    assert len(Spreadsheet(desk / "labels_test.csv").rows) == 1


def test_a_spreadsheets_stale_save_is_undone_by_itself_and_the_page_learns(browser, desk):
    with labelling_page(browser, desk, learner=NearestWall) as page:
        truth, sheet = {}, None
        for count in range(4):
            if count:
                expect(page.locator("#note-1")).to_contain_text("Suggested")
                expect(page.locator(".region")).to_be_visible()
            name = look(page)
            truth[name] = list(walls_of(int(name.split()[1])))
            press(page, f"{truth[name][0][0]} Tab {truth[name][1][0]} Enter", f"Saved {name}.")
            sheet = sheet or Spreadsheet(desk / "labels.csv")
        expect(page.locator("#note-0")).to_contain_text("of the last 3.")
        sheet.rows[0][1] = truth[next(iter(truth))][0] = "BLUE"
        sheet.save()
        expect(page.locator("#notices")).to_contain_text(
            "lacked 3 of the saved sets", timeout=10_000
        )
        assert saved_rows(desk) == truth


def test_a_retaken_photo_is_shown_anew_and_at_its_full_size(browser, tmp_path):
    photo = lay_out(tmp_path, 1, [LEFT + COLORS]) / "photos/room 0/0.png"
    with labelling_page(browser, tmp_path) as page:
        look(page)
        Image.new("RGB", (2000, 100)).save(photo)
        press(page, "1 Enter", "room 0 was not saved. This set's photos have changed")
        expect(page.locator("#photos img").first).to_have_js_property("naturalWidth", 1600)
        page.locator("#photos img").first.click()
        expect(page.locator("#zoom img")).to_have_js_property("naturalWidth", 2000)
        assert saved_rows(tmp_path) == {}


def test_the_page_asks_whether_a_question_is_reworded(browser, desk):
    save(open_labelling(desk), "room 0", "red", "blue")
    (desk / "questions.txt").write_text(f"Which color is on the left?\n{RIGHT}")
    with labelling_page(browser, desk) as page:
        page.get_by_role("button", name=f"It rewords “{LEFT}”").click()
        expect(page.locator("#counts")).to_have_text("1 of 6 sets saved")


@pytest.fixture
def start(desk):
    with ExitStack() as stack:

        def start(port=0):
            command = [sys.executable, "-m", "isvqa_hf", "label", "--photos", "photos"]
            command += ["--questions", "questions.txt", "--output", "labels.csv", "--no_learning"]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen([*command, "--port", str(port)], cwd=desk, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            url = process.stdout.readline().split()[-1]
            return SimpleNamespace(url=url, port=url.rpartition(":")[2], process=process)

        yield start


def check_guards(server):
    shown = send(server, None, path="/set?name=room+2")[1]["set"]
    photo = f"/photo?name=room+2&content={shown['content']}&view="
    assert send(server, None, path=f"{photo}0")[1].startswith(b"\xff\xd8")
    assert send(server, None, {"Host": "other.example"}, path=f"{photo}0")[0] == 400
    for header in ({"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://other.example"}):
        assert send(server, None, header, path=f"{photo}0")[0] == 403
        assert send(server, b"{}", header, path="/decide")[0] == 403
    paths = "/photo?name=../questions.txt&content=&view=0", f"{photo}2", f"{photo}x"
    assert [send(server, None, path=path)[0] for path in paths] == [400] * 3
    assert send(server, b"", {"Content-Length": str(10**7)}, path="/decide")[0] == 413
    for answers in (3, {"what?": "a"}, {LEFT: "x" * 2001, RIGHT: ""}):
        body = json.dumps(shown | {"answers": answers, "suggested": {}, "insists_on": []})
        assert send(server, body, path="/decide")[0] == 400


def test_the_command_loses_nothing_to_a_kill_or_a_second_tab(start, browser, desk):
    paint(desk / "photos" / "<img src=x>, 9" / "0.png", 9, 0)
    check_guards(server := start())
    with opened(browser, server.url) as page, opened(browser, server.url) as other:
        first = look(page)
        assert look(other) != first
        page.keyboard.type("23")
        server.process.kill()
        server.process.wait()
        press(page, "Enter", "This set is not saved")
        server = start(server.port)
        page.reload()
        expect(page.get_by_label(RIGHT)).to_have_value("blue")
        press(page, "Enter", f"Saved {first}.")

        for own in (page, other):
            own.keyboard.press("Alt+z")
            expect(own.locator("h1")).to_have_text(first)
        press(other, "1 Enter", f"Saved {first}.")
        press(page, "3 Enter", "changed in another tab")
        expect(page.locator("#note-0")).to_have_text("Given before: red.")
        assert saved_rows(desk)[first] == ["red", "blue"]
        press(page, "Enter", f"Saved {first}.")
        assert saved_rows(desk) == {first: ["blue", "blue"]}
    server.process.send_signal(signal.SIGTERM)
    assert (
        "isvqa train --train_file labels.csv --output_dir runs/labels"
        in server.process.stderr.read()
    )
