"""Asking a model behind an OpenAI-compatible server."""

import base64
import hashlib
import io
import json
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from PIL import Image
from tqdm.auto import tqdm

from isvqa_hf.auditing.client import ChatClient, Completion
from isvqa_hf.data.checks import photo_places
from isvqa_hf.data.photos import Photo, photo_keys
from isvqa_hf.errors import IsvqaError, cause_of
from isvqa_hf.inference.prompts import REASONING_TOKENS, Prompting, user_message
from isvqa_hf.inference.protocol import Explanation
from isvqa_hf.inference.writers import Writer, read_reply
from isvqa_hf.records import Example
from isvqa_hf.utils.caches import cache_folder
from isvqa_hf.utils.files import PathLike
from isvqa_hf.utils.model_folder import require_known_version

logger = logging.getLogger(__name__)

_VERSION = 2
_APPLICATION = int.from_bytes(b"isvq")  # SQLite's mark for whose file it is.
_HOURS_KEPT = 24


class ReplyCache:
    """The replies of jobs that have not ended. Threads may share it.

    The model behind a name can change, so a reply goes when its job ends, or after a day. Its key
    is a hash of the request, so the file holds no photo, question or key.
    """

    def __init__(self, path: PathLike | None = None) -> None:
        self.path = Path(path or cache_folder("replies") / "replies.sqlite").expanduser()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self._open() as file:
            file.execute("BEGIN IMMEDIATE")
            if file.execute("SELECT 1 FROM sqlite_master").fetchone():
                if file.execute("PRAGMA application_id").fetchone() != (_APPLICATION,):
                    raise IsvqaError(
                        f"{self.path} is no cache of replies. Choose another --reply_cache."
                    )
                [version] = file.execute("PRAGMA user_version").fetchone()
                require_known_version(version, _VERSION, str(self.path))
            # Version 1's table does not say how old its replies are, so it is never read.
            file.execute(
                "CREATE TABLE IF NOT EXISTS unfinished "
                "(request TEXT PRIMARY KEY, reply TEXT, fault TEXT, time REAL)"
            )
            file.execute(f"PRAGMA application_id = {_APPLICATION}")
            file.execute(f"PRAGMA user_version = {_VERSION}")

    def known(self, requests: set[str]) -> dict[str, Completion]:
        with self._open() as file:
            oldest = time.time() - 3600 * _HOURS_KEPT
            file.execute("DELETE FROM unfinished WHERE time < ?", [oldest])
            query = "SELECT reply, fault FROM unfinished WHERE request = ?"
            return {r: Completion(*row) for r in requests for row in file.execute(query, [r])}

    def add(self, request: str, reply: Completion) -> None:
        with self._open() as file:
            row = [request, *reply, time.time()]
            file.execute("INSERT OR REPLACE INTO unfinished VALUES (?, ?, ?, ?)", row)

    def forget(self, requests: Iterable[str]) -> None:
        with self._open() as file:
            file.executemany("DELETE FROM unfinished WHERE request = ?", zip(requests))

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=60)) as file, file:
                file.execute("PRAGMA auto_vacuum = FULL")  # So that the file shrinks again.
                yield file
        except sqlite3.Error as error:
            raise IsvqaError(
                f"{self.path} cannot keep the replies ({cause_of(error)}). "
                "Make room, or choose another --reply_cache."
            ) from error


def jpeg_to_send(image: Image.Image) -> bytes:
    # Saving keeps its settings on the image, which threads share.
    image.copy().save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


