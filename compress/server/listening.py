"""Running the app under uvicorn."""

import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from compress.errors import CompressError

_SECONDS_TO_FINISH = 60
_MAX_HEADER_BYTES = 64 * 1024
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("X-Content-Type-Options", "nosniff"),
    ("X-Frame-Options", "DENY"),
]


class _BoundedHeaders(HttpToolsProtocol):
    """uvicorn's quick parser, which left to itself would store endless headers."""

    _header_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The path and headers are over {_MAX_HEADER_BYTES:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


def listen(app: FastAPI, host: str, port: int, check: Callable[[], None]) -> None:
    """Serves until a signal comes or `check` raises, and then finishes the requests in flight."""
    failures: list[CompressError] = []

    async def stop_on_failure() -> None:
        try:
            check()
        except CompressError as error:
            failures.append(error)
            server.should_exit = True

    config = uvicorn.Config(
        app,
        http=_BoundedHeaders,
        ws="none",
        lifespan="off",
        headers=_HEADERS,
        log_level="warning",
        access_log=False,  # A GET's path holds the user's question.
        timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        callback_notify=stop_on_failure,
        timeout_notify=0,
    )
    server = uvicorn.Server(config)
    with _bound(host, port) as listener:
        # uvicorn raises the signal again once the last reply is sent.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        address = f"[{host}]" if ":" in host else host
        print(f"Serving on http://{address}:{listener.getsockname()[1]}", file=sys.stderr)
        server.run([listener])
    if failures:
        raise failures[0]


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CompressError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from error
    # Connections inherit it. Without it, a reply's body waits for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
