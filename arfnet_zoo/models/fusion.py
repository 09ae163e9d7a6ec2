"""Multilayer attention residual fusion (MARF, Eq. 2 of the paper)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.models.attention import ChannelAttention, SpatialAttention

LINK_GROUPS = 8


class AttentionFusion(nn.Module):
    """Attend to one stage's map and fuse it with the stage before.

    Both terms pass through per-channel gates. At zero, where they start, the block is an exact
    identity and a pretrained trunk is undisturbed; at one it is the paper's formula.

    Args:
        channels: Width of this stage.
        before: Width of the stage before, if there is one.
        stride: How much smaller the next stage's map is; `None` after the last stage.
        prefix_tokens: For a transformer, how many leading tokens pass by untouched.
    """

    def __init__(
        self, channels: int, before: int | None, stride: int | None, prefix_tokens: int = 0
    ) -> None:
        super().__init__()
        self.stride = stride
        self.prefix_tokens = prefix_tokens
        self.channel = ChannelAttention(channels)
        self.spatial = SpatialAttention(channels)
        self.attention_gate = nn.Parameter(torch.zeros(channels))
        self.link = None
        if before is not None:
            self.link = nn.Conv2d(before, channels, 1, groups=LINK_GROUPS)
            self.link_gate = nn.Parameter(torch.zeros(channels))

    def forward(
        self, x: Tensor, carried: Tensor | None, grid: tuple[int, int] | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """Return the fused features and what the next block needs; `grid` shapes tokens."""
        if grid is None:
            return self._fuse(x, carried)
        patches = x[:, self.prefix_tokens :].unflatten(1, grid).permute(0, 3, 1, 2)
        fused, carried = self._fuse(patches, carried)
        tokens = fused.permute(0, 2, 3, 1).flatten(1, 2)
        return torch.cat([x[:, : self.prefix_tokens], tokens], 1), carried

    def _fuse(self, features: Tensor, carried: Tensor | None) -> tuple[Tensor, Tensor | None]:
        dtype = features.dtype
        positions = features.shape[2] * features.shape[3]
        # Everything per-channel is multiplied out first, leaving two passes over the whole map.
        gain = self.channel(features.mean((2, 3))) * self.attention_gate * positions
        weights = self.spatial(features).to(dtype) * gain.to(dtype)[:, :, None, None]
        fused = attended = torch.addcmul(features, features, weights)
        if self.link is not None and carried is not None:
            # Not `/ 2`: some releases of torch cannot export a parameter and an integer together.
            share = (self.link_gate * 0.5).to(dtype)[:, None, None]
            # Sums and products alone, since ONNX Runtime has no int8 subtraction.
            kept = torch.addcmul(attended, attended, -share)
            fused = torch.addcmul(kept, self.link(carried).to(dtype), share)
        if self.stride is None:
            return fused, None
        if self.stride > 1:  # Pooling before the link's convolution costs a quarter as much.
            attended = F.avg_pool2d(attended, self.stride, ceil_mode=True)
        return fused, attended
