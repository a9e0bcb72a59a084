"""Auditing a model behind a server, a function, and a system that only its owner can run."""

import json
import re
import socket
from contextlib import ExitStack

import pytest
from chat_mock import ChatServer, read_wall
from PIL import Image

from isvqa_hf import EndpointPredictor, IsvqaError, audit, load_annotations
from isvqa_hf.data.sources import read_examples

KEY = "sk-madeUpForTheMock"


@pytest.fixture
def new_server(monkeypatch):
    monkeypatch.setenv("ISVQA_API_KEY", KEY)
    with ExitStack() as stack:

        def start():
            stack.callback((server := stack.enter_context(ChatServer())).shutdown)
            return server

        yield start


@pytest.fixture
def server(new_server):
    return new_server()


@pytest.fixture
def run(isvqa, server, rooms, tmp_path):
    def run(command, *flags):
        output = tmp_path / {"report": "r.html", "predict": "p.json"}[command]
        flags = ["--endpoint", server.url, "--reply_cache", tmp_path / "replies", *flags]
        return isvqa(
            command, "org/model", "--data", rooms / "validation.csv", "--output", output, *flags
        )

    return run


def test_a_report_gets_through_429s_500s_and_empty_replies(run, server, rooms, tmp_path):
    server.fault = lambda n: {0: 429, 1: 500, 2: "empty"}.get(n % 7) if n < 21 else None
    result = run("report", "--concurrency", 1, "--json")
    figures = result.json
    assert (figures["verdict"]["headline"], figures["accuracy"]["value"]) == ("It looks.", 100)
    assert figures["baselines"]["images_zeroed"]["value"] == pytest.approx(100 / 3)
    assert (figures["name"], figures["confidence"]) == ("org/model", None)
    [count] = re.findall(r"Making (\d+) requests", result.err)
    assert len(server.requests) == int(count) + 9

    headers, body = server.requests[0]
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("org/model", 0, 8192)
    texts = [part.get("text") for part in body["messages"][0]["content"]]
    wording = "what color is the left wall?\nGive a very brief answer."
    assert texts == ["Photo 1:", None, "Photo 2:", None, wording]
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY.encode() not in written + result.err.encode()

    in_process = audit(read_wall, load_annotations(rooms / "validation.csv"))
    for name, shift in in_process.set_probes.items():
        assert figures["set_probes"][name]["changed"]["value"] == shift.changed.value


def test_a_later_job_asks_the_model_that_is_there_now(run, server, tmp_path, monkeypatch):
    def answers_of(model):
        server.answer = lambda *_: model
        assert run("predict").code == 0
        return {row["answer"] for row in json.loads((tmp_path / "p.json").read_text())}

    assert [answers_of("old"), answers_of("new")] == [{"old"}, {"new"}]
    server.fault = lambda number: 401 if number == 2 * 36 + 9 else None
    assert "kept for a day" in run("predict").error
    monkeypatch.setattr("isvqa_hf.auditing.endpoint._HOURS_KEPT", 0)
    assert answers_of("newest") == {"newest"}


@pytest.mark.parametrize("style", ["tags", "parts"])
def test_a_model_that_reasons_works_with_the_defaults(server, rooms, style):
    def reasoning(*asked):
        thought, answer = "Is it red? " * 300, read_wall(*asked)
        parts = [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]
        parts.append({"type": "text", "text": answer})
        return f"<think>{thought}</think>\n{answer}" if style == "tags" else {"content": parts}

    server.answer, [example, *_] = reasoning, read_examples(rooms / "validation.csv")
    [found] = EndpointPredictor(server.url, "m")(example.question, example.images)
    assert found["answer"] == example.answers[0]


def test_a_model_that_is_always_cut_off_gets_no_verdict(server, rooms, tmp_path):
    server.answer = lambda *asked: "It is not red or blue, " * 9 + read_wall(*asked)
    model = EndpointPredictor(
        server.url, "m", prompting={"max_new_tokens": 32}, reply_cache=tmp_path / "replies"
    )
    verdict = audit(model, read_examples(rooms / "validation.csv"), probe_questions=1).verdict
    assert verdict.headline != "It does not look."
    assert "cut off" in verdict.reason


@pytest.mark.parametrize(
    ("said", "why"),
    [
        ({"content": "Red", "reason": "length"}, "cut off"),
        ({"content": None, "reasoning": "Hm", "reason": "length"}, "cut off"),
        ({"content": "Red", "reason": "model_length"}, "cut off"),
        ({"content": None, "refusal": "No."}, "refused"),
        ("I'm sorry, I can't help with that.", "refused"),
        ("", "refused"),
        ({"content": None, "reason": "content_filter"}, "filtered"),
    ],
)
def test_a_reply_without_an_answer_is_marked(server, rooms, said, why):
    server.answer = lambda *_: said
    found = EndpointPredictor(server.url, "m").explain("what?", rooms / "0_0.png")
    assert (found.answers, found.unusable) == ([], why)


