"""How pictures become a model's input, with the same result as timm's evaluation transform."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arfnet_zoo.data.decode import ImageSource, decoded
from arfnet_zoo.data.limits import MAX_PIXELS
from arfnet_zoo.system.errors import ZooError, listing

_LUMA = (0.299, 0.587, 0.114)
_CROP_MODES = ("center", "squash", "border")


@dataclass(frozen=True)
class Preprocessing:
    """The fields of a timm `pretrained_cfg` that describe the input.

    Images are kept as *frames*: `[H, W, 3]` pixels from 0 to 255, resized but still with the
    margin that the centre crop removes, so that training can crop elsewhere.
    """

    input_size: tuple[int, int, int] = (3, 224, 224)
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    crop_pct: float = 0.875
    crop_mode: str = "center"
    interpolation: str = "bilinear"
    bgr: bool = False

    def __post_init__(self) -> None:
        channels = self.input_size[0]
        if channels not in (1, 3) or min(self.input_size) < 1:
            raise ZooError(f"Input size {self.input_size} is not that of a grey or colour image.")
        if len(self.mean) != channels or len(self.std) != channels or min(self.std) <= 0:
            raise ZooError(f"Give {channels} values for mean and {channels} positive ones for std.")
        if not 0 < self.crop_pct <= 2:
            raise ZooError(f"crop_pct is {self.crop_pct}; give a fraction such as 0.875.")
        if self.crop_mode not in _CROP_MODES:
            raise ZooError(f"crop_mode is {self.crop_mode!r}; use one of {listing(_CROP_MODES)}.")
        if self.interpolation.upper() not in Image.Resampling.__members__:
            raise ZooError(f"interpolation is {self.interpolation!r}; use bilinear or bicubic.")

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Preprocessing:
        given = {key: config[key] for key in cls.__dataclass_fields__ if config.get(key)}
        for key in given.keys() & {"input_size", "mean", "std"}:
            given[key] = tuple(given[key])
        return cls(**given)

    @property
    def size(self) -> tuple[int, int]:
        return self.input_size[1:]

    def __str__(self) -> str:
        kind = "grey" if self.input_size[0] == 1 else "BGR" if self.bgr else "RGB"
        mean, std = ([round(value, 4) for value in values] for values in (self.mean, self.std))
        return (
            f"{kind} at input_size={self.size}, mean={mean}, std={std}, crop_pct={self.crop_pct}, "
            f"crop_mode={self.crop_mode!r}, interpolation={self.interpolation!r}"
        )

    def read(self, source: ImageSource, max_pixels: int = MAX_PIXELS) -> Tensor:
        """Decode one image to its frame."""
        side = math.floor(max(self.size) / self.crop_pct)
        with decoded(source, at_least=side, max_pixels=max_pixels) as image:
            return self.frame(image)

    def frame(self, image: Image.Image) -> Tensor:
        height, width = (math.floor(side / self.crop_pct) for side in self.size)
        scaled_height, scaled_width = self._scaled_size(image, height, width)
        height, width = max(height, self.size[0]), max(width, self.size[1])
        left = _offset(scaled_width, width, self.size[1])
        top = _offset(scaled_height, height, self.size[0])
        # Resampling only the part that is kept saves time and bounds memory for thin images.
        x0, x1 = max(left, 0), min(left + width, scaled_width)
        y0, y1 = max(top, 0), min(top + height, scaled_height)
        box = (
            x0 * image.width / scaled_width,
            y0 * image.height / scaled_height,
            x1 * image.width / scaled_width,
            y1 * image.height / scaled_height,
        )
        kept = image.resize((x1 - x0, y1 - y0), Image.Resampling[self.interpolation.upper()], box)
        if kept.size != (width, height):
            fill = [round(255 * value) for value in (self.mean * 3)[:3]]
            padded = Image.new("RGB", (width, height), tuple(fill))
            padded.paste(kept, (x0 - left, y0 - top))
            kept = padded
        return torch.from_numpy(np.array(kept))

    def centre(self, frames: Tensor) -> Tensor:
        """The evaluation crop of `[B, H, W, 3]` frames."""
        top, left = ((frames.shape[1 + axis] - self.size[axis]) // 2 for axis in (0, 1))
        return frames[:, top : top + self.size[0], left : left + self.size[1]]

    def normalise(self, pixels: Tensor) -> Tensor:
        """`[B, H, W, 3]` pixels to a model's `[B, C, H, W]` input, in channels-last memory."""
        values = (pixels.flip(3) if self.bgr else pixels).to(torch.float32, copy=True)
        if self.input_size[0] == 1:
            values = values @ values.new_tensor(_LUMA)[:, None]
        # Whole rows at a time: broadcasting over three channels does not vectorise.
        mean, std = (values.new_tensor(v).repeat(values.shape[2]) for v in (self.mean, self.std))
        rows = values.flatten(2).sub_(255 * mean).div_(255 * std)
        return rows.view(values.shape).permute(0, 3, 1, 2)

    def restore(self, batch: Tensor) -> Tensor:
        """The inverse of `normalise`."""
        values = batch.permute(0, 2, 3, 1).float()
        pixels = (values * values.new_tensor(self.std) + values.new_tensor(self.mean)) * 255
        return (pixels.flip(3) if self.bgr else pixels).expand(-1, -1, -1, 3)

    def _scaled_size(self, image: Image.Image, height: int, width: int) -> tuple[int, int]:
        if self.crop_mode == "squash":
            return height, width
        if self.crop_mode == "center" and height == width:
            short = min(image.size)
            return int(height * image.height / short), int(width * image.width / short)
        pick = max if self.crop_mode == "border" else min
        ratio = pick(image.height / height, image.width / width)
        return max(round(image.height / ratio), 1), max(round(image.width / ratio), 1)


def _offset(scaled: int, frame: int, crop: int) -> int:
    """Where the frame starts, so that its centre crop lands exactly where timm's does."""
    start = round((scaled - crop) / 2) if scaled >= crop else -((crop - scaled) // 2)
    return start - (frame - crop) // 2
