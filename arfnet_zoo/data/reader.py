"""Decoding many images in order, on several threads, skipping the damaged ones."""

import hashlib
import random
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from arfnet_zoo.data.decode import ImageSource, decoded
from arfnet_zoo.data.files import Item, Items, expand
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ImageError, ZooError
from arfnet_zoo.system.progress import log

_MOST_THREADS = 16


def decoding_threads() -> int:
    return min(torch.get_num_threads(), _MOST_THREADS)


def check_readable(count: int, skipped: list[str]) -> None:
    """Count the skipped images. They end the job only if none is left."""
    if not count:
        cause = f" ({skipped[0]})" if skipped else ""
        raise ZooError(f"There is no readable image{cause}; check the files.")
    if skipped and distributed.is_leader():
        log.warning("Skipped %d of %d images.", len(skipped), count + len(skipped))


def content_digests(images: Iterable[ImageSource]) -> list[bytes | None]:
    """A hash of each picture's pixels, whatever its name, format or tags; None if unreadable."""

    def digest(image: ImageSource) -> bytes | None:
        try:
            with decoded(image) as picture:
                content = hashlib.sha256(b"%dx%d" % picture.size)
                content.update(picture.tobytes())
                return content.digest()
        except ImageError:
            return None

    with ThreadPoolExecutor(decoding_threads()) as pool:
        return list(pool.map(digest, images))


class FrameReader:
    """Batches of `(items, frames)`. `skipped` names each unreadable image with its cause."""

    def __init__(
        self, items: Iterable[Item], preprocessing: Preprocessing, batch_size: int
    ) -> None:
        self._items = items
        self._preprocessing = preprocessing
        self._batch_size = batch_size
        self.skipped: list[str] = []

    def __iter__(self) -> Iterator[tuple[list[Item], Tensor]]:
        readable = self._readable()
        while batch := list(islice(readable, self._batch_size)):
            yield [item for item, _ in batch], torch.stack([frame for _, frame in batch])

    def _readable(self) -> Iterator[tuple[Item, Tensor]]:
        for item, future in self._started():
            try:
                yield item, future.result()
            except ImageError as error:
                self.skipped.append(f"{item if isinstance(item, Path) else 'a PIL image'}: {error}")
                log.warning("Skipped %s", self.skipped[-1])

    def _started(self) -> Iterator[tuple[Item, Future[Tensor]]]:
        """Keep a bounded number of images in flight ahead of the consumer."""
        threads = decoding_threads()
        pending: deque[tuple[Item, Future[Tensor]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for item in self._items:
                pending.append((item, pool.submit(self._preprocessing.read, item)))
                if not isinstance(item, Path):
                    # The caller may reuse or close a PIL image as soon as we ask for the next.
                    pending[-1][1].exception()
                if len(pending) > self._batch_size + threads:
                    yield pending.popleft()
            yield from pending


class ImageLoader:
    """Normalised `[B, C, H, W]` batches of the given images; it can be iterated many times."""

    def __init__(
        self, images: Items, preprocessing: Preprocessing, batch_size: int, shuffle: bool
    ) -> None:
        if batch_size < 1:
            raise ZooError(f"batch_size is {batch_size}; it must be at least 1.")
        self.items = list(expand(images))
        self.preprocessing = preprocessing
        self.batch_size = batch_size
        self.shuffle = shuffle

    def __len__(self) -> int:
        return -(-len(self.items) // self.batch_size)

    def __iter__(self) -> Iterator[Tensor]:
        items = random.sample(self.items, len(self.items)) if self.shuffle else self.items
        reader = FrameReader(items, self.preprocessing, self.batch_size)
        for _, frames in reader:
            yield self.preprocessing.normalise(self.preprocessing.centre(frames)).contiguous()
        check_readable(len(items) - len(reader.skipped), reader.skipped)
