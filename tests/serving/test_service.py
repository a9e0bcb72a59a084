"""The checklist's one call and its page, in front of a model whose answers and pace are known."""

import io
import threading
from dataclasses import asdict

import pytest
from PIL import Image
from playwright.sync_api import expect
from servers import as_form, as_json, opened, running, send

from isvqa_hf.checklist.questions import Checklist
from isvqa_hf.inference.protocol import Explanation, Predictor, TrainingRecord
from isvqa_hf.kinds import YES_NO, Kind, question_key
from isvqa_hf.metrics.questions import question_figures
from isvqa_hf.records import AttendedRegion, Example
from isvqa_hf.serving.app import create_app

RUST, WEIGHT = "Is there rust?", "How heavy is it?"
KINDS = {RUST: YES_NO, WEIGHT: Kind("amount", unit="g")}
CELLS = [(x / 5, y / 5, (x + 1) / 5, (y + 1) / 5) for x in range(5) for y in range(5)]


class Scales(Predictor):
    """It never sees rust, weighs 100 g a photo, and declines to say why."""

    checklist = Checklist(list(KINDS), {question_key(q): k for q, k in KINDS.items()}, (1, 3))

    def __init__(self):
        super().__init__()
        self.may_answer = threading.Event()
        self.may_answer.set()

    @property
    def record(self):
        truths = [(RUST, "yes" if n < 8 else "no", n) for n in range(40)]
        truths += [(WEIGHT, str(100 + 10 * n), n) for n in range(40)]
        examples = [Example("", q, (str(n),), (a,), kind=KINDS[q]) for q, a, n in truths]
        figures = question_figures(["no"] * 40 + [str(105 + 10 * n) for n in range(40)], examples)
        rows = {name: asdict(own) for name, own in figures.items()}
        return TrainingRecord(validation={"per_question": rows})

    def answer_set(self, questions, photos, top_k, explains):
        assert self.may_answer.wait(30)
        grams = 100 * len(photos)
        patches = [AttendedRegion(len(photos) - 1, box, 0.04) for box in CELLS * len(photos)]
        replies = {
            RUST: [{"answer": "no", "score": 0.6}, {"answer": "yes", "score": 0.001}],
            WEIGHT: [{"answer": str(grams), "score": 0.9, "interval": [grams - 9.0, grams + 9.0]}],
        }
        return [
            Explanation([{"answer": own.options[-1], "score": 1.0}])
            if own.options
            else Explanation(replies[own.question], patches if explains else ())
            if own.question in replies
            else Explanation([], declined="It answers only its checklist.")
            for own in questions
        ]

    def answer_all(self, *_):
        raise NotImplementedError


def picture(*widths, kind="PNG"):
    first, *others = (Image.new("RGB", (width, 20)) for width in widths)
    first.save(file := io.BytesIO(), kind, save_all=True, append_images=others)
    return file.getvalue()


@pytest.fixture(scope="module")
def model():
    return Scales()


@pytest.fixture(scope="module")
def server(model):
    with running(create_app(model, "scales")) as server:
        yield server


@pytest.mark.parametrize("encode", [as_json, as_form])
def test_one_call_answers_the_whole_checklist(server, encode):
    status, reply = send(server, *encode(None, [picture(30)] * 2), path="/checklist")
    rust, weight = reply["answers"]
    assert (status, reply["needs_person"]) == (200, True)
    assert (rust["question"], rust["answer"], rust["needs_person"]) == (RUST, "no", True)
    assert '0 of 8 "yes"' in rust["record"]
    assert "off by 5.00 g" in weight.pop("record")
    assert weight == {
        "question": WEIGHT,
        "answer": "200",
        "score": 0.9,
        "interval": [191, 209],
        "kind": {"name": "amount", "answers": [], "unit": "g"},
        "needs_person": False,
    }


