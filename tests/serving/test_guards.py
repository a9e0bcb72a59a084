"""The token of `serve` and `label`. Every server here listens on loopback."""

import socket

import pytest
from servers import running, send
from starlette.responses import PlainTextResponse

from isvqa_hf.cli.listening import link_to
from isvqa_hf.serving.guards import token_for


def test_any_address_beyond_loopback_gets_a_new_token(monkeypatch):
    monkeypatch.delenv("ISVQA_TOKEN", raising=False)
    assert [token_for(address) for address in ("127.0.0.1", "::1")] == [None, None]
    tokens = {token_for(address) for address in ("0.0.0.0", "::", "192.0.2.1")}
    assert [len(token) for token in tokens] == [48] * 3
    monkeypatch.setenv("ISVQA_TOKEN", "my own")
    assert token_for("127.0.0.1") == token_for("0.0.0.0") == "my own"


def test_the_link_carries_the_token_and_a_name_that_others_can_open():
    assert link_to("::1", 80, None) == "http://[::1]:80"
    assert link_to("0.0.0.0", 80, "a b") == f"http://{socket.gethostname()}:80/?token=a%20b"


@pytest.fixture(scope="module")
def locked():
    with running(PlainTextResponse("inside"), token="s3 cret", lifespan="off") as server:
        yield server


@pytest.mark.parametrize("path", ["/", "/label.js", "/photo", "/openapi.json", "/?token=é"])
def test_nothing_but_the_health_check_answers_without_the_token(locked, path):
    path = path.replace("é", "%C3%A9")
    for body, headers in [(None, {}), (b"{}", {"Authorization": "Bearer s3"})]:
        status, reply = send(locked, body, headers, path)
        assert (status, "whole link" in reply["error"]) == (401, True)
    assert send(locked, None, path="/health") == (200, b"inside")


def test_a_program_gives_the_token_in_a_header_or_the_address(locked):
    assert send(locked, b"{}", {"Authorization": "Bearer s3 cret"}) == (200, b"inside")
    assert send(locked, b"{}", path="/ask?token=s3%20cret") == (200, b"inside")


def test_a_browser_needs_the_link_once_and_hides_the_token(locked, browser):
    page = browser.new_page()
    assert page.goto(locked.url).status == 401
    page.goto(link_to("127.0.0.1", locked.url.rpartition(":")[2], "s3 cret"))
    assert (page.url, page.inner_text("body")) == (f"{locked.url}/", "inside")
    assert page.evaluate("fetch('decide', {method: 'POST'}).then((r) => r.status)") == 200
    assert page.evaluate("document.cookie") == ""
