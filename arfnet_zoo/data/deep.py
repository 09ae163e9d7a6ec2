"""Reading files of more than 8 bits a channel, of which Pillow would keep only the high byte."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from arfnet_zoo.data.depth import to_eight_bits
from arfnet_zoo.data.repair import bare_png

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_PREMULTIPLIED, _STRAIGHT = 1, 2
# Each of the others wraps a second image file, whose size the TIFF header does not bound.
_COMPRESSIONS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD", "LZMA"}


@dataclass(frozen=True)
class DeepImage:
    """What the header says, and a function that reads the `[H, W]` or `[H, W, C]` values."""

    size: tuple[int, int]
    value_bytes: int
    read: Callable[[], NDArray]
    alpha: int | None = _STRAIGHT
    inverted: bool = False
    white: float | None = None
    no_data: float | None = None
    orientation: int | None = None

    def eight_bits(self) -> Image.Image:
        values = np.atleast_3d(self.read())
        colours = 3 if values.shape[2] >= 3 else 1
        pixels = to_eight_bits(values[..., :colours], white=self.white, no_data=self.no_data)
        if self.inverted:
            np.invert(pixels, out=pixels)
        mode = "RGB" if colours == 3 else "L"
        if self.alpha and values.shape[2] > colours:
            pixels = np.dstack([pixels, to_eight_bits(values[..., colours : colours + 1])])
            mode += "a" if self.alpha == _PREMULTIPLIED else "A"
        del values
        image = Image.frombytes(mode, pixels.shape[1::-1], pixels.data)
        return image.convert(mode.upper()) if mode.endswith("a") else image


def deep_image(image: Image.Image) -> DeepImage | None:
    """The full values behind a Pillow image, if it is deep. Colour needs its file, still unread."""
    file: IO[bytes] | None = getattr(image, "fp", None)
    tags = getattr(image, "tag_v2", {})
    pixels = image.width * image.height
    if file and getattr(image, "tile", None) and not image.tell():
        if max(tags.get(ExifTags.Base.BitsPerSample, [8])) > 8 and (deep := deep_tiff(file)):
            return deep
        if read := _reader(image, file):
            return DeepImage(image.size, 8 * pixels, read)
    if image.mode == "F" or image.mode.startswith("I"):
        inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
        return DeepImage(image.size, 8 * pixels, lambda: np.asarray(image), inverted=inverted)
    return None


def deep_tiff(file: IO[bytes]) -> DeepImage | None:
    """The first page of a deep grey or colour TIFF, many kinds of which Pillow cannot open."""
    import tifffile

    file.seek(0)
    tiff = tifffile.TiffFile(file, is_ome=False)
    page: Any = tiff.pages.first
    if (
        page.bitspersample <= 8
        or page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
        or getattr(page.compression, "name", None) not in _COMPRESSIONS
    ):
        return None

    def read() -> NDArray:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)

    fills_its_type = page.bitspersample == 8 * page.dtype.itemsize
    return DeepImage(
        (page.imagewidth, page.imagelength),
        page.nbytes + math.prod(page.chunks) * page.dtype.itemsize,
        read,
        alpha=next(iter(page.extrasamples), None),
        inverted=page.photometric == _WHITE_IS_ZERO,
        white=None if fills_its_type or page.dtype.kind != "u" else 2**page.bitspersample - 1,
        no_data=float(page.nodata) if "GDAL_NODATA" in page.tags else None,
        orientation=page.tags.valueof("Orientation", 1),
    )


def _reader(image: Any, file: IO[bytes]) -> Callable[[], NDArray] | None:
    """For the other formats that hold 16 bits a channel."""
    if image.format not in ("PNG", "JPEG2000", "PPM"):
        return None
    import imagecodecs

    def data(start: int = 0, count: int = -1) -> bytes:
        file.seek(start)
        return file.read(count)

    if image.format == "PNG" and ";16" in image.tile[0].args:
        return lambda: imagecodecs.png_decode(bare_png(data()))
    if image.format == "JPEG2000" and image.mode in ("RGB", "RGBA", "LA"):
        # The SIZ segment gives the first channel's bits, less one.
        if data(0, 2**16).partition(b"\xff\x4f\xff\x51")[2][38:39] == b"\x0f":
            return lambda: imagecodecs.jpeg2k_decode(data())
    elif image.format == "PPM":
        start, shape = image.tile[0].offset, (image.height, image.width, 3)
        if data(0, 2) == b"P6" and data(0, start).split()[-1] == b"65535":
            return lambda: np.frombuffer(data(start, 2 * math.prod(shape)), ">u2").reshape(shape)
    return None
