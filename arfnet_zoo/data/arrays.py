"""NumPy arrays that hold pictures, as opposed to batches prepared for a model."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from arfnet_zoo.data.deep import DeepImage
from arfnet_zoo.system.errors import ZooError

_CHANNELS = (1, 3, 4)


def is_prepared(array: NDArray) -> bool:
    """Floats with their channels first are what a model takes."""
    if array.dtype.kind != "f" or array.ndim < 3:
        return False
    return array.shape[-3] in (1, 3) and array.shape[-1] not in _CHANNELS


def is_stack(array: NDArray) -> bool:
    """Whether the first axis counts pictures: `[N, H, W, C]`, or `[N, H, W]` for grey ones."""
    return array.ndim == 4 or (array.ndim == 3 and array.shape[2] not in _CHANNELS)


def pictures(array: NDArray) -> Iterator[Image.Image]:
    """The picture in an `[H, W]` or `[H, W, C]` array, or each one in a stack of them."""
    if not _is_clear(array):
        raise ZooError(
            f"An array has shape {list(array.shape)}; give [H, W] or [H, W, C] pictures, or a "
            "stack [N, H, W, C], with 1, 3 or 4 channels last."
        )
    if array.dtype.kind not in "buif" or not array.size:
        raise ZooError(f"An array of {array.size} {array.dtype} values is no picture; give pixels.")
    return map(_picture, array if is_stack(array) else [array])


def _is_clear(array: NDArray) -> bool:
    if array.ndim == 3 and is_stack(array):
        # It might instead be one picture with its channels first, or with many bands last.
        count, height, width = array.shape
        return count != 3 and height <= 2 * width and (count != height or height == width)
    return array.ndim in (2, 3) or (array.ndim == 4 and array.shape[3] in _CHANNELS)


def _picture(array: NDArray) -> Image.Image:
    values = np.atleast_3d(array)
    if values.dtype.kind == "f" and values.shape[2] > 1 and (values < -0.1).any():
        raise ZooError(
            "A colour array holds negative values, so it seems normalised; give its pixels or, "
            "if it is prepared for the model, put its channels first."
        )
    if values.dtype.kind == "b" or values.dtype == np.uint8:
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    return DeepImage((values.shape[1], values.shape[0]), values.nbytes, values.copy).eight_bits()
