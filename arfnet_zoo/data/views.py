"""Ways of looking at frames.

Each maps `[B, H, W, 3]` frames to pixels in the same layout. Its randomness comes from `[B, 3]`
uniform draws, so that an image gets the same view in whichever process it is.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from arfnet_zoo.data.images import resize
from arfnet_zoo.data.preprocessing import Preprocessing

DRAWS = 3

View = Callable[[Tensor, Preprocessing, Tensor], Tensor]


def whole(frames: Tensor, preprocessing: Preprocessing, draws: Tensor) -> Tensor:
    """What the model sees when it predicts."""
    return preprocessing.centre(frames)


def shifted(frames: Tensor, preprocessing: Preprocessing, draws: Tensor) -> Tensor:
    """The whole object, moved and zoomed a little. Never mirrored: that changes text and signs."""
    return _crops(frames, preprocessing, draws, area=(0.65, 1.0), wander=1.0)


def local(frames: Tensor, preprocessing: Preprocessing, draws: Tensor) -> Tensor:
    """ARFNet's local view: a crop from the middle."""
    return _crops(frames, preprocessing, draws, area=(0.3, 0.6), wander=0.3)


def _crops(
    frames: Tensor,
    preprocessing: Preprocessing,
    draws: Tensor,
    area: tuple[float, float],
    wander: float,
) -> Tensor:
    crops = []
    for frame, (zoom, down, across) in zip(frames, draws.tolist(), strict=True):
        scale = (area[0] + zoom * (area[1] - area[0])) ** 0.5
        height, width = (max(round(side * scale), 1) for side in frame.shape[:2])
        top = round((frame.shape[0] - height) * (0.5 + wander * (down - 0.5)))
        left = round((frame.shape[1] - width) * (0.5 + wander * (across - 0.5)))
        crop = frame[None, top : top + height, left : left + width]
        crops.append(resize(crop, preprocessing.size).float())
    return torch.cat(crops)
