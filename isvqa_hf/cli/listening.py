"""What `serve` and `label` share: where a page listens, and running it past stalled clients."""

import argparse
import asyncio
import socket
from collections.abc import Callable
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

from uvicorn.protocols.http.h11_impl import H11Protocol

from isvqa_hf.errors import IsvqaError


class ImpatientProtocol(H11Protocol):
    """uvicorn's HTTP protocol, which by itself waits for ever for headers and bodies.

    A client has `patience` seconds, and earns them back by sending `slowest_rate` bytes a second,
    so a slow upload of any length gets through and a trickle does not. The time that a request
    spends waiting for the model is not counted. Middleware would not see unfinished headers.
    """

    patience = 10.0
    slowest_rate = 1000

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._seconds_left = self.patience
        self._watcher = self.loop.create_task(self._watch())

    def connection_lost(self, exc: Exception | None) -> None:
        self._watcher.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._seconds_left = min(self._seconds_left + len(data) / self.slowest_rate, self.patience)
        super().data_received(data)

    def on_response_complete(self) -> None:
        self._seconds_left = self.patience
        super().on_response_complete()

    async def _watch(self) -> None:
        step = self.patience / 10
        while self._seconds_left > 0:
            await asyncio.sleep(step)
            if self._waits_for_client():
                self._seconds_left -= step
        self.transport.abort()

    def _waits_for_client(self) -> bool:
        if self.transport.get_write_buffer_size():  # It does not read its reply.
            return True
        cycle = self.cycle
        is_unfinished = cycle is None or cycle.response_complete or cycle.more_body
        return is_unfinished and not self.flow.read_paused


_MOST_CONNECTIONS = 64


def add_arguments(parser: argparse.ArgumentParser, port: int) -> None:
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="The address to listen on. Beyond loopback, the token in the printed link is needed "
        "(default: 127.0.0.1, which only this machine can reach).",
    )
    parser.add_argument(
        "--port",
        type=int,
        default=port,
        help=f"The port to listen on, or 0 for any free one (default: {port}).",
    )


def listen(args: argparse.Namespace, create_app: Callable[[], Any]) -> None:
    """The port is taken first, so that a busy one need not wait for a model to load."""
    import uvicorn

    from isvqa_hf.serving.guards import guarded, token_for

    try:
        family = socket.AF_INET6 if ":" in args.host else socket.AF_INET
        listener = socket.create_server((args.host, args.port), family=family)
    except (OSError, OverflowError) as error:
        raise IsvqaError(
            f"Cannot listen on {args.host}, port {args.port} ({error}). Give another --port."
        ) from error
    with listener:
        address, port = listener.getsockname()[:2]
        token = token_for(address)
        app = guarded(create_app(), address, token)
        print(f"Serving on {link_to(address, port, token)}", flush=True)
        config = uvicorn.Config(
            app,
            http=ImpatientProtocol,
            ws="none",
            log_level="warning",
            limit_concurrency=_MOST_CONNECTIONS,
        )
        uvicorn.Server(config).run([listener])


def link_to(address: str, port: int, token: str | None) -> str:
    """No browser elsewhere can open 0.0.0.0, so the machine's name stands for it."""
    host = socket.gethostname() if ip_address(address).is_unspecified else address
    link = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    return f"{link}/?token={quote(token, safe='')}" if token else link
