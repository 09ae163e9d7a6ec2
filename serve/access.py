"""Who is answered: the holder of a key, or a request that names this machine."""

import ipaddress
import re
import secrets
from collections.abc import Container, Iterable
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from arfnet_zoo.system.errors import ZooError

from .refusals import Refusal, refuse


class HostGuard:
    """Middleware that answers only where `Host` and `Origin` are loopback names or in `allowed`.

    Any web page can post to a loopback port, which `Origin` shows, or point its own name at this
    machine to read the answers, which `Host` shows. Starlette's guard checks only the second.
    `allowed` comes from `host_names`.
    """

    def __init__(self, app: ASGIApp, allowed: Container[str] = ()) -> None:
        self._app = app
        self._allowed = allowed

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] == "http":
            request = Request(scope, receive)
            for header in ("Host", "Origin"):
                if not all(map(self._accepts, request.headers.getlist(header))):
                    cause = f"The {header} header is not a loopback name; see --allow-host."
                    answer = await refuse(request, Refusal(403, cause))
                    break
        await answer(scope, receive, send)

    def _accepts(self, address: str) -> bool:
        name = _host_name(address)
        return name in self._allowed or is_loopback(name)


def host_names(addresses: Iterable[str]) -> set[str]:
    """The hosts in names, `name:port` pairs or URLs."""
    names = set()
    for address in [addresses] if isinstance(addresses, str) else addresses:
        if not (name := _host_name(address)):
            raise ZooError(f"{address!r} is not a host; give one name, such as zoo.example.com.")
        names.add(name)
    return names


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.rpartition(".")[2] == "localhost"


def check_key(api_key: str | None) -> None:
    if api_key is not None and not re.fullmatch(r"[!-~]+", api_key):
        raise ZooError(
            "The API key must be ASCII without spaces, and not empty; "
            "choose another, or leave it unset."
        )


def key_guard(api_key: str) -> Any:
    """A dependency for the routes that need the key."""

    async def check(
        given: Annotated[
            HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))
        ],
    ) -> None:
        if not given or not secrets.compare_digest(given.credentials.encode(), api_key.encode()):
            raise Refusal(401, "Send the API key as the header 'Authorization: Bearer KEY'.")

    return Depends(check)


def _host_name(address: str) -> str:
    """As a browser would send it, without a port; empty if it is malformed."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        name = (parts.hostname or "").encode("idna").decode().removesuffix(".")
    except ValueError:
        return ""
    return name if "@" not in parts.netloc and re.fullmatch(r"[\w.:-]+", name) else ""
