"""`isvqa serve`, as its users reach it: over loopback, from a program and from a browser."""

import asyncio
import io
import json
import random
import re
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest
from conftest import QUESTIONS, ROOT
from PIL import Image
from playwright.sync_api import expect
from servers import as_form, as_json, opened, running, send

from isvqa_hf import IsvqaPredictor
from isvqa_hf.cli.listening import ImpatientProtocol


@pytest.fixture(scope="module")
def server(trained):
    command = [sys.executable, "-m", "isvqa_hf", "serve", str(trained), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            yield SimpleNamespace(url=url, process=psutil.Process(process.pid))
        finally:
            process.kill()


def walls(rooms, room):
    return [(rooms / f"{room}_{side}.png").read_bytes() for side in (0, 1)]


@pytest.fixture(scope="module")
def bad_requests(rooms):
    """Each with its status and a part of its message."""
    photo, path, huge = walls(rooms, 0)[0], str(rooms / "0_0.png"), io.BytesIO()
    Image.new("1", (10_001, 10_000)).save(huge, "PNG")
    return [
        (as_json("what?", [path]), 400, "No path or address"),
        (as_form("what?", [path]), 400, "No path or address"),
        (as_json("what?", [photo[:40]]), 400, "photo"),
        (as_form("what?", [b"text"]), 400, "is not a photo"),
        (as_form("what?", [huge.getvalue()]), 400, "100 megapixels"),
        (as_json("what?", [photo] * 65), 400, "limit is 64"),
        (as_form("what?", [photo] * 65), 400, "64"),
        (as_form("what?", []), 400, "no image"),
        (as_form("x" * 100_001, [photo]), 400, "limit is 100,000"),
        (as_json(" ", [photo]), 400, "blank"),
        (as_json(7, [photo]), 400, "question"),
        (as_json("\ud800", [photo]), 400, "UTF-8"),
        (as_form("what?", [photo], ("question", "and?")), 400, "to /checklist"),
        (as_json("what?", [photo], top_k=0), 400, "top_k"),
        ((b"[" * 100 + b"]" * 100, {}), 400, "64 levels"),
        ((b"\xff" + b"[" * 100, {}), 400, "UTF-8"),
        ((b"x", {"Content-Type": "multipart/form-data; boundary=edge"}), 400, ""),
        ((b"", {"Content-Length": str(10**9)}), 413, "smaller photos"),
        ((as_json("what?", [photo])[0], {"Sec-Fetch-Site": "cross-site"}), 403, "Another site"),
    ]


def test_it_listens_on_loopback_alone_and_serves_only_its_page(server):
    addresses = {c.laddr.ip for c in server.process.net_connections()}
    assert addresses == {"127.0.0.1"}
    assert send(server, None, path="/")[0] == 200
    assert send(server, None, {"Host": "other.example"}, path="/")[0] == 400
    assert [send(server, None, path=path)[0] for path in ("/app.py", "/../app.py")] == [404] * 2


def test_the_curl_line_of_the_docs(server, rooms, tmp_path):
    if not shutil.which("curl"):
        pytest.skip("curl is not on the PATH")
    for name, photo in zip(("left.jpg", "right.jpg"), walls(rooms, 7), strict=True):
        (tmp_path / name).write_bytes(photo)
    lines = re.findall("^curl .*7860/ask.*", (ROOT / "docs" / "serving.md").read_text(), re.M)
    words = shlex.split(lines[0].replace("http://127.0.0.1:7860", server.url))
    reply = subprocess.check_output([*words, "--noproxy", "*"], cwd=tmp_path)
    asked = as_json("how many chairs are there?", walls(rooms, 7))
    assert json.loads(reply) == send(server, *asked)[1]


def test_a_taken_port_gets_a_message(server, isvqa, trained):
    assert "another --port" in isvqa("serve", trained, "--port", server.url.split(":")[-1]).error


def test_eight_clients_each_get_their_own_answer_and_memory_stays_flat(
    server, trained, rooms, bad_requests
):
    alone, rng = IsvqaPredictor.from_pretrained(trained, cache_bytes=0), random.Random(0)
    cases = bad_requests * 2
    while len(cases) < 200:
        question, photos = rng.choice(QUESTIONS), walls(rooms, rng.randrange(63))
        request = rng.choice([as_json, as_form])(question, photos)
        cases.append((request, 200, alone(question, photos)))
    rng.shuffle(cases)

    def check(case):
        request, expected_status, expected = case
        status, reply = send(server, *request)
        assert status == expected_status, reply
        if status == 200:
            assert reply["answers"] == [a | {"score": pytest.approx(a["score"])} for a in expected]
        else:
            assert expected in reply["error"]

    memory = []
    for _ in range(3):
        with ThreadPoolExecutor(8) as clients:
            list(clients.map(check, cases))
        memory.append(server.process.memory_info().rss)
    assert memory[-1] - memory[0] < 8e6  # Less than the encoded sets of 400 requests.


STALLS = [
    b"",
    b"POST /ask HTTP/1.1\r\nHost: localhost\r\nContent-",
    b"POST /ask HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n{",
    b"POST /ask HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n"
    b"Content-Type: multipart/form-data; boundary=edge\r\n\r\n--edge\r\n",
]


def test_sixty_four_stalled_uploads_are_dropped_and_serving_goes_on(server, rooms):
    address = "127.0.0.1", int(server.url.split(":")[-1])
    with ExitStack() as stack:
        clients = [stack.enter_context(socket.create_connection(address, 120)) for _ in range(64)]
        for number, client in enumerate(clients):
            client.sendall(STALLS[number % len(STALLS)])
        for client in clients:
            with suppress(ConnectionError):
                while client.recv(4096):  # Until the server hangs up.
                    pass
        assert send(server, *as_form("what?", walls(rooms, 0)))[0] == 200


@pytest.fixture
def hasty_server(monkeypatch):
    """It reads a body, thinks for longer than its patience, and replies with the body's size."""
    monkeypatch.setattr(ImpatientProtocol, "patience", 0.5)

    async def app(scope, receive, send):
        size, message = 0, {"more_body": True}
        while message.get("more_body"):
            size += len((message := await receive()).get("body", b""))
        await asyncio.sleep(1)
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%d" % size})

    with running(app, http=ImpatientProtocol, lifespan="off") as server:
        yield server


def test_a_slow_upload_and_a_slow_model_are_waited_for_but_not_a_trickle(hasty_server):
    def upload(piece, pieces):
        def body():
            for _ in range(pieces):
                threading.Event().wait(0.02)
                yield b"x" * piece

        return send(hasty_server, body(), {"Content-Length": str(piece * pieces)})

    assert upload(1000, 60) == (200, b"60000")
    with pytest.raises(ConnectionError):
        upload(1, 1000)


@pytest.fixture
def page(server, browser):
    with opened(browser, server.url, 375, 700) as page:
        yield page


def add(page, files):
    page.locator("#files").set_input_files(
        [{"name": name, "mimeType": "image/png", "buffer": data} for name, data in files.items()]
    )


def test_in_a_browser_the_checklist_follows_the_photos_as_they_are_reordered(page, rooms):
    expect(page.locator("h1")).to_have_text("Ask model about a set of photos")
    add(page, dict(zip(["<b>left.png", "right.png"], walls(rooms, 7), strict=True)))
    expect(page.locator("#checklist li span")).to_have_text(["green", "blue"])
    expect(page.locator("#checklist .muted")).to_contain_text(["% of 18 right"] * 2)
    page.get_by_role("button", name=f"Show where: {QUESTIONS[1]}").click()
    expect(page.locator("figure").nth(1).locator(".region").first).to_be_visible()
    expect(page.locator(".share").nth(1)).to_contain_text("% of the answer")

    page.get_by_role("button", name="Move right.png earlier").press("Enter")
    expect(page.locator("figcaption")).to_have_text(["1. right.png", "2. <b>left.png"])
    expect(page.get_by_role("button", name="Move right.png earlier")).to_be_focused()
    expect(page.locator("#checklist li span")).to_have_text(["blue", "green"])


def test_in_a_browser_files_show_as_the_model_sees_them_or_are_named(page, tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "10.webp", exif=exif)
    Image.new("I;16", (30, 10)).save(tmp_path / "9.tif")
    for name in ("notes.jpg", ".DS_Store"):
        (tmp_path / name).write_text("text")
    drag = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    chromium = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        chromium.send("Input.dispatchDragEvent", {"type": kind, "x": 50, "y": 50, "data": drag})
    expect(page.get_by_role("alert")).to_have_text(
        re.compile(r"^notes.jpg was not added. It is not a photo[^\n]*$")
    )
    expect(page.locator("figcaption")).to_have_text(["1. 9.tif", "2. 10.webp"])
    size = "(i) => i.decode().then(() => [i.naturalWidth, i.naturalHeight])"
    sizes = f"Promise.all([...document.images].map({size}))"
    assert page.evaluate(sizes) == [[30, 10], [20, 40]]

    (tmp_path / "9.tif").unlink()
    page.get_by_role("textbox", name="Question").fill("how many chairs " * 30)
    page.keyboard.press("Enter")
    expect(page.locator("#answers .warning")).to_contain_text(["is unlike those", "was cut"])
    expect(page.locator("#answers progress")).to_have_count(0)
