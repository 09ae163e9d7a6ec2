"""A model's features: the input of its last linear layer."""

import threading
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from arfnet_zoo.models.heads import output_layers


def with_features(model: nn.Module, batch: Tensor) -> tuple[Tensor, Tensor]:
    """The model's `[B, K]` output, and the `[B, D]` features that it came from."""
    features: list[Tensor] = []
    thread = threading.get_ident()  # Others may be running the same model.

    def take(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if threading.get_ident() == thread:
            x = inputs[0].float()
            features.append(x.mean((2, 3)) if isinstance(layer, nn.Conv2d) else x.flatten(1))

    with ExitStack() as hooks:
        for layer in output_layers(model):
            hooks.enter_context(layer.register_forward_pre_hook(take))
        output = model(batch)
    return output, torch.cat(features or [output[:, :0]], 1)