def test_one_filtered_photo_does_not_stop_a_job(run, server, tmp_path):
    error = {"error": {"message": "Your image is not allowed.", "code": "content_policy_violation"}}
    server.objection = lambda body: len(server.requests) == 3 and (400, error)
    assert run("predict", "--concurrency", 1).code == 0
    found = json.loads((tmp_path / "p.json").read_text())
    assert [row.get("unusable") for row in found] == [None, None, "filtered", *[None] * 33]
    assert [bool(row["answer"]) for row in found] == [True, True, False, *[True] * 33]


@pytest.mark.parametrize(
    ("refusals", "fields"),
    [
        (
            {"max_completion_tokens": "max_completion_tokens: extra_forbidden"},
            "temperature max_tokens",
        ),
        (
            {
                "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
                "temperature": "Unsupported value: 'temperature' does not support 0.",
            },
            "max_completion_tokens",
        ),
        ({"max_tokens": "This model's maximum context length is 4096 tokens."}, "temperature"),
    ],
    ids=["mistral", "openai", "vllm"],
)
def test_each_server_gets_the_fields_that_it_takes(run, server, refusals, fields):
    errors = {name: (422, {"message": said}) for name, said in refusals.items()}
    server.objection = lambda body: next((errors[name] for name in errors if name in body), None)
    assert run("predict").code == 0
    assert server.requests[-1][1].keys() == {"model", "messages", *fields.split()}
    assert len(server.requests) <= 36 + 4 * len(refusals)
    name = next(iter(refusals))
    assert "status 422" in run("predict", "--request_options", json.dumps({name: 1})).error


def test_photos_that_ollama_would_drop_stop_the_job(run, server):
    server.is_ollama, server.photos_in_context = True, 1
    assert "OLLAMA_CONTEXT_LENGTH" in run("predict").error
    server.photos_in_context, server.requests = 2, []
    assert run("predict").code == 0
    assert len(server.requests) == 36 + 1  # No reply about half of a set was kept.


def test_a_server_is_told_the_list_or_the_unit_and_kept_to_it(server, rooms):
    replies = {"Which?": "It is a Pear.", "How": "About 0.2 kg", "What?": "kiwi"}
    server.answer = lambda question, _: replies[question.split()[0]]
    questions = ["Which? [apple | pear]", "How heavy? [number: g]", "What? [apple | pear]"]
    predictor = EndpointPredictor(server.url, "m", concurrency=1)
    found = predictor.answer_checklist(rooms / "0_0.png", questions)
    assert [(row["answer"], row["needs_person"]) for row in found] == [
        ("pear", False),
        ("200", False),
        ("", True),
    ]
    told = [body["messages"][0]["content"][-1]["text"] for _, body in server.requests[:2]]
    assert told == [
        "Which?\nGive a very brief answer.\nAnswer with one of: apple | pear",
        "How heavy?\nGive a very brief answer.\nAnswer with one number (unit: g).",
    ]


def test_a_stopped_job_goes_on_without_paying_twice(run, server, tmp_path):
    server.fault = lambda number: 401 if number == 20 else None
    message = run("predict").error
    assert "Nothing was scored" in message
    assert not (tmp_path / "p.json").exists()
    assert len(server.requests) < 30
    assert "Going on with a stopped job" in run("predict").err
    assert len(server.requests) == 36 + 1
    assert 1 < server.most_open <= 4
    found = json.loads((tmp_path / "p.json").read_text())
    assert (len(found), found[0]["score"]) == (36, None)
    assert run("predict", "--request_options", '{"temperature": null, "seed": 1}').code == 0
    assert len(server.requests) == 2 * 36 + 1
    assert server.requests[-1][1].keys() == {"model", "messages", "seed", "max_tokens"}


@pytest.mark.parametrize(
    ("fault", "message", "tries"),
    [
        (429, "Lower --concurrency", 6),
        (500, "status 500", 6),
        (401, "Set ISVQA_API_KEY", 1),
        (404, "usually ends in /v1", 1),
        (400, "If it refuses the photos", 1),
        (413, "Lower --image_size", 1),
        ("page", "did not reply with a chat completion", 1),
    ],
)
def test_each_failure_gets_its_message_and_no_report(run, server, tmp_path, fault, message, tries):
    server.fault = lambda number: fault
    result = run("report", "--concurrency", 1)
    assert message in result.error
    assert "validation.csv, row 2" in result.error
    assert KEY not in result.err
    assert len(server.requests) == tries
    assert not (tmp_path / "r.html").exists()


def test_a_timeout_and_a_closed_port_are_told_apart(server, rooms, tmp_path, monkeypatch):
    monkeypatch.setattr("isvqa_hf.auditing.client._RETRIES", 0)
    server.fault = lambda number: "stall"
    with pytest.raises(IsvqaError, match=r"within 0\.1 seconds. Raise --timeout"):
        EndpointPredictor(server.url, "m", timeout=0.1)("what?", rooms / "0_0.png")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(IsvqaError, match="cannot be reached"):
            EndpointPredictor(f"http://127.0.0.1:{closed.getsockname()[1]}", "m")(
                "?", rooms / "0_0.png"
            )


