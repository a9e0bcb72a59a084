"""What the local pages share: their files, and reading and refusing a request."""

import asyncio
import io
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from pydantic import TypeAdapter, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from isvqa_hf.data.photos import Photo, open_photo
from isvqa_hf.errors import IsvqaError
from isvqa_hf.utils.files import parse_json

_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
_SHOWN_SIDE = 1600
_REFUSED = IsvqaError, HTTPException, ClientDisconnect, RequestValidationError, ValidationError

Shape = TypeVar("Shape")


def local_app(page: str, **options: Any) -> FastAPI:
    """`page` names the files in pages/, and `options` are FastAPI's."""
    # FastAPI's own pages would load scripts from elsewhere, and its exporter would send there.
    app = FastAPI(
        docs_url=None,
        redoc_url=None,
        telemetry={"auto_configure": False},
        exception_handlers=dict.fromkeys(_REFUSED, _refusal),
        **options,
    )
    names = (f"{page}.js", "common.js", "common.css", f"{page}.css")
    files = {"/": f"{page}.html"} | {f"/{name}": name for name in names}

    def file(request: Request) -> Response:
        path = Path(__file__).with_name("pages") / files[request.url.path]
        headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
        return FileResponse(path, headers=headers)

    for url in files:
        app.get(url, include_in_schema=False)(file)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded, even while it is busy. It needs no token."""
        return {"status": "ok"}

    return app


async def on(thread: Executor, work: Callable[..., Any], *args: Any) -> Any:
    return await asyncio.wrap_future(thread.submit(work, *args))


def json_reply(content: Any, status: int = 200) -> Response:
    return Response(json.dumps(content), status, {"Cache-Control": "no-store"}, "application/json")


def with_named_regions(answer: Mapping[str, Any]) -> dict[str, Any]:
    """JSON would give each region as a bare list."""
    regions = [region._asdict() for region in answer.get("regions", ())]
    return {**answer, "regions": regions} if "regions" in answer else dict(answer)


def photo_reply(photo: Photo, is_whole: bool = False) -> Response:
    """The photo as every model here reads it: upright, in eight bits, and on white."""
    image = open_photo(photo, needed_side=None if is_whole else _SHOWN_SIDE // 2)
    if not is_whole:
        image.thumbnail((_SHOWN_SIDE, _SHOWN_SIDE))
    image.info.clear()
    image.save(buffer := io.BytesIO(), "JPEG", quality=95 if is_whole else 90, subsampling=0)
    headers = {
        "Cache-Control": "private, max-age=600",
        "Cross-Origin-Resource-Policy": "same-origin",
    }
    return Response(buffer.getvalue(), headers=headers, media_type="image/jpeg")


async def read_json(request: Request, most: int) -> Any:
    require_length(request, most)
    try:
        return parse_json((await request.body()).decode(), "The request")
    except UnicodeError as error:
        raise IsvqaError("The request is not UTF-8. Send JSON, or a form with files.") from error


def require_length(request: Request, most: int) -> None:
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or "transfer-encoding" in request.headers:
        raise HTTPException(411, "The request has no Content-Length. Send it whole.")
    if int(length) > most:
        raise HTTPException(413, f"The request has over {most:,} bytes. Send smaller photos.")


def validated(shape: type[Shape], content: Any) -> Shape:
    adapter: TypeAdapter[Shape] = _adapter(shape)
    return adapter.validate_python(content)


_adapter: Callable[[Any], Any] = cache(TypeAdapter)


async def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_reply({"error": error.detail}, error.status_code)
    if isinstance(error, RequestValidationError | ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))[:100] or "body"
        return json_reply({"error": f"The request's {place}: {first['msg']}."}, 400)
    return json_reply({"error": str(error)}, 400)
