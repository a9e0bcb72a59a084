"""The web application."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from isvqa_hf.errors import IsvqaError
from isvqa_hf.inference.protocol import Predictor
from isvqa_hf.serving.requests import Asking, read_request

_PAGE_FILES = {"/": "page.html", "/page.css": "page.css", "/page.js": "page.js"}
_POLICY = "default-src 'self'; img-src blob: data:; frame-ancestors 'none'"


def create_app(predictor: Predictor, address: str = "127.0.0.1") -> Starlette:
    """`address` is the one that is listened on."""
    worker = ThreadPoolExecutor(1)  # One at a time: torch uses every core, and memory stays flat.

    def answer(asking: Asking) -> dict[str, Any]:
        found = predictor.explain(asking.question, asking.read_photos(), asking.top_k)
        return found._asdict() | {"regions": [region._asdict() for region in found.regions]}

    async def ask(request: Request) -> Response:
        if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
            raise HTTPException(403, "Another site's page may not ask.")
        try:
            asking = await read_request(request)
            return _json(await asyncio.wrap_future(worker.submit(answer, asking)))
        finally:
            await request.close()

    def page(request: Request) -> Response:
        path = Path(__file__).with_name(_PAGE_FILES[request.url.path])
        return FileResponse(path, headers={"Content-Security-Policy": _POLICY})

    # A web page could otherwise point its own name at this machine, and read the answers.
    hosts = ["localhost", address, f"[{address}]"] if ip_address(address).is_loopback else ["*"]
    return Starlette(
        routes=[Route("/ask", ask, methods=["POST"]), *(Route(url, page) for url in _PAGE_FILES)],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=hosts)],
        exception_handlers=dict.fromkeys([IsvqaError, HTTPException, ClientDisconnect], _refusal),
    )


def _refusal(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code)
    return _json({"error": str(error)}, 400)


def _json(content: dict[str, Any], status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
