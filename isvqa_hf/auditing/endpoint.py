"""Asking a model behind an OpenAI-compatible server."""

import base64
import hashlib
import io
import json
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

from huggingface_hub import cached_assets_path
from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.auditing.client import ChatClient
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.photos import Photo, photo_keys
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.inference.prompts import Prompting, user_message
from isvqa_hf.inference.protocol import Explanation
from isvqa_hf.inference.writers import Writer, read_reply
from isvqa_hf.records import Example
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.model_folder import require_known_version

_VERSION = 1
_APPLICATION = int.from_bytes(b"isvq")  # SQLite's mark for whose file it is.


class ReplyCache:
    """By a hash of the request, so it holds no photo, question or key. Threads may share it."""

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = Path(
            path or cached_assets_path("isvqa_hf", "replies") / "replies.sqlite"
        ).expanduser()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as file:
            file.execute("BEGIN IMMEDIATE")
            if not file.execute("SELECT 1 FROM sqlite_master").fetchone():
                file.execute("CREATE TABLE replies (request TEXT PRIMARY KEY, reply TEXT)")
                file.execute(f"PRAGMA application_id = {_APPLICATION}")
                file.execute(f"PRAGMA user_version = {_VERSION}")
            if file.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                raise IsvqaError(
                    f"{self.path} is no cache of replies. Choose another --reply_cache."
                )
            require_known_version(
                file.execute("PRAGMA user_version").fetchone()[0], _VERSION, str(self.path)
            )

    def known(self, requests: set[str]) -> dict[str, str]:
        with self._open() as file:
            query = "SELECT request, reply FROM replies WHERE request = ?"
            return dict(row for request in requests for row in file.execute(query, [request]))

    def add(self, request: str, reply: str) -> None:
        with self._open() as file:
            file.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [request, reply])

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as file, file:
                yield file
        except sqlite3.Error as error:
            raise IsvqaError(
                f"{self.path} cannot keep the replies ({cause_of(error)}). "
                "Make room, or choose another --reply_cache."
            ) from error


logger = logging.getLogger(__name__)


def jpeg_to_send(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


class EndpointPredictor(Writer):
    """Every question gets a reply, or the call fails: none is ever left out.

    Args:
        url: The address that ends where `/chat/completions` begins, such as `http://host/v1`.
        model: The server's name for the model.
        prompting: Changes to how it is asked: any of the fields of `Prompting`.
        request_options: Further fields for each request. None takes one of ours out.
        concurrency: The most requests that are open at a time.
        timeout: The seconds to wait for a reply.
        max_requests: Refuse, before sending any, a job that needs more.
        reply_cache: The file that keeps the replies (default: in the Hugging Face cache).
    """

    def __init__(
        self,
        url: str,
        model: str,
        *,
        prompting: Mapping[str, Any] | None = None,
        request_options: Mapping[str, Any] | None = None,
        concurrency: int = 4,
        timeout: float = 120,
        max_requests: int | None = None,
        reply_cache: PathLike | None = None,
    ) -> None:
        super().__init__()
        self.prompting = Prompting(**prompting or {})
        options = {"temperature": 0, "max_completion_tokens": self.prompting.max_new_tokens}
        options |= request_options or {}
        given = {name: value for name, value in options.items() if value is not None}
        self.client = ChatClient(url, model, given, timeout)
        self.concurrency, self.max_requests = concurrency, max_requests
        self.cache = ReplyCache(reply_cache)

    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        return [read_reply(self._reply(asked, photos), asked) for asked in questions]

    def write_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[Explanation]:
        keys, questions = photo_keys(photo_places(examples)), examples
        requests = [self._name_of(asked, keys) for asked in questions]
        replies = self.cache.known(set(requests))
        todo: dict[str, Example] = {}
        for request, asked in zip(requests, questions, strict=True):
            if request not in replies:
                todo.setdefault(request, asked)
        self._announce(list(todo.values()), len(replies))
        replies |= self._send(todo)
        return [
            read_reply(replies[request], asked)
            for asked, request in zip(questions, requests, strict=True)
        ]

    def _name_of(self, asked: Example, keys: Mapping[str, str]) -> str:
        """A hash of all that decides the reply."""
        client, photos = self.client, [photo and keys[str(photo)] for photo in asked.images]
        wording = self.prompting.wording(asked.question, asked.options)
        parts = client.url, client.model, client.options, self.prompting.image_size, wording, photos
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _announce(self, todo: Sequence[Example], known: int) -> None:
        photos = sum(photo is not None for asked in todo for photo in asked.images)
        plan = f"{len(todo):,} requests with {photos:,} photos to {self.client.url}"
        if self.max_requests is not None and len(todo) > self.max_requests:
            raise IsvqaError(
                f"This takes {plan}, and --max_requests is {self.max_requests:,}. None was sent. "
                "Raise it, or ask fewer questions."
            )
        logger.info("Making %s. %s replies are in the cache.", plan, f"{known:,}")

    def _send(self, todo: Mapping[str, Example]) -> dict[str, str]:
        """After a failure or Ctrl-C, the open requests still reach the cache, and no more begin."""
        stopped, replies = Event(), {}

        def send(request: str) -> None:
            if stopped.is_set():
                return
            try:
                replies[request] = self._reply(todo[request], todo[request].images)
                self.cache.add(request, replies[request])
            except BaseException:
                stopped.set()
                raise

        try:
            with ThreadPoolExecutor(self.concurrency) as pool:
                try:
                    jobs = as_completed([pool.submit(send, request) for request in todo])
                    for job in tqdm(jobs, "Asking", len(todo), unit="request", delay=1):
                        job.result()
                finally:
                    stopped.set()
        except IsvqaError as error:
            raise IsvqaError(
                f"{error} Nothing was scored. The {len(replies):,} new replies are kept, and the "
                "same command goes on from there."
            ) from None
        return replies

    def _reply(self, asked: Example, photos: Sequence[Photo | None]) -> str:
        wording = self.prompting.wording(asked.question, asked.options)
        return self.client.reply(user_message(wording, photos, self._image_part), asked.source)

    def _image_part(self, photo: Photo) -> dict[str, Any]:
        jpeg = jpeg_to_send(self.prompting.shown(photo))
        address = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
        return {"type": "image_url", "image_url": {"url": address}}
