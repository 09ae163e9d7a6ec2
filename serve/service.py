"""The life of a request: admission, decoding, a place in a batch, and the answer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from typing import Any

from starlette.requests import Request
from torch import Tensor, nn

from arfnet_zoo.system.errors import ImageError, ImageTooLargeError, ZooError, listing
from arfnet_zoo.system.progress import log

from .batching import Batcher
from .limits import Budget, Limits, Refusal
from .metrics import Metrics
from .served import Served
from .uploads import Upload, read_upload

_BODIES_IN_MEMORY = 8

Task = Callable[[Served, Upload, int], Awaitable[Any]]


class Service:
    def __init__(self, models: Mapping[str, nn.Module], limits: Limits) -> None:
        if not models:
            raise ZooError("There is no model to serve; give at least one.")
        self.models = {name: Served(name, model) for name, model in models.items()}
        self.limits = limits
        self.metrics = Metrics()
        self.ready = False
        self._batcher = Batcher(self.metrics)
        self._queue = Budget(limits.queue)
        self._memory = Budget(_BODIES_IN_MEMORY * limits.body_bytes)
        self.metrics.queued.set_function(lambda: self._queue.used)

    async def warm_up(self) -> None:
        """Requests that come meanwhile wait their turn."""
        try:
            for served in self.models.values():
                await self._batcher.run(served.warm_up)
        except Exception:
            log.exception("Warming up failed, so the server will not report ready.")
        else:
            self.ready = True

    async def answer(self, task: Task, request: Request, name: str, top_k: int) -> Any:
        """Carry out `predict` or `explain` within the limits, unless the client leaves first."""
        if name not in self.models:
            raise Refusal(404, f"There is no such model; choose from {listing(self.models)}.")
        self._queue.check(1)
        with ExitStack() as held:
            upload = await read_upload(request, self.limits, self._memory, held)
            self._queue.take(len(upload.images))
            held.callback(self._queue.release, len(upload.images))
            work = asyncio.ensure_future(task(self.models[name], upload, upload.top_k or top_k))
            # Once the body is read, the only message left is that the connection has closed.
            left = asyncio.ensure_future(request.receive())
            held.callback(work.cancel)
            held.callback(left.cancel)
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise Refusal(499, "The client closed the connection.")
            return work.result()

    async def predict(self, served: Served, upload: Upload, top_k: int) -> Any:
        async def one(image: bytes) -> Any:
            try:
                frame = await self._decode(served, image)
            except Refusal as refusal:
                return {"error": str(refusal), "status": refusal.status}
            return _scores(served, await self._batcher.classify(served, frame), top_k)

        answers = await asyncio.gather(*map(one, upload.images))
        if all(isinstance(answer, dict) for answer in answers):
            raise Refusal(answers[0]["status"], answers[0]["error"])
        return answers if upload.many else answers[0]

    async def explain(self, served: Served, upload: Upload, top_k: int) -> Any:
        if len(upload.images) > 1:
            raise Refusal(413, "Only one image can be explained in a request.")
        frame = await self._decode(served, upload.images[0])
        probabilities = await self._batcher.classify(served, frame)
        pictures = await self._batcher.run(served.pictures, frame, int(probabilities.argmax()))
        return {"predictions": _scores(served, probabilities, top_k), **pictures}

    async def _decode(self, served: Served, image: bytes) -> Tensor:
        try:
            return await self._batcher.decode(served, image, self.limits.pixels)
        except ImageError as error:
            status = 413 if isinstance(error, ImageTooLargeError) else 422
            raise Refusal(status, f"Cannot read the image: {error}.") from None


def _scores(served: Served, probabilities: Tensor, top_k: int) -> list[dict[str, Any]]:
    top = served.predictor.top(probabilities, top_k)
    return [{"label": label, "score": score} for label, score in top]
