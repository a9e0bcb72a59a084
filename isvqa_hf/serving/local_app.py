"""What the local pages share: their files, and reading and refusing a request."""

import base64
import io
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from starlette.applications import Starlette
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from isvqa_hf.data.photos import Photo, open_photo
from isvqa_hf.errors import IsvqaError
from isvqa_hf.limits import (
    MAX_IMAGES_PER_SET,
    MAX_JSON_REQUEST_BYTES,
    MAX_OPTIONS,
    MAX_REQUEST_BYTES,
)
from isvqa_hf.records import check_image_set, check_question
from isvqa_hf.utils.files import parse_json

_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
_SHOWN_SIDE = 1600


def local_app(page: str, routes: Sequence[Route]) -> Starlette:
    """`page` names the files in pages/."""
    names = (f"{page}.js", "common.js", "common.css", f"{page}.css")
    files = {"/": f"{page}.html"} | {f"/{name}": name for name in names}

    def file(request: Request) -> Response:
        path = Path(__file__).with_name("pages") / files[request.url.path]
        return FileResponse(path, headers={"Content-Security-Policy": _POLICY})

    return Starlette(
        routes=[*routes, *(Route(url, file) for url in files)],
        exception_handlers=dict.fromkeys([IsvqaError, HTTPException, ClientDisconnect], _refusal),
    )


def own_route(path: str, endpoint: Any, method: str = "GET") -> Route:
    async def guarded(request: Request) -> Response:
        try:
            return await endpoint(request)
        finally:
            await request.close()

    return Route(path, guarded, methods=[method])


def json_reply(content: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(content), status, {"Cache-Control": "no-store"}, "application/json")


def photo_reply(photo: Photo) -> Response:
    """The photo as every model here reads it: upright, in eight bits, and on white."""
    image = open_photo(photo, needed_side=_SHOWN_SIDE // 2)
    image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    image.info.clear()
    image.save(buffer := io.BytesIO(), "JPEG", quality=90)
    headers = {
        "Cache-Control": "private, max-age=600",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    return Response(buffer.getvalue(), headers=headers, media_type="image/jpeg")


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code)
    return json_reply({"error": str(error)}, 400)


_MOST_FIELDS = 8 + MAX_OPTIONS


@dataclass(frozen=True)
class Asking:
    question: str
    photos: list[bytes | BinaryIO | None]  # An upload waits on the disk until its turn.
    top_k: int
    options: list[str]

    def read_photos(self) -> list[bytes | None]:
        return [p if p is None or isinstance(p, bytes) else p.read() for p in self.photos]


async def read_request(request: Request) -> Asking:
    """From a form with files, or from JSON with base64. Closing the request deletes its files."""
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        form = await _read_form(request)
        return _checked(dict(form) | {"options": form.getlist("options")}, _uploads(form))
    body = await read_json(request, MAX_JSON_REQUEST_BYTES)
    if not isinstance(body, dict) or not isinstance(body.get("images"), list):
        raise IsvqaError('Send {"question": "...", "images": [...]}, with each photo in base64.')
    check_image_set(body["images"], "The request")
    return _checked(body, [None if text is None else _decoded(text) for text in body["images"]])


async def read_photo(request: Request) -> BinaryIO:
    if len(uploads := _uploads(await _read_form(request))) != 1:
        raise IsvqaError("Send one photo, as the file `images` of a form.")
    return uploads[0]


async def read_json(request: Request, most: int) -> Any:
    _require_length(request, most)
    try:
        return parse_json((await request.body()).decode(), "The request")
    except UnicodeError as error:
        raise IsvqaError("The request is not UTF-8. Send JSON, or a form with files.") from error


async def _read_form(request: Request) -> FormData:
    _require_length(request, MAX_REQUEST_BYTES)
    return await request.form(max_files=MAX_IMAGES_PER_SET, max_fields=_MOST_FIELDS)


def _require_length(request: Request, most: int) -> None:
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise HTTPException(411, "The request has no Content-Length. Send it whole.")
    if int(length) > most:
        raise HTTPException(413, f"The request has over {most:,} bytes. Send smaller photos.")


def _uploads(form: FormData) -> list[Any]:
    uploads = form.getlist("images")
    if not all(isinstance(upload, UploadFile) for upload in uploads):
        raise IsvqaError("Send the photos themselves as files. No path or address is opened.")
    return [upload.file for upload in uploads if isinstance(upload, UploadFile)]


def _decoded(text: Any) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (ValueError, TypeError) as error:
        raise IsvqaError("Send each photo in base64. No path or address is opened.") from error


def _checked(fields: dict[str, Any], photos: list[Any]) -> Asking:
    question, top_k = fields.get("question"), str(fields.get("top_k", 5))
    if not isinstance(question, str):
        raise IsvqaError('The request has no "question". Add one, as text.')
    check_question(question, "The request")
    check_image_set(photos, "The request")
    if not top_k.isdecimal() or len(top_k) > 9:
        raise IsvqaError("top_k is no whole number. Give one from 1.")
    options = fields.get("options") or []
    if not (isinstance(options, list) and all(isinstance(option, str) for option in options)):
        raise IsvqaError("options is no list of text. Give one, or leave it out.")
    return Asking(question, photos, int(top_k), options)
