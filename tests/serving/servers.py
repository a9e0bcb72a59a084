"""Running an application on loopback inside the test's process, and sending it requests."""

import base64
import json
import socket
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from types import SimpleNamespace

import uvicorn

from isvqa_hf.serving.guards import guarded


@contextmanager
def running(app, token=None, **options):
    config = uvicorn.Config(guarded(app, "127.0.0.1", token), log_config=None, **options)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")
        finally:
            server.should_exit = True
            thread.join()


def send(server, body, headers=None, path="/ask"):
    connection = HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.request("GET" if body is None else "POST", path, body, headers or {})
    with connection.getresponse() as response:
        content = response.read()
    connection.close()
    return response.status, json.loads(content) if content.startswith(b"{") else content


def as_json(question, photos, **more):
    images = [base64.b64encode(p).decode() if isinstance(p, bytes) else p for p in photos]
    asked = {} if question is None else {"question": question}
    return json.dumps({**asked, "images": images, **more}).encode(), {}


def as_form(question, photos, *more):
    body, asked = b"", [] if question is None else [("question", question)]
    for name, value in [*asked, *more, *(("images", photo) for photo in photos)]:
        file = '; filename="../x"' if isinstance(value, bytes) else ""
        body += f'--edge\r\nContent-Disposition: form-data; name="{name}"{file}\r\n\r\n'.encode()
        body += (value if file else value.encode()) + b"\r\n"
    return body + b"--edge--\r\n", {"Content-Type": "multipart/form-data; boundary=edge"}


@contextmanager
def opened(browser, url, width=1280, height=800, **options):
    """A page that must raise no error, fit its width and load nothing from another host."""
    page = browser.new_page(viewport={"width": width, "height": height}, **options)
    urls, troubles = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: troubles.append(error))
    page.goto(url)
    try:
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert all(own.removeprefix("blob:").startswith(url) for own in urls)
        assert not troubles
    finally:
        page.close()
