"""From the command's arguments to a running server."""

import os
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from arfnet_zoo.data.names import Classes
from arfnet_zoo.hub.loading import load, model_path
from arfnet_zoo.system.progress import log

from .access import check_key, host_names
from .app import create_app
from .limits import Limits
from .listening import Server, bind, url_of


def serve(
    sources: Sequence[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    api_key: str | None = None,
    no_auth: bool = False,
    allowed_hosts: Sequence[str] = (),
    classes: Classes | None = None,
    limits: Limits | None = None,
) -> None:
    """Serve models until SIGTERM or Ctrl-C, and then until accepted requests are answered."""
    check_key(api_key)
    host_names(allowed_hosts)  # A mistake is reported before the models load.
    may_be_public = api_key is not None or no_auth
    hosts = allowed_hosts if allowed_hosts or not may_be_public else None
    with bind(host, port, may_be_public=may_be_public) as listener:
        named = _named(sources)
        app = create_app(
            {name: load(source, classes=classes) for name, source in named.items()},
            api_key=api_key,
            allowed_hosts=hosts,
            limits=limits,
        )
        server = Server(app, listener)
        log.info("Serving %s at %s", ", ".join(named), url_of(listener))
        server.run_until_stopped()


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