def test_photos_and_keys_go_nowhere_else(run, server, new_server, monkeypatch):
    other = new_server()
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "OPENAI_BASE_URL"):
        monkeypatch.setenv(name, other.url.removesuffix("/v1"))
    for name in ("NO_PROXY", "no_proxy", "ISVQA_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "for-openai-alone")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Mine: for-openai-alone")
    server.fault, server.redirect = lambda number: 307, f"{other.url}/chat/completions"
    assert "redirects" in run("predict").error
    assert not other.requests
    assert "for-openai-alone" not in str(server.requests[0][0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--max_requests", 35], "This takes 36 requests with 72 photos"),
        (["--endpoint", "localhost:1/v1"], "no web address"),
        (["--endpoint", "http://me:secret@127.0.0.1:1/v1"], "Put any key in"),
        (["--max_error", 0.1], "--max_error is for a model that isvqa runs"),
        (["--request_options", "[]"], "no JSON object"),
    ],
)
def test_a_mistake_sends_nothing(run, server, flags, message):
    result = run("predict", *flags)
    assert message in result.error
    assert "secret" not in result.err
    assert not server.requests


def test_a_cache_never_takes_the_place_of_another_file(run, rooms, tmp_path):
    (mine := tmp_path / "mine").write_text("mine")
    assert "another --reply_cache" in run("predict", "--reply_cache", mine).error
    assert mine.read_text() == "mine"


def test_a_photo_goes_small_upright_and_without_its_metadata(server, tmp_path):
    (exif := Image.Exif()).update({0x0112: 6, 0x010F: "a private camera"})
    Image.new("RGB", (3000, 1500)).save(tmp_path / "big.jpg", exif=exif, comment="private")
    server.answer = lambda _, photos: (
        f"{photos[0].size} {dict(photos[0].getexif())} {'comment' in photos[0].info}"
    )
    [found] = EndpointPredictor(server.url, "m")("what?", tmp_path / "big.jpg")
    assert found["answer"] == "(512, 1024) {} False"


def test_a_reply_stays_text(run, isvqa, server, rooms, tmp_path):
    server.answer = lambda *_: f"=1+1 <script>\x1b[2J\n{KEY}"
    assert run("predict", "--table", tmp_path / "t.csv").code == 0
    assert "'=1+1 <script>" in (tmp_path / "t.csv").read_text()
    assert KEY not in (tmp_path / "t.csv").read_text()
    said = isvqa("ask", "m", "what?", rooms / "0_0.png", "--endpoint", server.url).out
    assert said == "=1+1 <script> [2J [key]\n"


def test_a_served_model_is_compared_with_a_local_one(isvqa, server, trained, rooms):
    flags = ["--data", rooms / "validation.csv", "--endpoint", server.url, "--json"]
    server.answer = lambda *_: "Red."
    accuracy = isvqa("compare", trained, "compared", *flags).json["accuracy"]
    assert (accuracy["a"] > 90, accuracy["b"]) == (True, pytest.approx(100 / 3))
    assert len(server.requests) == 36


def test_a_function_is_named_on_the_command_line(isvqa, rooms, tmp_path):
    (file := tmp_path / "my_system.py").write_text(
        "def size(question, photos):\n    return f'{question} {len(photos)}', 0.25\n"
        "def broken(question, photos):\n    return 3\n"
    )
    assert isvqa("ask", f"{file}:size", "what?", rooms / "0_0.png").out == "0.250  what? 1\n"
    assert "the function returned 3" in isvqa("ask", f"{file}:broken", "?", rooms / "0_0.png").error
    assert "has no function other" in isvqa("ask", f"{file}:other", "?", rooms / "0_0.png").error


def test_exported_probes_give_the_report_that_running_the_system_gives(isvqa, rooms, tmp_path):
    data = ["--data", rooms / "validation.csv"]
    counts = isvqa("probes", *data, "--output", table := tmp_path / "probes.jsonl", "--json").json
    assert {"plain", "swapped", "zeroed", "reordered", "added_1"} <= counts["questions"].keys()
    asked = read_examples(table)
    assert not any(example.answers for example in asked)
    found = [
        {
            "question_id": e.question_id,
            "answer": read_wall(e.question, [p and Image.open(p) for p in e.images]),
        }
        for e in reversed(asked)
    ]
    (answers := tmp_path / "answers.json").write_text(json.dumps(found))
    flags = ["--probe_predictions", answers, *data, "--output", tmp_path / "r.html"]
    figures, direct = (
        isvqa("report", *flags, "--json").json,
        audit(read_wall, read_examples(data[1])),
    )
    assert figures["verdict"]["reason"] == direct.verdict.reason
    assert {name: row["after"]["value"] for name, row in figures["set_probes"].items()} == {
        name: shift.after.value for name, shift in direct.set_probes.items()
    }
    answers.write_text(json.dumps(found[1:]))
    assert "without a prediction: 1" in isvqa("report", *flags).error
