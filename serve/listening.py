"""Running any ASGI application on a socket, and stopping it gently."""

import asyncio
import errno
import json
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from arfnet_zoo.system.errors import ZooError

from .access import is_loopback

_SILENT_SECONDS = 10
_HEAD_KILOBYTES = 64


def bind(host: str, port: int, *, may_be_public: bool = False) -> socket.socket:
    """Take the port before any slow work, so that a mistake is reported at once."""
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, kind, protocol, _, address = min(found)  # IPv4 first.
        if not may_be_public and not is_loopback(str(address[0])):
            raise ZooError(
                f"Other machines could reach {host!r}; set ARFNET_ZOO_API_KEY or --api-key, "
                "or pass --no-auth to let anyone in."
            )
        listener = socket.socket(family, kind, protocol)
        if os.name == "posix":  # On Windows it would let two servers share the port.
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        flag = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise ZooError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another {flag}."
        ) from error
    return listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


class Server(uvicorn.Server):
    """Listens from when it is made, so its URL can be announced before `run_until_stopped`."""

    def __init__(self, app: ASGIApp, listener: socket.socket, *, root_path: str = "") -> None:
        config = uvicorn.Config(
            app,
            http=_Connection,
            ws="none",
            root_path=root_path,
            access_log=False,  # Clients put credentials in URLs.
            log_level="warning",
        )
        super().__init__(config)
        self._listener = listener
        listener.listen()

    def run_until_stopped(self) -> None:
        """Serve until SIGTERM or Ctrl-C, and then until accepted requests are answered."""
        # uvicorn raises the signal again when it has finished, which would look like a crash.
        previous = signal.signal(signal.SIGTERM, self.handle_exit)
        try:
            self.run([self._listener])
        finally:
            signal.signal(signal.SIGTERM, previous)

    @contextmanager
    def in_thread(self) -> Iterator[None]:
        """Serve beside the block, which keeps the signals, and finish accepted requests after."""
        thread = threading.Thread(target=self.run, args=([self._listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self.should_exit = True
            thread.join()


class _Connection(HttpToolsProtocol):
    """uvicorn alone waits for ever for a request's headers, and keeps them at any size."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._wait()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self._timer:
            self._timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _HEAD_KILOBYTES * 1024 and not self.transport.is_closing():
            self._refuse(431, f"The headers are over the limit of {_HEAD_KILOBYTES} kB.")

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)
        if self.cycle.response_complete:  # A refused client may read only once it has sent all.
            self._wait()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._wait()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "The request is not valid HTTP.")

    def _refuse(self, status: int, cause: str) -> None:
        body = json.dumps({"error": cause}).encode()
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n"
        self.transport.write(STATUS_LINE[status] + head % len(body) + body)
        self.transport.close()

    def _wait(self) -> None:
        if self._timer:
            self._timer.cancel()
        unsent = self.transport.get_write_buffer_size()
        self._timer = self.loop.call_later(_SILENT_SECONDS, self._close_if_idle, unsent)

    def _close_if_idle(self, unsent_before: int) -> None:
        """Spare only a request that is being worked on, or an answer that is being read."""
        unsent = self.transport.get_write_buffer_size()
        working = self.cycle is not None and not self.cycle.response_complete
        if unsent != unsent_before if unsent else working:
            self._wait()
        else:
            self.transport.abort()
