"""A transformers image processor as a `Preprocessing`, and back."""

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system.errors import ZooError


def from_processor(processor: Any) -> Preprocessing:
    """Found by trying the processor, since each family gives its settings its own meaning."""
    if not hasattr(processor, "preprocess"):
        raise ZooError(f"Expected an image processor, not {type(processor).__name__}.")

    def run(image: Image.Image) -> Tensor:
        return processor(images=image, return_tensors="pt")["pixel_values"][0].float()

    black, white, red = (run(Image.new("RGB", (64, 64), c)) for c in ("black", "white", "red"))
    channels, height, width = black.shape
    black, white, red = (x[:, height // 2, width // 2].double() for x in (black, white, red))
    colour = Preprocessing(
        (channels, height, width),
        mean=tuple(round(value, 5) + 0.0 for value in (black / (black - white)).tolist()),
        std=tuple(round(value, 5) for value in (1 / (white - black)).tolist()),
        interpolation=_interpolation(getattr(processor, "resample", None)),
        bgr=bool(red[-1] > black[-1]) and channels == 3,
    )
    # Each pixel's colour says where it is, so the result shows which part was kept.
    across, down = np.meshgrid(np.linspace(0, 255, 600), np.linspace(0, 255, 400))
    ramps = Image.fromarray(np.stack([across, down, across], 2).round().astype(np.uint8))
    expected = colour.restore(run(ramps)[None])

    def error(candidate: Preprocessing) -> float:
        pixels = candidate.centre(candidate.frame(ramps)[None])
        return float((pixels - expected).abs().mean()) if pixels.shape == expected.shape else 255

    options = product(("center", "squash"), _crop_fractions(processor, height))
    best = min((replace(colour, crop_mode=m, crop_pct=p) for m, p in options), key=error)
    if error(best) > 0.5 + 128 / min(height, width):  # Libraries round a crop's corner differently.
        raise ZooError(
            f"{type(processor).__name__} does more than resize, crop and normalise; "
            "give a processor that does only those."
        )
    return best


def processor_config(preprocessing: Preprocessing) -> dict[str, Any]:
    """The `preprocessor_config.json` of a general-purpose processor that prepares images so."""
    height, width = (math.floor(side / preprocessing.crop_pct) for side in preprocessing.size)
    is_squashed = preprocessing.crop_mode == "squash"
    return {
        "image_processor_type": "BitImageProcessor",
        "size": {"height": height, "width": width} if is_squashed else {"shortest_edge": height},
        "crop_size": dict(zip(("height", "width"), preprocessing.size, strict=True)),
        "resample": int(Image.Resampling[preprocessing.interpolation.upper()]),
        "image_mean": preprocessing.mean,
        "image_std": preprocessing.std,
    }


def _crop_fractions(processor: Any, crop: int) -> list[float]:
    settings = processor.to_dict()
    size = settings.get("size")
    stated = size.values() if isinstance(size, dict) else [size]
    sides = [side for side in stated if isinstance(side, int)] or [crop]
    own = (settings.get("data_config") or settings).get("crop_pct")
    fractions = [1.0, own or 0.875]
    # Rounded down, so that dividing by it gives back the side and not one less.
    return fractions + [math.floor(1e6 * crop / side) / 1e6 for side in sides if 2 * side >= crop]


def _interpolation(resample: Any) -> str:
    """From Pillow's filter or number, or torchvision's mode."""
    value = getattr(resample, "value", Image.Resampling.BICUBIC if resample is None else resample)
    return value if isinstance(value, str) else Image.Resampling(value).name.lower()
