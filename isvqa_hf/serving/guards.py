"""Who may use a local page: this machine alone, or whoever has the link with its token."""

import os
import secrets
from ipaddress import ip_address

from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

TOKEN_VARIABLE = "ISVQA_TOKEN"


def token_for(address: str) -> str | None:
    """The user's own, or else a new one if other machines can reach the address."""
    if own := os.environ.get(TOKEN_VARIABLE, "").strip():
        return own
    return None if ip_address(address).is_loopback else secrets.token_hex(24)


def guarded(app: ASGIApp, address: str, token: str | None) -> ASGIApp:
    """`address` is the one that is listened on."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        instead = _stopped(Request(scope), token) if scope["type"] == "http" else None
        await (instead or app)(scope, receive, send)

    if token:
        return checked
    # A web page could otherwise point its own name at this machine, and read the answers.
    return TrustedHostMiddleware(checked, ["localhost", address, f"[{address}]"])


def _stopped(request: Request, token: str | None) -> Response | None:
    """The reply to a request that does not reach the application."""
    path = request.scope["path"]
    if path == "/health":
        return None
    if path != "/" and _is_from_another_site(request):
        return JSONResponse({"error": "Another site's page may not ask."}, 403)
    if not token:
        return None

    # Cookies do not tell ports apart, and `serve` and `label` may run side by side.
    cookie = f"isvqa-token-{request.scope['server'][1]}"
    in_link = request.query_params.get("token")
    in_header = request.headers.get("authorization", "").partition(" ")[2]
    given = in_link or in_header or request.cookies.get(cookie, "")
    if not secrets.compare_digest(given.encode(), token.encode()):
        error = "This needs its token. Open the whole link that the command printed."
        return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
    if not (in_link and path == "/"):
        return None
    # The token leaves the address bar, where others might see it.
    response = RedirectResponse("./", 303)
    response.set_cookie(cookie, token, httponly=True, samesite="lax")
    return response


def _is_from_another_site(request: Request) -> bool:
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if site:
        return site in ("cross-site", "same-site")
    # Over plain HTTP, browsers name the site only to loopback addresses.
    return origin is not None and origin.partition("://")[2] != request.headers.get("host")