class EndpointPredictor(Writer):
    """Every question gets a reply, which may be unusable, or the call fails.

    Args:
        url: The address that ends where `/chat/completions` begins, such as `http://host/v1`.
        model: The server's name for the model.
        prompting: Changes to how it is asked: any of the fields of `Prompting`.
        request_options: Further fields for each request. None takes one of ours out.
        concurrency: The most requests that are open at a time.
        timeout: The seconds to wait for a reply.
        max_requests: Refuse, before sending any, a job that needs more.
        reply_cache: The file for a stopped job's replies (default: in the Hugging Face cache).
    """

    when_done: list[Callable[[], None]] | None = None
    """For a job of several calls: what its caller runs when all of it has succeeded."""

    def __init__(
        self,
        url: str,
        model: str,
        *,
        prompting: Mapping[str, Any] | None = None,
        request_options: Mapping[str, Any] | None = None,
        concurrency: int = 4,
        timeout: float = 600,
        max_requests: int | None = None,
        reply_cache: PathLike | None = None,
    ) -> None:
        super().__init__()
        self.prompting = Prompting(**{"max_new_tokens": REASONING_TOKENS, **(prompting or {})})
        defaults = {"temperature": 0, "max_tokens": self.prompting.max_new_tokens}
        self.client = ChatClient(url, model, defaults, request_options or {}, timeout)
        self._settings = self.client.url, model, defaults, request_options
        self.concurrency, self.max_requests = concurrency, max_requests
        self.cache = ReplyCache(reply_cache)

    def answer_set(
        self,
        questions: Sequence[Example],
        photos: Sequence[Photo | None],
        top_k: int,
        explains: bool,
    ) -> list[Explanation]:
        with ThreadPoolExecutor(self.concurrency) as pool:
            shown = self.shown(photos)
            replies = list(pool.map(partial(self._reply, shown=shown), questions))
        return list(map(_explained, questions, replies))

    def write_all(
        self, examples: Sequence[Example], region_store: PathLike | None, batch_size: int | None
    ) -> list[Explanation]:
        keys = photo_keys(photo_places(examples))
        requests = [self._name_of(asked, keys) for asked in examples]
        replies = self.cache.known(set(requests))
        todo: dict[str, Example] = {}
        for request, asked in zip(requests, examples, strict=True):
            if request not in replies:
                todo.setdefault(request, asked)
        self._announce(list(todo.values()), len(replies))
        replies |= self._send(todo)
        if self.when_done is None:
            self.cache.forget(replies)
        else:
            self.when_done.append(partial(self.cache.forget, list(replies)))
        return list(map(_explained, examples, map(replies.__getitem__, requests)))

    def _name_of(self, asked: Example, keys: Mapping[str, str]) -> str:
        """A hash of all that decides the reply."""
        photos = [photo and keys[photo] for photo in asked.images]
        parts = self._settings, self.prompting.image_size, self.wording(asked), photos
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()

    def _announce(self, todo: Sequence[Example], known: int) -> None:
        photos = sum(photo is not None for asked in todo for photo in asked.images)
        plan = f"{len(todo):,} requests with {photos:,} photos to {self.client.url}"
        if self.max_requests is not None and len(todo) > self.max_requests:
            raise IsvqaError(
                f"This takes {plan}, and --max_requests is {self.max_requests:,}. None was sent. "
                "Raise it, or ask fewer questions."
            )
        if known:
            logger.warning(
                "Going on with a stopped job, and its %s replies. If the model has changed since, "
                "stop and delete %s.",
                f"{known:,}",
                self.cache.path,
            )
        logger.info("Making %s.", plan)

    def _send(self, todo: Mapping[str, Example]) -> dict[str, Completion]:
        """After a failure or Ctrl-C, the open requests still reach the cache, and no more begin."""
        stopped, replies = Event(), {}

        def send(request: str) -> None:
            if stopped.is_set():
                return
            try:
                replies[request] = self._reply(todo[request], self.shown(todo[request].images))
                self.cache.add(request, replies[request])
            except BaseException:
                stopped.set()
                raise

        try:
            with ThreadPoolExecutor(self.concurrency) as pool:
                try:
                    jobs = as_completed([pool.submit(send, request) for request in todo])
                    for job in tqdm(jobs, "Asking", len(todo), unit="request", delay=1, leave=None):
                        job.result()
                finally:
                    stopped.set()
        except IsvqaError as error:
            raise IsvqaError(
                f"{error} Nothing was scored. The {len(replies):,} new replies are kept for a day, "
                "and the same command goes on from there."
            ) from None
        return replies

    def _reply(self, asked: Example, shown: Sequence[Image.Image | None]) -> Completion:
        message = user_message(self.wording(asked), shown, _image_part)
        pixels = sum(image.width * image.height for image in shown if image)
        return self.client.reply(message, pixels, asked.source)


def _image_part(image: Image.Image) -> dict[str, Any]:
    address = f"data:image/jpeg;base64,{base64.b64encode(jpeg_to_send(image)).decode()}"
    return {"type": "image_url", "image_url": {"url": address}}


def _explained(asked: Example, reply: Completion) -> Explanation:
    return read_reply(reply.text, asked, fault=reply.fault)
