"""The one image decoder: any ordinary file to the upright RGB picture that a viewer shows."""

import functools
import io
import os
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, UnidentifiedImageError

from arfnet_zoo.system.errors import ImageError, ImageTooLargeError, first_line

MAX_PIXELS = 250_000_000
# An explicit list keeps out the Pillow plug-ins that start other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF", "HEIF")
# JPEG's own scaling is coarse, so leave the last step to the proper resampling filter.
_DRAFT_MARGIN = 1.4
# Decoding takes several bytes a pixel, so the largest images are not decoded side by side.
_LARGE, _ONE_AT_A_TIME = 30_000_000, threading.Lock()

ImageSource = str | os.PathLike[str] | bytes | Image.Image


def decode(
    source: ImageSource, *, at_least: int | None = None, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """Read a path, a file's bytes or a PIL image.

    A JPEG is decoded at reduced size while its shorter side stays above `at_least`.
    """
    _prepare_pillow()
    try:
        if isinstance(source, Image.Image):
            return _as_shown(source, max_pixels)
        file: IO[bytes] = io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb")  # noqa: SIM115
        with file:
            image = Image.open(file, formats=FORMATS)
            _check_size(image, max_pixels)
            if at_least:
                side = round(at_least * _DRAFT_MARGIN)
                image.draft(None, (side, side))
            with _ONE_AT_A_TIME if image.width * image.height > _LARGE else nullcontext():
                return _as_shown(image, max_pixels)
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"over the limit of {max_pixels:,} pixels") from error
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a supported format") from error
    except Exception as error:  # Decoders report damage with almost any exception type.
        raise ImageError(f"damaged or unreadable ({first_line(error)})") from error


def looks_like_image(path: Path) -> bool:
    """Whether a file starts as one of the supported formats does."""
    _prepare_pillow()
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError:
        return False
    return any(accepts and accepts(start) for _, accepts in map(Image.OPEN.__getitem__, FORMATS))


@functools.cache
def _prepare_pillow() -> None:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    # Pillow's own limit would refuse a 200-megapixel phone photo.
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


def _check_size(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels:
        raise ImageTooLargeError(
            f"{image.width}x{image.height} is over the limit of {max_pixels:,} pixels"
        )


def _as_shown(image: Image.Image, max_pixels: int) -> Image.Image:
    _check_size(image, max_pixels)
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:  # Else it would only be copied.
        image = ImageOps.exif_transpose(image)
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_eight_bits(image)
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        profile = io.BytesIO(image.info["icc_profile"])
        srgb = ImageCms.createProfile("sRGB")
        image = ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey by its container's range, or by its own where a sensor left that unused."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    black, peak = min(float(values.min()), 0.0), float(values.max())
    if image.mode == "F" and peak <= 1:
        white = 1.0
    elif peak <= 255:
        white = 255.0
    elif 4095 < peak <= 65535:
        white = 65535.0
    else:
        white = peak
    return Image.fromarray(np.rint((values - black) * (255 / (white - black))).astype(np.uint8))
