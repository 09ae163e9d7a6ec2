"""The life of a request: admission, decoding, a place in a batch, and the answer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, NamedTuple
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse
from torch import Tensor, nn

from arfnet_zoo.data.reader import decoding_threads
from arfnet_zoo.inference.predicting import Classified
from arfnet_zoo.system.errors import ImageError, ImageTooLargeError, ZooError, first_line, listing
from arfnet_zoo.system.progress import log

from . import runtimes
from .batching import Batcher
from .bodies import Bodies
from .budget import Budget
from .limits import Limits
from .metrics import Metrics
from .refusals import Refusal
from .schemas import NAME_HEADER, WEIGHTS_HEADER
from .served import Served
from .uploads import Upload, parse_upload

Task = Callable[[Served, Upload, int], Awaitable[Any]]


class _Classified(NamedTuple):
    frame: Tensor
    answer: Classified


class Service:
    def __init__(self, models: Mapping[str, nn.Module], limits: Limits, fastest: bool) -> None:
        if not models:
            raise ZooError("There is no model to serve; give at least one.")
        self.models: dict[str, Served] = {}
        self.limits = limits
        self._fastest = fastest
        self.metrics = Metrics()
        self._batcher = Batcher(self.metrics)
        self._queue = Budget(limits.queue)
        self._bodies = Bodies(limits)
        self._decoders = ThreadPoolExecutor(decoding_threads(), "decode")
        self.metrics.queued.set_function(lambda: self._queue.used)
        for name, model in models.items():
            self.install(Served(name, model))

    @property
    def ready(self) -> bool:
        return all(served.is_warm for served in self.models.values())

    def install(self, served: Served) -> None:
        """Requests that the name's last model has begun stay with that model."""
        self.models[served.name] = served
        self.metrics.introduce(served.info)

    async def warm_up(self, served: Served) -> None:
        """Requests that come meanwhile take turns with it."""
        for size in reversed(served.batch_sizes):
            await self._batcher.run(served.warm_up, size)

    async def choose_runtime(self, served: Served) -> None:
        """PyTorch answers meanwhile, and goes on if the model cannot be exported."""
        if not (self._fastest and runtimes.could_gain(served.model, served.predictor.runtime)):
            return
        try:
            await self._batcher.run(served.use_if_faster, await runtimes.exported(served.model))
        except Exception as error:
            log.info("%s cannot use ONNX Runtime: %s", served.name, first_line(error))
        log.info("%s runs on %s.", served.name, served.info.runtime)

    async def warm_up_all(self) -> None:
        for name, served in list(self.models.items()):
            try:
                await self.warm_up(served)
                await self.choose_runtime(served)
                served.is_warm = True
            except Exception as error:
                log.error("%s failed to warm up, and is not ready: %s", name, first_line(error))

    async def answer(self, task: Task, request: Request, name: str, top_k: int) -> JSONResponse:
        """Carry out `predict` or `explain` within the limits, unless the client leaves first."""
        if name not in self.models:
            raise Refusal(404, f"There is no such model; choose from {listing(self.models)}.")
        self._queue.check(1)
        with ExitStack() as held:
            kind = request.headers.get("content-type", "")
            upload = await parse_upload(await self._bodies.read(request, held), kind, self.limits)
            # A refusal's traceback holds the images until the next garbage collection.
            held.callback(upload.images.clear)
            self._queue.take(len(upload.images))
            held.callback(self._queue.release, len(upload.images))
            served = self.models[name]
            work = asyncio.ensure_future(task(served, upload, upload.top_k or top_k))
            # Once the body is read, the only message left is that the connection has closed.
            left = asyncio.ensure_future(request.receive())
            held.callback(work.cancel)
            held.callback(left.cancel)
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
            if not work.done():
                raise Refusal(499, "The client closed the connection.")
            headers = {NAME_HEADER: quote(name), WEIGHTS_HEADER: served.info.weights}
            return JSONResponse(work.result(), headers=headers)

    async def predict(self, served: Served, upload: Upload, top_k: int) -> Any:
        answers = [
            {"error": str(result), "status": result.status}
            if isinstance(result, Refusal)
            else _scores(served, result.answer, top_k)
            for result in await self._classify(served, upload.images)
        ]
        return answers if upload.many else answers[0]

    async def explain(self, served: Served, upload: Upload, top_k: int) -> Any:
        if len(upload.images) > 1:
            raise Refusal(413, "Only one image can be explained in a request.")
        ((frame, answer),) = await self._classify(served, upload.images)
        pictures = await self._batcher.run(
            served.pictures, frame, int(answer.probabilities.argmax())
        )
        return {"predictions": _scores(served, answer, top_k), **pictures}

    async def _classify(self, served: Served, images: list[bytes]) -> list[Any]:
        """A `_Classified` or a `Refusal` for each image. If all are refused, so is the request."""

        async def one(image: bytes) -> _Classified | Refusal:
            frame = await asyncio.wrap_future(self._decoders.submit(self._decode, served, image))
            if isinstance(frame, Refusal):
                return frame
            answer = await self._batcher.classify(served, frame)
            ((label, score),) = served.predictor.top(answer.probabilities, 1)
            self.metrics.count(served.name, label, score)
            if answer.unfamiliar is not None and served is self.models[served.name]:
                self.metrics.count_flag(served.name, answer.unfamiliar)
            return _Classified(frame, answer)

        results: list[Any] = await asyncio.gather(*map(one, images))
        if all(isinstance(result, Refusal) for result in results):
            raise Refusal(results[0].status, str(results[0]))
        return results

    def _decode(self, served: Served, image: bytes) -> Tensor | Refusal:
        """The decoder holds all uploads to one allowance of memory, however many threads call it.

        A failure is returned, since its traceback would keep the picture alive past its turn.
        """
        try:
            return served.predictor.preprocessing.read(image, self.limits.pixels)
        except ImageError as error:
            status = 413 if isinstance(error, ImageTooLargeError) else 422
            return Refusal(status, f"Cannot read the image: {error}.")


def _scores(served: Served, answer: Classified, top_k: int) -> list[dict[str, Any]]:
    """The flag goes beside each score, since Hugging Face's clients expect a plain list."""
    top = served.predictor.top(answer.probabilities, top_k)
    flag = {} if answer.unfamiliar is None else {"unfamiliar": answer.unfamiliar}
    return [{"label": label, "score": score, **flag} for label, score in top]
