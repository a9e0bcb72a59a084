"""An OpenAI-compatible server that reads the rooms' walls, and fails as it is told to."""

import base64
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from conftest import COLORS
from PIL import Image


def read_wall(question, photos):
    """The first photo is the left wall, and the last one the right."""
    shown = [photo for photo in photos if photo]
    pixel = np.array(shown[-("right" in question.partition("\n")[0])].getpixel((9, 9)))
    return min(COLORS, key=lambda name: np.abs(pixel - COLORS[name]).sum())


class ChatServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.answer, self.redirect = [], read_wall, None
        # From a request's number, its fault: a status, "empty", "page", "stall" or None.
        self.fault = lambda number: None
        # From a request's body, the error of a server that does not take it.
        self.objection = lambda body: None
        self.is_ollama, self.photos_in_context = False, 64
        self.lock, self.open, self.most_open = threading.Lock(), 0, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *args):
        pass  # A client that timed out has hung up.


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            fault = server.fault(len(server.requests))
            server.requests.append((self.headers, body))
            server.open += 1
            server.most_open = max(server.most_open, server.open)
        threading.Event().wait(0.5 if fault == "stall" else 0.003)
        with server.lock:
            server.open -= 1
        if self.path != "/v1/chat/completions":
            fault = 404
        if isinstance(fault, int):  # As some servers do, it repeats the key.
            return self.send(fault, {"error": {"message": f"No: {self.headers['Authorization']}"}})
        if fault == "page":
            return self.send(200, "<html>", "text/html")
        if objection := server.objection(body):
            return self.send(*objection)
        *parts, question = body["messages"][0]["content"]
        addresses = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        photos = [Image.open(io.BytesIO(base64.b64decode(a.partition(",")[2]))) for a in addresses]
        photos = photos[-server.photos_in_context :]
        said = "" if fault == "empty" else server.answer(question["text"], photos)
        # A dictionary holds the message's fields, and perhaps the reason why it ends.
        message = {"role": "assistant"} | (said if isinstance(said, dict) else {"content": said})
        reason, limit = message.pop("reason", "stop"), body.get("max_tokens", 10**9)
        if isinstance(said, str) and len(said) > 4 * limit:
            reason, message["content"] = "length", said[: 4 * limit]
        reply = {
            "object": "chat.completion",
            "choices": [{"index": 0, "finish_reason": reason, "message": message}],
            "usage": {"prompt_tokens": 20 + 768 * len(photos)},
            "system_fingerprint": "fp_ollama" if server.is_ollama else None,
        }
        return self.send(200, reply)

    def send(self, status, content, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Retry-After-Ms", "1")
        if self.server.redirect:
            self.send_header("Location", self.server.redirect)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *args):
        pass
