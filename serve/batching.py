"""Inference on one thread, which batches whatever is waiting."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from arfnet_zoo.inference.predicting import Classified

from .metrics import Metrics
from .served import Served


@dataclass(frozen=True, eq=False)
class _Waiting:
    served: Served
    frame: Tensor
    answer: asyncio.Future[Classified]


class Batcher:
    """No image waits for company: a batch is what arrived while the one before it ran."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._inference = ThreadPoolExecutor(1, "inference")
        self._waiting: list[_Waiting] = []
        self._drain: asyncio.Task[None] | None = None

    async def classify(self, served: Served, frame: Tensor) -> Classified:
        waiting = _Waiting(served, frame, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if self._drain is None or self._drain.done():
            self._drain = asyncio.create_task(self._run_batches())
        try:
            return await waiting.answer
        finally:
            if waiting in self._waiting:  # Its client has left.
                self._waiting.remove(waiting)

    async def run[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        """Call a function on the inference thread, between batches."""
        return await asyncio.wrap_future(self._inference.submit(work, *arguments))

    async def _run_batches(self) -> None:
        while self._waiting:
            served = self._waiting[0].served
            batch = [waiting for waiting in self._waiting if waiting.served is served]
            batch = batch[: max(size for size in served.batch_sizes if size <= len(batch))]
            self._waiting = [waiting for waiting in self._waiting if waiting not in batch]
            self._metrics.batch_images.labels(served.name).observe(len(batch))
            try:
                rows = await self.run(_classify, served, [waiting.frame for waiting in batch])
                for waiting, row in zip(batch, rows, strict=True):
                    if not waiting.answer.done():
                        waiting.answer.set_result(row)
            except Exception as error:  # Such as a full GPU. Later batches may still succeed.
                for waiting in batch:
                    if not waiting.answer.done():
                        waiting.answer.set_exception(error)


def _classify(served: Served, frames: list[Tensor]) -> list[Classified]:
    return served.predictor.classify(torch.stack(frames))
