"""Decoding many images in order, on several threads, skipping the damaged ones."""

import hashlib
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from arfnet_zoo.data.decode import ImageSource, decoded
from arfnet_zoo.data.files import Item, Items, expand
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ImageError, ZooError
from arfnet_zoo.system.progress import log

_MOST_THREADS = 16


class Sample(NamedTuple):
    """An image, its position in the input, and its class's name or index if that was read."""

    position: int
    item: Item
    label: str | int | None = None

    @property
    def path(self) -> Path | None:
        return self.item if isinstance(self.item, Path) else None


def decoding_threads() -> int:
    return min(torch.get_num_threads(), _MOST_THREADS)


def check_readable(count: int, skipped: list[str]) -> None:
    """Count the skipped images. They end the job only if none is left."""
    if not count:
        cause = f" ({skipped[0]})" if skipped else ""
        raise ZooError(f"There is no readable image{cause}; check the files.")
    if skipped and distributed.is_leader():
        log.warning("Skipped %d of %d images.", len(skipped), count + len(skipped))


def content_digest(image: ImageSource) -> bytes:
    """A hash of a picture's pixels, whatever its name, format or tags."""
    with decoded(image) as picture:
        content = hashlib.sha256(b"%dx%d" % picture.size)
        content.update(picture.tobytes())
        return content.digest()


def content_digests(images: Iterable[ImageSource]) -> list[bytes | None]:
    """Each image's `content_digest`, or None if it is unreadable."""

    def digest(image: ImageSource) -> bytes | None:
        try:
            return content_digest(image)
        except ImageError:  # Whoever goes on to read the image will name it.
            return None

    with ThreadPoolExecutor(decoding_threads()) as pool:
        return list(pool.map(digest, images))


def frame_digest(frame: Tensor) -> bytes:
    return hashlib.sha256(frame.contiguous().numpy().data).digest()


def read_frame(item: Item, preprocessing: Preprocessing) -> Tensor:
    return item if isinstance(item, Tensor) else preprocessing.read(item)


def read_batches[T](
    samples: Iterable[Sample], read: Callable[[Item], T], size: int, skipped: list[str]
) -> Iterator[list[tuple[Sample, T]]]:
    """Batches of what `read` makes of each image. Unreadable ones are named in `skipped`."""

    def readable() -> Iterator[tuple[Sample, T]]:
        for sample, future in _started(samples, read, size):
            try:
                yield sample, future.result()
            except ImageError as error:
                skipped.append(f"{sample.path or f'image {sample.position}'}: {error}")
                log.warning("Skipped %s", skipped[-1])

    results = readable()
    while batch := list(islice(results, size)):
        yield batch


def frame_batches(
    samples: Iterable[Sample], preprocessing: Preprocessing, size: int, skipped: list[str]
) -> Iterator[tuple[list[Sample], Tensor]]:
    """Batches of the readable samples and their `[B, H, W, 3]` frames."""
    for batch in read_batches(samples, lambda item: read_frame(item, preprocessing), size, skipped):
        yield [sample for sample, _ in batch], torch.stack([frame for _, frame in batch])


def _started[T](
    samples: Iterable[Sample], read: Callable[[Item], T], ahead: int
) -> Iterator[tuple[Sample, Future[T]]]:
    """Keep a bounded number of images in flight ahead of the consumer."""
    threads = decoding_threads()
    pending: deque[tuple[Sample, Future[T]]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for sample in samples:
            pending.append((sample, pool.submit(read, sample.item)))
            if isinstance(sample.item, Image.Image):
                # The caller may reuse or close a PIL image as soon as we ask for the next.
                pending[-1][1].exception()
            if len(pending) > ahead + threads:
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
        samples = (Sample(position, item) for position, item in enumerate(items))
        skipped: list[str] = []
        for _, frames in frame_batches(samples, self.preprocessing, self.batch_size, skipped):
            yield self.preprocessing.normalise(self.preprocessing.centre(frames)).contiguous()
        check_readable(len(items) - len(skipped), skipped)
