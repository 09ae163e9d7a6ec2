"""Ways of looking at frames. Each maps `[B, H, W, 3]` frames to pixels in the same layout."""

import random
from collections.abc import Callable

import torch
from torch import Tensor

from arfnet_zoo.data.images import resize
from arfnet_zoo.data.preprocessing import Preprocessing

View = Callable[[Tensor, Preprocessing], Tensor]


def whole(frames: Tensor, preprocessing: Preprocessing) -> Tensor:
    """What the model sees when it predicts."""
    return preprocessing.centre(frames)


def uncropped(frames: Tensor, preprocessing: Preprocessing) -> Tensor:
    """All that was kept of the image, at the frame's own size."""
    return frames


def shifted(frames: Tensor, preprocessing: Preprocessing) -> Tensor:
    """The whole object, moved and zoomed a little. Never mirrored: that changes text and signs."""
    return _crops(frames, preprocessing, area=(0.65, 1.0), wander=1.0)


def local(frames: Tensor, preprocessing: Preprocessing) -> Tensor:
    """ARFNet's local view: a crop from the middle."""
    return _crops(frames, preprocessing, area=(0.3, 0.6), wander=0.3)


def _crops(
    frames: Tensor, preprocessing: Preprocessing, area: tuple[float, float], wander: float
) -> Tensor:
    crops = []
    for frame in frames:
        scale = random.uniform(*area) ** 0.5
        height, width = (max(round(side * scale), 1) for side in frame.shape[:2])
        top = round((frame.shape[0] - height) * (1 + wander * random.uniform(-1, 1)) / 2)
        left = round((frame.shape[1] - width) * (1 + wander * random.uniform(-1, 1)) / 2)
        crop = frame[None, top : top + height, left : left + width]
        crops.append(resize(crop, preprocessing.size).float())
    return torch.cat(crops)
