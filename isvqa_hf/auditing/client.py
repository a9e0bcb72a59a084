"""One request to an OpenAI-compatible server, and one clear message for each way it can fail."""

import logging
import os
import re
from collections.abc import Mapping
from threading import Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import openai

from isvqa_hf.errors import IsvqaError
from isvqa_hf.replies import Unusable

logger = logging.getLogger(__name__)

KEY_VARIABLE = "ISVQA_API_KEY"
_RETRIES = 5  # The client waits longer before each, and as long as a server asks it to.
_TRIES_FOR_TEXT = 3
_PLAIN_HEADERS = ("host", "accept", "connection", "content-", "user-agent")
_REMEDIES = {
    401: f"Set {KEY_VARIABLE} to your key.",
    403: f"Check that the key in {KEY_VARIABLE} may use this model.",
    404: "Check the model's name and the address, which usually ends in /v1.",
    413: "Lower --image_size.",
    429: "It limits the rate of requests. Lower --concurrency, or try again later.",
}
_REFUSED = "If it refuses the photos, lower --image_size. If a field, see --request_options."
_FAULTS: dict[str, Unusable] = {
    "length": "cut off",
    "model_length": "cut off",  # Mistral's, for a full context.
    "content_filter": "filtered",
}
# In the error of OpenAI, Azure or Alibaba about one request's photos or words.
_FILTERED = re.compile(r"content[ _]?(?:filter|policy)|safety system|data_?inspection", re.I)
_LIMITS = ("max_tokens", "max_completion_tokens")
_OLLAMA = "fp_ollama"  # Its `system_fingerprint`.


class Completion(NamedTuple):
    text: str
    fault: Unusable | None = None


