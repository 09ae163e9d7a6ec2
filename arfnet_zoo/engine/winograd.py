"""A 3x3 convolution of a small map in a fifth of the multiplications (Lavin and Gray, 2016).

The map and the kernel are read as polynomials, evaluated at a few points, multiplied there and
interpolated back. The whole map is one tile, so each of those steps is one matrix product.
"""

import functools

import torch
from torch import Tensor

_POINTS = (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, -4.0)
# Each further point costs precision. At this side the relative error is under 1e-4 in fp32.
LARGEST_SIDE = len(_POINTS) - 1


def winograd(x: Tensor, weight: Tensor) -> Tensor:
    """`conv2d(x, weight, padding=1)` for `[B, C, H, W]` maps and a `[O, C, 3, 3]` weight."""
    batch, channels, height, width = x.shape
    of_map, of_kernel, back = map(torch.kron, _transforms(height), _transforms(width), strict=True)
    maps = (of_map @ x.permute(2, 3, 0, 1).reshape(height * width, -1)).view(-1, batch, channels)
    kernels = (of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(len(maps), channels, -1)
    output = (back @ (maps @ kernels).flatten(1)).view(height, width, batch, -1)
    return output.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


@functools.cache
def _transforms(side: int) -> list[Tensor]:
    """Along one axis: map to points, kernel to points, and points to output."""
    points = torch.tensor(_POINTS[: side + 1], dtype=torch.float64)

    def evaluation(terms: int) -> Tensor:  # The last row is the point at infinity.
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    unpadded = evaluation(side + 2).inverse().T[:, 1:-1]
    return [part.float().contiguous() for part in (unpadded, evaluation(3), evaluation(side).T)]
