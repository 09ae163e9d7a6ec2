"""From pixels of more than 8 bits to the 8-bit picture that they hold."""

import math

import numpy as np
from numpy.typing import NDArray

# Files seldom say how many of their 16 bits a sensor filled, so the values decide.
_WHITES = (255, 1023, 4095, 16383, 65535)
# The gap between the levels of an 8-bit picture that was widened, and the white that goes with it.
_WIDENED: dict[float, int] = {4: 1023, 16: 4095, 64: 16383, 256: 65535, 257: 65535}
_SAMPLED_PIXELS = 250_000
_OUTLIER_SHARE = 0.0005
# Fewer levels than this make a mask or a diagram, in which gaps mean nothing.
_FEWEST_LEVELS = 16
_BLOCK_VALUES = 2**20


def to_eight_bits(
    values: NDArray, *, white: float | None = None, no_data: float | None = None
) -> NDArray[np.uint8]:
    """Scale `[H, W, C]` values, all channels alike. `white` is given if the file states it."""
    black, white = (0.0, white) if white else _black_and_white(_levels(values, no_data))
    pixels = np.empty(values.shape, np.uint8)
    rows = max(_BLOCK_VALUES // values[0].size, 1)
    for top in range(0, len(values), rows):  # In blocks, since float64 is four times the size.
        block = values[top : top + rows].astype(np.float64)
        block[np.isnan(block) | (block == no_data)] = black
        pixels[top : top + rows] = np.rint(
            (block.clip(black, white) - black) * (255 / (white - black))
        )
    return pixels


def _levels(values: NDArray, no_data: float | None) -> NDArray[np.float64]:
    """The distinct values in ascending order, without stray pixels and marks for missing data."""
    step = math.ceil(math.sqrt(values.shape[0] * values.shape[1] / _SAMPLED_PIXELS))
    sample = values[::step, ::step].astype(np.float64)
    sample = np.sort(sample[np.isfinite(sample) & (sample != no_data)])
    strays = min(max(round(len(sample) * _OUTLIER_SHARE), values.shape[2]), len(sample) // 4)
    levels = np.unique(sample[strays : len(sample) - strays])
    if len(levels) > _FEWEST_LEVELS:
        # A fill value, such as -9999 or 65535, lies further out than the rest is wide.
        gaps, spread = np.diff(levels), levels[-2] - levels[1]
        levels = levels[int(gaps[0] > spread) : len(levels) - int(gaps[-1] > spread)]
    return levels


def _black_and_white(levels: NDArray[np.float64]) -> tuple[float, float]:
    low, high = map(float, levels[[0, -1]]) if len(levels) else (0.0, 0.0)
    if low < -0.1 * abs(high):  # Centred on zero, as z-scores are.
        return (-1, 1) if max(-low, high) <= 1.05 or low == high else (low, high)
    is_whole = bool((levels == levels.round()).all())
    if high <= 1.25:  # Resampling and sharpening overshoot.
        return 0, 1 if is_whole or high > 1 / 255 else high
    if high < 16 and not is_whole:
        return 0, high
    least = high / (1.02 if is_whole else 1.25)
    if len(levels) > _FEWEST_LEVELS:
        least = max(least, _WIDENED.get(float(np.median(np.diff(levels))), 0))
    return 0, next((white for white in _WHITES if least <= white), high)
