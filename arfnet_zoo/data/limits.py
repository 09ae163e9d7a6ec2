"""How many pixels an image may have, and how much memory the decoders may take together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import ExifTags, Image

from arfnet_zoo.system.errors import ImageTooLargeError

MAX_PIXELS = 250_000_000
_PILLOWS_DEFAULT = 2**30 // 4 // 3
# Pillow holds 4 bytes a pixel, and compositing and turning each make a copy.
_BYTES_A_PIXEL = 12
# What the format's own library holds beside that.
_DECODERS_BYTES_A_PIXEL = {"WEBP": 8, "AVIF": 12, "JPEG2000": 20, "HEIF": 2}
# Row buffers, row pointers and resampling weights, which count in a very thin image.
_BYTES_A_LINE = 64
# For each kind of WebP: the width's offset and bits, the bits until the height, and what 0 means.
_WEBP_SIZE_FIELDS = {b"VP8 ": (26, 14, 16, 0), b"VP8L": (21, 14, 14, 1), b"VP8X": (24, 24, 24, 1)}


class Allowance:
    """Bytes of memory that threads take in turn. One that needs more than all of it runs alone."""

    def __init__(self, size: int) -> None:
        self.size = self._free = size
        self._queue, self._released = threading.Lock(), threading.Condition()

    @contextmanager
    def take(self, amount: int) -> Iterator[None]:
        amount = min(amount, self.size)
        with self._queue, self._released:  # Waiting inside the lock lets no small image overtake.
            self._released.wait_for(lambda: self._free >= amount)
            self._free -= amount
        try:
            yield
        finally:
            with self._released:
                self._free += amount
                self._released.notify()


UPLOADS, FILES = Allowance(700_000_000), Allowance(3_000_000_000)


def raise_pillow_limit() -> None:
    """Let Pillow open images up to `MAX_PIXELS`. This is global, so it is for the command alone."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS


def pixel_limit(max_pixels: int) -> tuple[int, str]:
    """The lower of `max_pixels` and the host's limit for Pillow, and the words that state it."""
    hosts = Image.MAX_IMAGE_PIXELS or max_pixels
    if hosts == _PILLOWS_DEFAULT:
        hosts *= 2  # Up to here Pillow only warns.
    if hosts < max_pixels:
        return hosts, f"over the limit of {hosts:,} pixels; raise PIL.Image.MAX_IMAGE_PIXELS"
    return max_pixels, f"over the limit of {max_pixels:,} pixels"


def check_size(size: tuple[int, int], max_pixels: int) -> None:
    limit, words = pixel_limit(max_pixels)
    if size[0] * size[1] > limit:
        raise ImageTooLargeError(f"{size[0]}x{size[1]} is {words}")


def picture_bytes(size: tuple[int, int], kind: str | None = None) -> int:
    """The most memory that it takes to decode an 8-bit picture of a format and make it upright."""
    each = _BYTES_A_PIXEL + _DECODERS_BYTES_A_PIXEL.get(kind or "", 0)
    return size[0] * size[1] * each + sum(size) * _BYTES_A_LINE


def webp_size(header: bytes) -> tuple[int, int]:
    """The canvas in a WebP file's first 30 bytes. Pillow allocates it twice over on opening."""
    start, bits, stride, least = _WEBP_SIZE_FIELDS[header[12:16]]
    fields, mask = int.from_bytes(header[start:30], "little"), 2**bits - 1
    return (fields & mask) + least, (fields >> stride & mask) + least


def buffer_bytes(image: Any) -> int:
    """What a file that has just been opened needs however small its picture is made."""
    if image.format == "TIFF":
        sides = (ExifTags.Base.TileWidth, ExifTags.Base.TileLength)
        width, height = (image.tag_v2.get(side, 0) for side in sides)
        return 8 * width * height
    if image.format not in ("JPEG", "MPO"):
        return 0
    # Pillow has read up to the first scan. Unless that is the only one, libjpeg keeps two bytes
    # for every coefficient of the whole image.
    image.fp.seek(-8 - 2 * image.layers, 1)
    if image.fp.read(2) == b"\xff\xda" and not image.info.get("progressive"):
        return 0
    blocks = [across * down for _, across, down, _ in image.layer]
    return 2 * image.width * image.height * sum(blocks) // max(blocks)
