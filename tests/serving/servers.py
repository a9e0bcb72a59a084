"""Running an application on loopback inside the test's process, and sending it requests."""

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
