"""Getting pixels back from the batches of a user's own loader. Labels are never looked at."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system.errors import ZooError

_IMAGE_KEYS = ("pixel_values", "image", "images", "img", "input", "inputs", "x", "data")
# Noise and other normalisations stray a little outside 0 to 255; raw bytes land far beyond.
_PLAUSIBLE_PIXEL = 10 * 255


def batch_pixels(batch: object, preprocessing: Preprocessing) -> Tensor:
    """`[B, H, W, 3]` pixels from a tensor, tuple or dict batch, unclamped so nothing is lost."""
    images = _find_images(batch)
    if images is None:
        raise ZooError(
            f"A {type(batch).__name__} batch holds no image tensor; "
            "yield [B, C, H, W] tensors, alone or in a tuple or dict."
        )
    images = images.detach().cpu()
    images = images[None] if images.ndim == 3 else images
    channels = preprocessing.input_size[0]
    if images.ndim != 4 or images.shape[1] != channels:
        last = images.ndim == 4 and images.shape[3] in (1, 3, 4)
        raise ZooError(
            f"A batch has shape {list(images.shape)} but the model takes [B, {channels}, H, W]"
            + ("; its channels are last, so apply permute(0, 3, 1, 2)." if last else ".")
        )
    pixels = preprocessing.restore(images)
    if not pixels.isfinite().all():
        raise ZooError("A batch holds NaN or infinite values; check the loader's transforms.")
    if not images.is_floating_point() or (pixels.abs() > _PLAUSIBLE_PIXEL).any():
        raise ZooError(
            f"A batch holds {images.dtype} values up to {images.max().item():.0f}, which look like "
            f"0 to 255 pixels; divide by 255 and normalise with mean {preprocessing.mean} and "
            f"std {preprocessing.std}, or pass the folder itself."
        )
    return pixels.half()


def mismatches(pixels: Tensor, preprocessing: Preprocessing) -> list[str]:
    """Sentences on how a loader's `[B, H, W, 3]` pixels differ from what `predict` would use."""
    found = []
    if (size := tuple(pixels.shape[1:3])) != preprocessing.size:
        found.append(f"The loader's images are {size}, but the model states {preprocessing.size}.")
    values = preprocessing.normalise(pixels)
    if min(preprocessing.mean) > 0 and values.min() > -0.01 and values.max() < 1.01:
        found.append("The loader's values run from 0 to 1, but the model states a mean and std.")
    remedy = " If the loader is right, say so with configure(), so that files are read alike."
    return [sentence + remedy for sentence in found]


def _find_images(batch: object) -> Tensor | None:
    if isinstance(batch, np.ndarray) and batch.ndim >= 3:
        return torch.tensor(np.ascontiguousarray(batch))
    if isinstance(batch, Tensor):
        return batch if batch.ndim >= 3 else None
    if isinstance(batch, Mapping):
        batch = [batch[key] for key in _IMAGE_KEYS if key in batch] or list(batch.values())
    if isinstance(batch, tuple | list):
        found = (_find_images(part) for part in batch)
        first = next((images for images in found if images is not None), None)
        if first is not None and first.ndim == 3 and len(batch) > 1:
            # A collate function that returns a plain list of images.
            alike = [part for part in batch if getattr(part, "shape", None) == first.shape]
            if len(alike) == len(batch):
                return torch.stack([torch.as_tensor(part) for part in alike])
        return first
    return None
