"""The pictures in the report, each from a bounded sample so that folder size does not matter."""

import base64
import io

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from torch import Tensor

_THUMBNAIL = 160
_FEWEST_POINTS = 5
# For the largest classes. More colours than these could not be told apart in a key.
PALETTE = (
    "#2f7ed8", "#f28e2b", "#2ca02c", "#d62728", "#9467bd",
    "#a0652f", "#f07cc8", "#17becf", "#c9c520", "#0b7a6b",
)  # fmt: skip


def scatter(logits: Tensor) -> list[list[float]]:
    """t-SNE positions, from 0 to 100, of the images' class scores."""
    from sklearn.manifold import TSNE  # Slow to import, and needed only here.

    scores = F.normalize(logits - logits.mean(1, keepdim=True), dim=1).numpy()
    if len(np.unique(scores, axis=0)) < _FEWEST_POINTS:
        return []
    perplexity = min(15, len(scores) / 3)
    points = TSNE(perplexity=perplexity, max_iter=350, angle=0.8, random_state=0).fit_transform(
        scores
    )
    points -= points.min(0)
    return (100 * points / points.max(0).clip(1e-9)).astype(float).round(1).tolist()


def thumbnail(pixels: Tensor, heat: Tensor | None = None, side: int = _THUMBNAIL) -> str:
    """A data URL of `[H, W, 3]` pixels, optionally under an `[h, w]` map from 0 to 1."""
    image = Image.fromarray(pixels.clamp(0, 255).to(torch.uint8).numpy())
    image = ImageOps.contain(image, (side, side))
    if heat is not None:
        grey = Image.fromarray((255 * heat).to(torch.uint8).numpy())
        grey = grey.resize(image.size, Image.Resampling.BICUBIC)
        image = Image.blend(image, ImageOps.colorize(grey, "#10106a", "#ff2000", "#ffe000"), 0.5)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
