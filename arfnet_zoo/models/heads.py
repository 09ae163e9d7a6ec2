"""Finding a model's last linear layers, and reading and writing their weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrizations, parametrize
from torch.nn.utils.weight_norm import WeightNorm

from arfnet_zoo.system.errors import ZooError

Layer = nn.Linear | nn.Conv2d


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile`, `DataParallel` or `DistributedDataParallel`."""
    if not isinstance(model, nn.Module):
        raise ZooError(f"Expected a model, not {type(model).__name__}; get one from load().")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    compiled = model._modules.get("_orig_mod")
    return model if compiled is None else unwrapped(compiled)


def is_transformers(model: nn.Module) -> bool:
    """Told without importing transformers, which is optional and slow to import."""
    return any(kind.__module__ == "transformers.modeling_utils" for kind in type(model).__mro__)


def copy_of(model: nn.Module) -> Any:
    """A deep copy. `weight_norm` and pruning leave computed tensors, which `deepcopy` refuses."""
    computed = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(model, computed)


def output_layers(model: Any) -> list[Layer]:
    """The last linear layer, or that of each head in a model that averages several."""
    model = unwrapped(model)
    if isinstance(model, Layer):
        return [model]
    if hasattr(model, "get_classifier"):
        heads = model.get_classifier()
        heads = heads if isinstance(heads, tuple | list | nn.ModuleList) else [heads]
    elif hasattr(model, "head_dist"):  # RepViT's classifier holds its distillation head.
        heads = [model.head, model.head_dist]
    elif is_transformers(model):
        heads = [m for name, m in model.named_children() if "classifier" in name or "head" in name]
    else:
        return next(filter(None, map(output_layers, reversed([*model.children()]))), [])
    return [layer for head in heads if head is not None for layer in output_layers(head)]


def weight_norm_of(layer: Any) -> tuple[Tensor, Tensor, int] | None:
    """A weight-normalised layer's magnitude, direction and `dim`, in either of torch's forms."""
    if parametrize.is_parametrized(layer, "weight"):
        steps = layer.parametrizations.weight
        if len(steps) == 1 and isinstance(steps[0], parametrizations._WeightNorm):
            return steps.original0, steps.original1, steps[0].dim
    for hook in layer._forward_pre_hooks.values():
        if isinstance(hook, WeightNorm) and hook.name == "weight":
            return layer.weight_g, layer.weight_v, hook.dim
    return None


def holds_own_weight(layer: nn.Module) -> bool:
    """False if the weight is computed from other tensors, so that writing to it would be lost."""
    return "weight" in layer._parameters


def weight_of(layer: Layer) -> Tensor:
    # The older form brings `weight` up to date only when the layer runs.
    parts = weight_norm_of(layer)
    return layer.weight if parts is None else torch._weight_norm(parts[1], parts[0], parts[2])


@torch.no_grad()
def set_weight(layer: Layer, weight: Tensor) -> None:
    weight = weight.reshape(layer.weight.shape)
    if (parts := weight_norm_of(layer)) is None:
        layer.weight.copy_(weight)
        return
    magnitude, direction, dim = parts
    magnitude.copy_(torch.norm_except_dim(weight.contiguous(), 2, dim))
    direction.copy_(torch.where(magnitude > 0, weight, direction))  # Zeros have no direction.
