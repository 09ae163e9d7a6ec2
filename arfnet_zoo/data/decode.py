"""The one image decoder: any ordinary file to the upright RGB picture that a viewer shows."""

import io
import os
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import pi_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from arfnet_zoo.data import limits
from arfnet_zoo.data.deep import DeepImage, deep_image, deep_tiff
from arfnet_zoo.data.limits import MAX_PIXELS
from arfnet_zoo.data.repair import JPEG_START, PNG_START, repairs
from arfnet_zoo.system.errors import ImageError, ImageTooLargeError, first_line

# An explicit list keeps out the Pillow plug-ins that start other programs, such as EPS.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
# JPEG's own scaling is coarse, so leave the last step to the proper resampling filter.
_DRAFT_MARGIN = 1.4
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

ImageSource = str | os.PathLike[str] | bytes | Image.Image


@contextmanager
def decoded(
    source: ImageSource, *, at_least: int | None = None, max_pixels: int = MAX_PIXELS
) -> Iterator[Image.Image]:
    """Read a path, an upload's bytes or a PIL image. The picture lasts until the block ends.

    A JPEG is decoded at reduced size while its shorter side stays above `at_least`.
    """
    allowance = limits.UPLOADS if isinstance(source, bytes) else limits.FILES
    with ExitStack() as reserved:

        def reserve(size: tuple[int, int], memory: int) -> None:
            limits.check_size(size, max_pixels)
            if allowance is limits.UPLOADS and memory > allowance.size:
                raise ImageTooLargeError(
                    f"{size[0]}x{size[1]} would take {memory // 10**6:,} MB to decode, over the "
                    f"limit of {allowance.size // 10**6} MB; send it smaller, or as a baseline JPEG"
                )
            reserved.close()
            reserved.enter_context(allowance.take(memory))

        with _explained(max_pixels):
            image = _Decoder(at_least, reserve).read(source)
        if image is not source:
            reserved.callback(image.close)
        yield image


def looks_like_image(path: Path) -> bool:
    """Whether a file starts as one of the supported formats does."""
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError:
        return False
    return _format(start) is not None or pi_heif.is_supported(start)


def _format(start: bytes) -> str | None:
    Image.init()
    return next((f for f in FORMATS if (test := Image.OPEN[f][1]) and test(start) is True), None)


@contextmanager
def _explained(max_pixels: int) -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLargeError(limits.pixel_limit(max_pixels)[1]) from error
    except UnidentifiedImageError as error:
        raise ImageError("not an image in a supported format") from error
    except Exception as error:  # Decoders report damage with almost any exception type.
        traceback.clear_frames(error.__traceback__)  # They would keep the pixels alive.
        raise ImageError(f"damaged or unreadable ({first_line(error)})") from error


class _Decoder:
    """`reserve` is called with an image's size and memory before any pixel is read."""

    def __init__(
        self, at_least: int | None, reserve: Callable[[tuple[int, int], int], None]
    ) -> None:
        self._at_least = at_least
        self._reserve = reserve

    def read(self, source: ImageSource) -> Image.Image:
        if isinstance(source, Image.Image):
            return self._picture(source, source.size, 0)
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            try:
                return self._from_file(file)
            except (OSError, SyntaxError, ValueError) as error:
                traceback.clear_frames(error.__traceback__)
                if isinstance(error, ImageError) or (image := self._repaired(file)) is None:
                    raise
                return image

    def _repaired(self, file: IO[bytes]) -> Image.Image | None:
        file.seek(0)
        if not (start := file.read(8)).startswith((PNG_START, JPEG_START)):
            return None
        *others, last = map(io.BytesIO, repairs(start + file.read()))
        checksums = [zlib.crc32(self._from_file(other).tobytes()) for other in others]
        image = self._from_file(last)
        return image if all(zlib.crc32(image.tobytes()) == crc for crc in checksums) else None

    def _from_file(self, file: IO[bytes]) -> Image.Image:
        start = file.read(32)
        if _format(start) == "WEBP":
            size = limits.webp_size(start)
            self._reserve(size, limits.picture_bytes(size, "WEBP"))
            image: Image.Image = Image.open(file, formats=["WEBP"])
            image.load()
            return _as_shown(image, _orientation(image))
        try:
            image = Image.open(file, formats=FORMATS)
        except UnidentifiedImageError:
            if _format(start) == "TIFF" and (deep := deep_tiff(file)):
                return self._deep_picture(deep, None)
            if not pi_heif.is_supported(start):
                raise
            file.seek(0)
            image = pi_heif.HeifImageFile(file)  # Registering it would change the host's Pillow.
        size, buffers = image.size, limits.buffer_bytes(image)
        if self._at_least:
            side = round(self._at_least * _DRAFT_MARGIN)
            image.draft(None, (side, side))
        return self._picture(image, size, buffers)

    def _picture(self, image: Image.Image, size: tuple[int, int], buffers: int) -> Image.Image:
        if deep := deep_image(image):
            return self._deep_picture(deep, image)
        self._reserve(size, buffers + limits.picture_bytes(image.size, image.format))
        image.load()
        return _as_shown(image, _orientation(image))

    def _deep_picture(self, deep: DeepImage, image: Image.Image | None) -> Image.Image:
        kind = image.format if image else None
        self._reserve(deep.size, deep.value_bytes + limits.picture_bytes(deep.size, kind))
        picture = deep.eight_bits()
        return _as_shown(picture, deep.orientation or _orientation(image or picture))


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Viewers ignore an EXIF block that they cannot parse.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _as_shown(image: Image.Image, orientation: int) -> Image.Image:
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        profile, srgb = io.BytesIO(image.info["icc_profile"]), ImageCms.createProfile("sRGB")
        with suppress(ImageCms.PyCMSError):  # The profile is damaged, or not for CMYK.
            image = ImageCms.profileToProfile(image, profile, srgb, outputMode="RGB") or image
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
        del layer
    if image.mode != "RGB":
        image = image.convert("RGB")
    # `exif_transpose` would also rewrite every tag, and fail on an odd one.
    return image.transpose(_TURNS[orientation]) if orientation in _TURNS else image
