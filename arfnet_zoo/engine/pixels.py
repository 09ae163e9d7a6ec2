"""What tells blank frames and near-copies from other images, without any model."""

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.feed import encode
from arfnet_zoo.system.runtime import Runtime

_THUMBNAIL = 8


def pixel_summaries(images: ImageSet, runtime: Runtime, rows: Tensor | None = None) -> Tensor:
    """For each image, the spread of its pixels and then a thumbnail less its mean colour."""

    def summarise(frames: Tensor) -> Tensor:
        planes = images.preprocessing.centre(frames).permute(0, 3, 1, 2).float().contiguous()
        spread, mean = torch.std_mean(planes, (2, 3), correction=0, keepdim=True)
        thumbnails = F.adaptive_avg_pool2d(planes, _THUMBNAIL) - mean
        return torch.cat([spread.amax(1).flatten(1), thumbnails.flatten(1)], 1).to(runtime.device)

    return encode(images, summarise, runtime, "Looking for copies", rows).cpu()
