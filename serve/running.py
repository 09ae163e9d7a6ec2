"""From the command's arguments to a running server."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from pathlib import Path

from torch import nn

from arfnet_zoo.data.names import Classes
from arfnet_zoo.hub.loading import load, model_path
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.progress import log

from .access import check_key, host_names
from .app import create_app
from .limits import Limits
from .listening import Server, bind, url_of
from .runtimes import may_choose
from .watching import Watch


def serve(
    sources: Sequence[str],
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    api_key: str | None = None,
    no_auth: bool = False,
    allowed_hosts: Sequence[str] = (),
    root_path: str = "",
    watch: bool = False,
    classes: Classes | None = None,
    limits: Limits | None = None,
) -> None:
    """Serve models until SIGTERM or Ctrl-C, and then until accepted requests are answered."""
    check_key(api_key)
    host_names(allowed_hosts)  # A mistake is reported before the models load.
    root_path, named = _prefix(root_path), _named(sources)
    read = partial(load, classes=classes)
    watches = _watches(named, read) if watch else {}
    may_be_public = api_key is not None or no_auth
    hosts = allowed_hosts if allowed_hosts or not may_be_public else None
    with bind(host, port, may_be_public=may_be_public) as listener:
        app = create_app(
            {name: read(source) for name, source in named.items()},
            api_key=api_key,
            allowed_hosts=hosts,
            limits=limits,
            watches=watches,
            fastest=may_choose(),
        )
        server = Server(app, listener, root_path=root_path)
        log.info("Serving %s at %s", ", ".join(named), url_of(listener))
        server.run_until_stopped()


def _prefix(root_path: str) -> str:
    parts = [part for part in root_path.split("/") if part]
    if not all(re.fullmatch(r"[\w.~@-]+", part, re.ASCII) for part in parts):
        raise ZooError(f"{root_path!r} is not a plain URL path; give --root-path as in /zoo.")
    return "".join(f"/{part}" for part in parts)


def _watches(named: dict[str, str], read: Callable[[Path], nn.Module]) -> dict[str, Watch]:
    paths = {name: model_path(source) for name, source in named.items()}
    if not any(paths.values()):
        raise ZooError("--watch needs a saved folder or an export; names and Hub ids are fixed.")
    return {name: Watch(path, read) for name, path in paths.items() if path}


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
