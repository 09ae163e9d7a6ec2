"""ARFNet's attention extraction module (AEM, Table I of the paper)."""

import torch.nn.functional as F
from torch import Tensor, nn

REDUCTION = 64


def _narrow(channels: int) -> int:
    return max(channels // REDUCTION, 1)


def _conv_norm_act(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class ChannelAttention(nn.Sequential):
    """Squeeze-and-excitation: `[B, C]` pooled features to a `[B, C]` gate between 0 and 1."""

    def __init__(self, channels: int) -> None:
        width = _narrow(channels)
        super().__init__(
            nn.Linear(channels, width), nn.ReLU(), nn.Linear(width, channels), nn.Sigmoid()
        )


class SpatialAttention(nn.Module):
    """An encoder-decoder from a `[B, C, H, W]` map to weights that sum to 1 over each plane."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        width = _narrow(channels)
        self.squeeze = nn.Conv2d(channels, width, 1)
        self.encode = _conv_norm_act(width, 2 * width)
        # At stride 1 a transposed convolution is an ordinary one with a mirrored kernel.
        self.middle = nn.Sequential(
            _conv_norm_act(2 * width, 4 * width), _conv_norm_act(4 * width, 2 * width)
        )
        self.decode = _conv_norm_act(2 * width, width)
        # A softmax over positions cancels any bias.
        self.expand = nn.Conv2d(width, channels, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        hidden = F.max_pool2d(self.encode(self.squeeze(features)), 2, ceil_mode=True)
        hidden = F.interpolate(self.middle(hidden), features.shape[2:], mode="nearest")
        scores = self.expand(self.decode(hidden))
        # Each memory layout has its own way to take the softmax without a copy.
        if scores.is_contiguous():
            return scores.flatten(2).softmax(2).view_as(scores)
        weights = scores.permute(0, 2, 3, 1).flatten(1, 2).softmax(1)
        return weights.unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)
