"""Starting the server on an address that is safe to use, and stopping it gently."""

import ipaddress
import os
import re
import signal
import socket
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import uvicorn

from arfnet_zoo.data.names import Classes
from arfnet_zoo.hub.loading import load, model_path
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.progress import log

from .app import create_app
from .limits import Limits


def serve(
    sources: Sequence[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    api_key: str | None = None,
    no_auth: bool = False,
    classes: Classes | None = None,
    limits: Limits | None = None,
) -> None:
    """Serve models until SIGTERM or Ctrl-C, and then until accepted requests are answered."""
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise ZooError("The API key must be ASCII without spaces, and not empty; choose another.")
    with _bind(host, port, may_be_public=bool(api_key) or no_auth) as listener:
        models = {name: load(source, classes=classes) for name, source in _named(sources).items()}
        app = create_app(models, api_key=api_key, limits=limits)
        # No access log: clients put credentials in URLs.
        config = uvicorn.Config(app, access_log=False, log_level="warning", ws="none")
        server = uvicorn.Server(config)
        # uvicorn raises the signal again when it has finished, which would look like a crash.
        signal.signal(signal.SIGTERM, server.handle_exit)
        listener.listen()
        address, port = listener.getsockname()[:2]
        shown = f"[{address}]" if ":" in address else address
        log.info("Serving %s at http://%s:%d", ", ".join(models), shown, port)
        server.run([listener])


def _bind(host: str, port: int, *, may_be_public: bool) -> socket.socket:
    """Take the port before the models load, so that a mistake is reported at once."""
    try:
        found = socket.getaddrinfo(
            host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
        family, kind, protocol, _, address = min(found)  # IPv4 first.
        if not may_be_public and not ipaddress.ip_address(address[0]).is_loopback:
            raise ZooError(
                f"Other machines could reach {host!r}; set ARFNET_ZOO_API_KEY or --api-key, "
                "or pass --no-auth to let anyone in."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise ZooError(
            f"Cannot listen on {host}:{port} ({error.strerror}); choose another --host or --port."
        ) from error
    return listener


def _named(sources: Sequence[str]) -> dict[str, str]:
    """Each model goes by the last part of its path or id, numbered if that is taken."""
    named: dict[str, str] = {}
    for source in sources:
        path = model_path(source)
        last = (
            Path(os.path.abspath(path)).name
            if path
            else source.partition("@")[0].rpartition("/")[2]
        )
        name = base = re.sub(r"[^\w.-]+", "-", last.removesuffix(".onnx")).strip(".") or "model"
        numbers = count(2)
        while name in named:
            name = f"{base}-{next(numbers)}"
        named[name] = source
    return named
