"""How the server says no: every error is `{"error": "the cause"}`."""

import asyncio
from contextlib import suppress
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse

_LINGER_SECONDS = 2
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


class Refusal(Exception):  # noqa: N818
    """An HTTP status other than success, with one line on the cause."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def invalid(errors: Any) -> Refusal:
    """The first of pydantic's errors, without the input that it would quote."""
    where = ".".join(map(str, errors[0]["loc"])) or "body"
    return Refusal(
        400 if errors[0]["type"] == "json_invalid" else 422, f"{where}: {errors[0]['msg']}."
    )


async def refuse(request: Request, error: Exception) -> JSONResponse:
    await _discard_body(request)
    if isinstance(error, HTTPException):  # The router's own, for an unknown path or method.
        cause = f"{error.detail}; see /docs for the routes."
        return JSONResponse({"error": cause}, error.status_code, error.headers)
    if isinstance(error, RequestValidationError):
        error = invalid(error.errors())
    if not isinstance(error, Refusal):
        error = Refusal(500, "The server failed on this request; its log has the cause.")
    return JSONResponse({"error": str(error)}, error.status, _HEADERS.get(error.status))


# For FastAPI's `exception_handlers`.
HANDLERS: dict[Any, Any] = dict.fromkeys(
    (Refusal, RequestValidationError, HTTPException, Exception), refuse
)


async def _discard_body(request: Request) -> None:
    """Let a refused client finish sending, or closing its connection would lose the refusal."""
    if request.headers.get("connection", "").lower() == "close" and "expect" not in request.headers:
        # A RuntimeError says that the body has been read already.
        with suppress(RuntimeError, TimeoutError, ClientDisconnect):
            async with asyncio.timeout(_LINGER_SECONDS):
                async for _ in request.stream():
                    pass