def test_a_request_may_bring_its_questions_and_options(server):
    photos, questions = [picture(30)], [("questions", WEIGHT), ("questions", "Why?")]
    weight, why = send(server, *as_form(None, photos, *questions), path="/checklist")[1]["answers"]
    assert (weight["answer"], why["answer"], why["needs_person"]) == ("100", "", True)
    assert (why["declined"], why["record"]) == ("It answers only its checklist.", None)
    assert "`questions`" in send(server, *as_form(RUST, photos), path="/checklist")[1]["error"]
    for request in (
        as_form("Which?", photos, ("options", "a|b")),
        as_form("Which?", photos, ("options", "a"), ("options", "b")),
        as_json("Which?", photos, options="a | b"),
    ):
        assert send(server, *request)[1]["answers"] == [{"answer": "b", "score": 1}]


def test_the_service_describes_itself_and_is_healthy_while_it_is_busy(server, model):
    description = send(server, None, path="/openapi.json")[1]
    assert set(description["paths"]) == {"/ask", "/checklist", "/health"}
    call = description["paths"]["/checklist"]["post"]
    for own in call["requestBody"]["content"].values():
        assert set(own["schema"]["properties"]) == {"images", "questions", "max_error", "regions"}
    assert set(call["responses"]) == {"200", "4XX"}
    assert "needs_person" in description["components"]["schemas"]["ChecklistAnswer"]["required"]
    assert send(server, None, path="/docs")[0] == 404

    model.may_answer.clear()
    (asker := threading.Thread(target=send, args=(server, *as_form(RUST, [picture(30)])))).start()
    assert send(server, None, path="/health") == (200, {"status": "ok"})
    model.may_answer.set()
    asker.join()


def add(page, **files):
    page.locator("#files").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()]
    )


def ask(page, question):
    page.get_by_role("textbox", name="Question").fill(question)
    page.keyboard.press("Enter")


def test_in_a_browser_each_answer_has_its_record_and_none_outlives_its_photos(
    server, model, browser
):
    with opened(browser, server.url) as page:
        expect(page.locator("#alerts")).to_contain_text(f'It only guesses at "{RUST}"')
        add(page, a=picture(30), b=picture(31, 32, kind="TIFF"))
        rust, weight = (page.locator("#checklist article").nth(n) for n in (0, 1))
        expect(rust).to_contain_text("A person should look. It is not sure.It only")
        expect(weight).to_contain_text("300 g (likely 291 to 309)It is off by 5.00 g")
        expect(page.locator(".frame").nth(2).locator(".heat")).to_have_count(75)

        model.may_answer.clear()
        for question in (RUST, "Why?"):
            ask(page, question)
        expect(page.locator("#status")).to_have_text("Looking at 2 questions…")
        page.get_by_role("button", name="Remove a").dblclick()
        expect(page.locator("#checklist article")).to_have_count(0)
        model.may_answer.set()
        expect(page.locator("#answers .earlier h3")).to_have_text(["Why?", RUST])
        expect(weight).to_contain_text("200 g")
        expect(page.locator("figcaption")).to_have_text(["1. b"])
        expect(page.locator("#answers .warning")).to_have_text("It answers only its checklist.")

        ask(page, RUST)
        expect(page.locator("#answers article:not(.earlier) li")).to_have_text(["no60%"])


def test_in_a_browser_clearing_stops_the_files_that_are_loading_and_old_messages(server, browser):
    with opened(browser, server.url, 375, 700) as page:
        add(page, a=picture(30), notes=b"text")
        expect(page.get_by_role("alert")).to_contain_text("notes was not added")
        page.get_by_role("button", name="Clear photos").click()
        expect(page.get_by_role("alert")).to_have_text("")

        add(page, a=picture(30))
        expect(page.locator("figure")).to_have_count(1)
        held = []
        page.route("**/preview*", lambda route: held.append(route), times=1)
        with page.expect_request("**/preview*"):
            add(page, b=picture(31), c=picture(32))
        page.get_by_role("button", name="Clear photos").click()
        held[0].continue_()
        add(page, d=picture(33))
        expect(page.locator("#checklist")).to_contain_text("100 g")
        expect(page.locator("figcaption")).to_have_text(["1. d"])
