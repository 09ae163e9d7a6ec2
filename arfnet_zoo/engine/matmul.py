"""Convolutions as matrix products, for training on CPUs with matrix units (AMX)."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.runtime import Runtime

_LEAST_CHANNELS = 256


@contextmanager
def convolving_by_matmul(modules: list[nn.Module], runtime: Runtime) -> Iterator[None]:
    """With AMX, the backward pass of a wide convolution is slower than unfolding its input."""
    suited = runtime.on_cpu and runtime.dtype == torch.bfloat16
    suited = suited and bool(torch.cpu.get_capabilities().get("amx_bf16"))
    layers = {m for module in modules for m in module.modules() if suited and _is_wide(m)}
    for layer in layers:
        vars(layer)["_conv_forward"] = partial(convolve, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["_conv_forward"]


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