class ChatClient:
    """Threads may share it.

    Args:
        defaults: Our own fields of a request. One that the server refuses is changed or left out.
        options: The user's fields, which are sent as they are. None takes one of ours out.
    """

    def __init__(
        self,
        url: str,
        model: str,
        defaults: Mapping[str, Any],
        options: Mapping[str, Any],
        timeout: float,
    ) -> None:
        scheme, host = _checked(url)
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        self.model, self.timeout = model, timeout
        self.options = {name: value for name, value in options.items() if value is not None}
        taken = {*options, *(_LIMITS if options.keys() & _LIMITS else ())}
        self._defaults = {name: value for name, value in defaults.items() if name not in taken}
        self._lock = Lock()
        self._sizes_that_fit: set[tuple[int, int]] = set()
        # OpenAI's key and account, which the client would read by itself, are for no other server.
        is_openai = (scheme, host) == ("https", "api.openai.com")
        variables = [KEY_VARIABLE, *["OPENAI_API_KEY"] * is_openai]
        self._key = next(filter(None, (os.environ.get(v, "").strip() for v in variables)), "")
        if not (self._key.isascii() and self._key.isprintable()):
            raise IsvqaError(f"The key holds a character that no key has. Set {KEY_VARIABLE} anew.")
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=_RETRIES,
            timeout=timeout,
            # A redirect would take the photos elsewhere, and so would a proxy without TLS.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                trust_env=scheme == "https",
                event_hooks={"request": [] if is_openai else [self._keep_own_headers]},
            ),
        )

    def _keep_own_headers(self, request: Any) -> None:
        for name in [name for name in request.headers if not name.startswith(_PLAIN_HEADERS)]:
            del request.headers[name]
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"

    def reply(self, message: Any, pixels: int, place: str) -> Completion:
        """`pixels` are those of all the photos. `place` is the question's, for messages."""
        try:
            for _ in range(_TRIES_FOR_TEXT):
                completion = self._completion(message)
                if getattr(completion, "system_fingerprint", None) == _OLLAMA:
                    self._require_every_photo(message, pixels, completion, place)
                text, fault = _read(completion)
                if fault or text.strip():
                    return Completion(self._without_key(text), fault)
        except openai.APIError as error:
            if _is_about_the_request(error) and _FILTERED.search(str(error.body)):
                return Completion("", "filtered")
            # Not chained, because the error holds the request and with it the key.
            raise IsvqaError(f"{place}: {self.url} {self._failure(error)}") from None
        except IsvqaError:
            raise
        except (AttributeError, TypeError, ValueError):
            raise IsvqaError(
                f"{place}: {self.url} did not reply with a chat completion. {_REMEDIES[404]}"
            ) from None
        return Completion("", "refused")

    def _completion(self, message: Any, **changes: Any) -> Any:
        while True:
            sent = self._defaults
            try:
                return self._client.chat.completions.create(
                    model=self.model, messages=[message], extra_body=sent | self.options | changes
                )
            except openai.APIError as error:
                if not (_is_about_the_request(error) and self._gives_way(sent, str(error.body))):
                    raise

    def _gives_way(self, sent: dict[str, Any], complaint: str) -> bool:
        """Change a default that the server names. No two kinds of server take the same ones.

        Ollama and Mistral know only `max_tokens`, OpenAI's reasoning models only its successor
        and their own temperature, and vLLM refuses a limit that its context cannot hold.
        """
        is_too_long = "context length" in complaint
        named = [name for name in sent if name in complaint or (is_too_long and name in _LIMITS)]
        with self._lock:
            if named and sent is self._defaults:  # Otherwise another thread has changed them.
                self._defaults = {name: v for name, v in sent.items() if name not in named}
                if _LIMITS[0] in named and not is_too_long:
                    self._defaults[_LIMITS[1]] = sent[_LIMITS[0]]
                logger.info("%s refuses %s, which is left out from now on.", self.url, named[0])
        return bool(named)

    def _require_every_photo(self, message: Any, pixels: int, whole: Any, place: str) -> None:
        """Ollama drops what its context cannot hold from the prompt's start, without a word.

        The prompt is then no longer with its first photo than without it.
        """
        parts = message["content"]
        photos = [number for number, part in enumerate(parts) if part["type"] == "image_url"]
        with self._lock:
            if len(photos) < 2 or any(
                len(photos) <= count and pixels <= size for count, size in self._sizes_that_fit
            ):
                return
            fewer = message | {"content": parts[: photos[0]] + parts[photos[0] + 1 :]}
            tokens = self._completion(fewer, max_tokens=1).usage.prompt_tokens
            if 0 < whole.usage.prompt_tokens <= tokens:
                raise IsvqaError(
                    f"{place}: {self.url} drops the first of these {len(photos)} photos, because "
                    "its context cannot hold them all. Start Ollama with a larger "
                    "OLLAMA_CONTEXT_LENGTH, or lower --image_size."
                )
            self._sizes_that_fit.add((len(photos), pixels))

    def _failure(self, error: openai.APIError) -> str:
        if isinstance(error, openai.APITimeoutError):
            return f"did not reply within {self.timeout:g} seconds. Raise --timeout."
        if not isinstance(error, openai.APIStatusError):
            cause = self._quoted(error.__cause__ or error)
            return f"cannot be reached ({cause}). Check the address, and that the server runs."
        if (status := error.status_code) < 400:
            return "redirects, and photos go only to the address that you give. Give the final one."
        said = error.body.get("message", error.body) if isinstance(error.body, dict) else error.body
        remedy = _REMEDIES.get(status, _REFUSED if status < 500 else "Check the server's log.")
        return f"replied with status {status} ({self._quoted(said)}). {remedy}"

    def _quoted(self, words: object) -> str:
        return repr(self._without_key(" ".join(str(words).split()))[:200])

    def _without_key(self, text: str) -> str:
        """Some servers echo it. A short one is a placeholder, and may be a word of an answer."""
        text = text.encode(errors="replace").decode()
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text


def _is_about_the_request(error: openai.APIError) -> bool:
    return isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError)


def _read(completion: Any) -> Completion:
    if not completion.choices:
        return Completion("")
    choice = completion.choices[0]
    content = choice.message and choice.message.content
    if isinstance(content, list):  # Mistral's reasoning comes in parts of another type.
        content = "".join(part.get("text", "") for part in content if part.get("type") == "text")
    if choice.message and choice.message.refusal:
        return Completion("", "refused")
    return Completion(content or "", _FAULTS.get(str(choice.finish_reason).partition(":")[0]))


def _checked(url: str) -> tuple[str, str]:
    """The scheme and the host. A message never repeats the address, in case it holds a secret."""
    try:
        parts = urlsplit(url)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_web = False
    if not is_web:
        raise IsvqaError("--endpoint is no web address. Give one like http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise IsvqaError(f"--endpoint holds more than an address. Put any key in {KEY_VARIABLE}.")
    return parts.scheme, str(parts.hostname)
