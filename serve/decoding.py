"""Decoding a request's images on a pool of threads, in bounded memory."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from torch import Tensor

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import decoding_threads
from arfnet_zoo.system.errors import ImageError, ImageTooLargeError

from .refusals import Refusal

# What one request may decode side by side. The hungriest formats take about 25 bytes a pixel.
_PIXELS_AT_ONCE = 26_000_000


class Decoder:
    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels
        self._threads = decoding_threads()
        self._pool = ThreadPoolExecutor(self._threads, "decode")

    async def decode(
        self,
        preprocessing: Preprocessing,
        images: list[bytes],
        deliver: Callable[[int, Tensor | Refusal], None],
    ) -> None:
        """Deliver each image's index with its frame, or why it has none, as soon as it is known.

        Small images go first, on every thread. Those whose headers show them to be too large for
        that wait for a round with half the threads, until the largest are decoded alone.
        """

        async def work(pending: list[int], larger: list[int], max_pixels: int) -> None:
            while pending:
                index = pending.pop(0)
                job = self._pool.submit(_read, preprocessing, images[index], max_pixels)
                frame = await asyncio.wrap_future(job)
                too_large = isinstance(frame, Refusal) and frame.status == 413
                if too_large and max_pixels < self._max_pixels:
                    larger.append(index)
                else:
                    deliver(index, frame)

        pending, width = list(range(len(images))), self._threads
        while pending:
            width = min(width, len(pending))
            share = min(_PIXELS_AT_ONCE // width, self._max_pixels)
            larger: list[int] = []
            max_pixels = share if width > 1 else self._max_pixels
            await asyncio.gather(*(work(pending, larger, max_pixels) for _ in range(width)))
            pending, width = larger, width // 2


def _read(preprocessing: Preprocessing, image: bytes, max_pixels: int) -> Tensor | Refusal:
    """A failure is returned, since its traceback would keep the half-decoded picture alive."""
    try:
        return preprocessing.read(image, max_pixels)
    except ImageError as error:
        status = 413 if isinstance(error, ImageTooLargeError) else 422
        return Refusal(status, f"Cannot read the image: {error}.")
