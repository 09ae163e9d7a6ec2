"""torchvision's architectures, whose models do not remember their own names."""

import inspect
from collections.abc import Iterator
from typing import Any

from torch import nn
from torchvision import models

from arfnet_zoo.data.preprocessing import Preprocessing

PREFIX = "torchvision:"
_ARGUMENTS = ("aux_logits", "transform_input", "image_size")
_MOST_GUESSES = 4


def architectures() -> list[str]:
    return models.list_models(models)


def is_torchvision(module: nn.Module) -> bool:
    return any(type(module) is _class_of(name) for name in architectures())


def create(name: str, arguments: dict[str, Any]) -> nn.Module:
    if name not in architectures() or arguments.keys() & {"weights", "pretrained"}:
        raise ValueError(f"torchvision cannot build {name} with random weights")
    # Their own initialisation is slow, and its result would be replaced.
    quick = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
    return models.get_model(name, **arguments | quick)


def guesses(model: nn.Module) -> Iterator[tuple[str, dict[str, Any]]]:
    """Names and arguments that may have built a model, those nearest to it in size first."""
    size = sum(parameter.numel() for parameter in model.parameters())
    names = [name for name in architectures() if _class_of(name) is type(model)]
    names.sort(key=lambda name: abs(_first_weights(name).meta["num_params"] - size))
    for name in names[:_MOST_GUESSES]:
        yield name, {key: getattr(model, key) for key in _ARGUMENTS if hasattr(model, key)}


def usual_preprocessing(name: str) -> Preprocessing:
    steps = _first_weights(name).transforms()
    (crop,), (side,) = steps.crop_size, steps.resize_size
    return Preprocessing(
        (3, crop, crop),
        tuple(steps.mean),
        tuple(steps.std),
        int(1e6 * crop / side) / 1e6,
        interpolation=steps.interpolation.value,
    )


def _class_of(name: str) -> type:
    return inspect.signature(models.get_model_builder(name)).return_annotation


def _first_weights(name: str) -> Any:
    return next(iter(models.get_model_weights(name)))
