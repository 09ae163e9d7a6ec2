"""Getting pixels back from tensors that a user has prepared for the model."""

import torch
from torch import Tensor

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system.errors import ZooError

# Noise and other normalisations stray a little outside 0 to 255; raw bytes land far beyond.
_PLAUSIBLE_PIXEL = 10 * 255


def batch_pixels(images: Tensor, preprocessing: Preprocessing) -> Tensor:
    """`[B, H, W, 3]` pixels from a model's input, unclamped so that nothing is lost."""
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
    return pixels


def mismatches(pixels: list[Tensor], preprocessing: Preprocessing) -> list[str]:
    """Sentences on how a loader's `[H, W, 3]` pixels differ from what `predict` would use."""
    found = []
    if (size := tuple(pixels[0].shape[:2])) != preprocessing.size:
        found.append(f"The loader's images are {size}, but the model states {preprocessing.size}.")
    values = torch.cat([preprocessing.normalise(image[None]).flatten() for image in pixels])
    if min(preprocessing.mean) > 0 and values.min() > -0.01 and values.max() < 1.01:
        found.append("The loader's values run from 0 to 1, but the model states a mean and std.")
    remedy = " If the loader is right, say so with configure(), so that files are read alike."
    return [sentence + remedy for sentence in found]
