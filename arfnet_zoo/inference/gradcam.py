"""Grad-CAM (Selvaraju et al., 2017): where in an image the evidence for a prediction lies."""

import math

import torch
from torch import Tensor, nn

from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.fusion import AttentionFusion


def grad_cam(network: Network, pixels: Tensor, labels: Tensor) -> Tensor | None:
    """`[B, h, w]` maps from 0 to 1, or `None` for an architecture whose stages are unknown."""
    if not network.stages:
        return None
    last = [m for m in network.stages[-1] if not isinstance(m, AttentionFusion)][-1]
    # After a transformer's last attention only the class token matters, so look just before it.
    has_norm = hasattr(last, "attn") and hasattr(last, "norm1")
    layer = last.get_submodule("norm1") if has_norm else getattr(last, "layernorm_before", last)
    taken: list[Tensor] = []

    def take(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
        if not isinstance(output, Tensor):
            return output
        taken.append(output.detach().requires_grad_())
        return taken[-1].clone()

    network.model.requires_grad_(False)
    with torch.enable_grad(), layer.register_forward_hook(take):
        logits = network(pixels).logits
        if len(taken) != 1:
            return None
        # Against the other classes, so that what counts for all of them is left out.
        chosen = logits.gather(1, labels.to(logits.device)[:, None]).sum() - logits.mean(1).sum()
        (gradient,) = torch.autograd.grad(chosen, taken)
    features, gradient = (_as_map(network, x.detach().float()) for x in (taken[0], gradient))
    maps = (features * gradient.mean((2, 3), keepdim=True)).sum(1).clamp_min(0)
    maps -= maps.amin((1, 2), keepdim=True)
    return (maps / maps.amax((1, 2), keepdim=True).clamp_min(1e-12)).cpu()


def _as_map(network: Network, x: Tensor) -> Tensor:
    if x.ndim == 4:
        timm_model = next((m for m in network.model.modules() if hasattr(m, "forward_head")), None)
        return x.movedim(-1, 1) if getattr(timm_model, "output_fmt", "") == "NHWC" else x
    side = math.isqrt(x.shape[1])
    grid = getattr(getattr(network.model, "patch_embed", None), "grid_size", None) or (side, side)
    if math.prod(grid) > x.shape[1]:
        grid = (side, side)
    return x[:, -math.prod(grid) :].transpose(1, 2).unflatten(2, grid)
