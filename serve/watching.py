"""Swapping in a model when its folder or file is replaced."""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch import nn

from arfnet_zoo.system.errors import first_line
from arfnet_zoo.system.outputs import CONFIG_FILE, WEIGHTS_FILE
from arfnet_zoo.system.progress import log

from .served import Served
from .service import Service

_SECONDS_BETWEEN_LOOKS = 1.0
# Always the same thread, since each one that runs a model keeps its own kernels and thread pool.
_LOADER = ThreadPoolExecutor(1, "load")

Stamp = list[tuple[int, ...]]


class Watch:
    """A model's path, and how to load it. Make this before the first load, to miss no change.

    It polls: file events follow the folder that was renamed away or a link's old target, and do
    not cross network or container mounts.
    """

    def __init__(self, path: Path, load: Callable[[Path], nn.Module]) -> None:
        self._path = path.absolute()
        self._load = load
        self._tried = self._stamp()
        self._choosing: asyncio.Task[None] | None = None

    async def keep_current(self, name: str, service: Service) -> None:
        stamp = self._tried
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            before, stamp = stamp, await asyncio.to_thread(self._stamp)
            if stamp != before or stamp == self._tried:  # Still being written, or nothing new.
                continue
            try:
                await self._swap(name, service, stamp)
            except Exception as error:  # Whatever is wrong with it, the old model goes on.
                service.metrics.reloads.labels(name, "failed").inc()
                kept = service.models[name].info.weights
                log.error("Still serving %s with weights %s: %s", name, kept, first_line(error))
            self._tried = stamp

    async def _swap(self, name: str, service: Service, stamp: Stamp) -> None:
        if self._choosing:
            self._choosing.cancel()
        served = await asyncio.wrap_future(_LOADER.submit(self._prepare, name))
        await service.warm_up(served)
        if await asyncio.to_thread(self._stamp) == stamp:  # Else it may mix two versions.
            served.is_warm = True
            service.install(served)
            self._choosing = asyncio.create_task(service.choose_runtime(served))
            service.metrics.reloads.labels(name, "swapped").inc()
            log.info("Now serving %s with weights %s.", name, served.info.weights)

    def _prepare(self, name: str) -> Served:
        gc.collect()  # Any earlier model that a reference cycle still holds.
        return Served(name, self._load(self._path))

    def _stamp(self) -> Stamp:
        path = self._path
        try:
            files = [path / CONFIG_FILE, path / WEIGHTS_FILE] if path.is_dir() else [path]
            found = [file.stat() for file in files]
        except OSError:
            return []
        return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in found]
