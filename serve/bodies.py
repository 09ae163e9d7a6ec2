"""Receiving request bodies into memory that they share."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass, field

from starlette.requests import ClientDisconnect, Request

from .budget import OVERLOADED, Budget
from .limits import Limits
from .refusals import Refusal

_BODIES_IN_MEMORY = 8


@dataclass(eq=False)
class _Arriving:
    timeout: asyncio.Timeout
    heard_at: float
    data: bytearray = field(default_factory=bytearray)
    evicted: bool = False


class Bodies:
    """When memory is short, uploads that have stalled give way to those that are moving."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._memory = Budget(_BODIES_IN_MEMORY * limits.body_bytes)
        self._arriving: set[_Arriving] = set()

    async def read(self, request: Request, held: ExitStack) -> bytes:
        """The whole body. Its bytes count against the shared memory until `held` ends."""
        limits, now = self._limits, asyncio.get_running_loop().time
        self._check(int(request.headers.get("content-length", 0)))
        deadline = now() + limits.upload_seconds

        def next_deadline() -> float:
            return min(deadline, now() + limits.silent_seconds)

        body = _Arriving(asyncio.timeout_at(next_deadline()), now())
        self._arriving.add(body)
        try:
            async with body.timeout:
                async for chunk in request.stream():
                    if body.evicted:  # In the same turn of the loop as this chunk came.
                        raise TimeoutError
                    self._check(len(body.data) + len(chunk))
                    self._make_room(len(chunk), body, now())
                    self._memory.take(len(chunk))
                    body.data += chunk
                    body.heard_at = now()
                    body.timeout.reschedule(next_deadline())
            whole = bytes(body.data)
        except (TimeoutError, ClientDisconnect) as error:
            if body.evicted:
                raise Refusal(503, OVERLOADED) from error
            raise Refusal(
                408,
                f"The body did not arrive in {limits.upload_seconds:g} s, "
                f"or paused for {limits.silent_seconds:g} s.",
            ) from error
        finally:
            self._drop(body)
        self._memory.take(len(whole))
        held.callback(self._memory.release, len(whole))
        return whole

    def _check(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise Refusal(413, f"The body is over the limit of {self._limits.megabytes} MB.")

    def _make_room(self, size: int, asking: _Arriving, now: float) -> None:
        if self._memory.fits(size):
            return
        others = [body for body in self._arriving if body is not asking and body.data]
        if not self._memory.fits(size - sum(len(body.data) for body in others)):
            return
        # By size as well as silence, so that sending a byte now and then keeps no place.
        others.sort(key=lambda body: (len(body.data) * (now - body.heard_at), len(body.data)))
        while not self._memory.fits(size):
            stalled = others.pop()
            stalled.evicted = True
            self._drop(stalled)
            if not stalled.timeout.expired():
                stalled.timeout.reschedule(now)

    def _drop(self, body: _Arriving) -> None:
        self._arriving.discard(body)
        self._memory.release(len(body.data))
        body.data.clear()
