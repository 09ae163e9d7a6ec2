"""Convolutions as matrix products, for training on a CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.engine.winograd import LARGEST_SIDE, winograd
from arfnet_zoo.system.runtime import Runtime

_LEAST_CHANNELS = 256
_LEAST_WINOGRAD_BATCH = 24  # Transforming the kernels costs the same for any batch.


@contextmanager
def convolving_by_matmul(modules: list[nn.Module], runtime: Runtime) -> Iterator[None]:
    """In fp32 and with AMX, most wide convolutions train faster as matrix products."""
    fp32 = runtime.dtype == torch.float32
    suited = runtime.on_cpu and (fp32 or torch.cpu._is_amx_tile_supported())
    layers = {m for module in modules for m in module.modules() if suited and _is_wide(m)}
    for layer in layers:
        vars(layer)["_conv_forward"] = partial(convolve_fp32 if fp32 else convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["_conv_forward"]


def convolve_fp32(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The fastest of three ways. bf16 is too coarse for Winograd's."""
    if layer.kernel_size == (1, 1) or layer.stride != (1, 1):
        return convolve(layer, x, weight, bias)
    plain = layer.kernel_size == (3, 3) and layer.padding == (1, 1) and bias is None
    if plain and max(x.shape[2:]) <= LARGEST_SIDE and len(x) >= _LEAST_WINOGRAD_BATCH:
        return winograd(x, weight)
    # Unfolding would be no faster here, and would keep a copy of the map for each tap.
    return F.conv2d(x, weight, bias, padding=layer.padding)


def convolve(layer: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    (rows, columns), (down, across) = layer.kernel_size, layer.stride
    top, left = map(int, layer.padding)
    x = x.permute(0, 2, 3, 1)
    x = F.pad(x, (0, 0, left, left, top, top)) if top or left else x
    height, width = x.shape[1] - rows + 1, x.shape[2] - columns + 1
    taps = [
        x[:, i : i + height : down, j : j + width : across]
        for i in range(rows)
        for j in range(columns)
    ]
    patches = torch.cat(taps, 3) if len(taps) > 1 else taps[0].contiguous()
    return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)


def _is_wide(layer: nn.Module) -> TypeGuard[nn.Conv2d]:
    return (
        type(layer) is nn.Conv2d
        and min(layer.in_channels, layer.out_channels) >= _LEAST_CHANNELS
        and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and not isinstance(layer.padding, str)
    )
