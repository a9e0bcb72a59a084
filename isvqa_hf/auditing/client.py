"""One request to an OpenAI-compatible server, and one clear message for each way it can fail."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

import openai

from isvqa_hf.errors import IsvqaError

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


class ChatClient:
    def __init__(self, url: str, model: str, options: Mapping[str, Any], timeout: float) -> None:
        scheme, host = _checked(url)
        self.url = url.rstrip("/").removesuffix("/chat/completions")
        self.model, self.options, self.timeout = model, dict(options), timeout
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

    def reply(self, message: Any, place: str) -> str:
        """The text of the reply, which is never empty. `place` is the question's, for messages."""
        for _ in range(_TRIES_FOR_TEXT):
            try:
                completion = self._client.chat.completions.create(
                    model=self.model, messages=[message], extra_body=self.options
                )
                said = completion.choices[0].message if completion.choices else None
                text = said and (said.content or said.refusal)
            except openai.APIError as error:
                # Not chained, because the error holds the request and with it the key.
                raise IsvqaError(f"{place}: {self.url} {self._failure(error)}") from None
            except (AttributeError, TypeError, ValueError):
                raise IsvqaError(
                    f"{place}: {self.url} did not reply with a chat completion. {_REMEDIES[404]}"
                ) from None
            if isinstance(text, str) and text.strip():
                return self._without_key(text)
        raise IsvqaError(
            f"{place}: {self.url} returned nothing, {_TRIES_FOR_TEXT} times. If the model reasons "
            "before it answers, raise --max_new_tokens."
        )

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
