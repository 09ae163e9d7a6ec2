"""What any timm classifier says about itself: its classes and its input."""

from collections.abc import Sequence
from typing import Any

from timm.data import ImageNetInfo
from timm.models import get_model_input_config, get_model_traits
from torch import nn

from arfnet_zoo.data.names import Classes, StatedNames, class_list, namesakes, numbers
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.system.errors import ZooError, listing


def unwrapped(model: nn.Module) -> nn.Module:
    """The model inside `torch.compile`, `DataParallel` or `DistributedDataParallel`."""
    if not isinstance(model, nn.Module):
        raise ZooError(f"Expected a model, not {type(model).__name__}; get one from load().")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(model.module)
    compiled = model._modules.get("_orig_mod")
    return model if compiled is None else unwrapped(compiled)


def config_of(model: nn.Module) -> dict[str, Any]:
    """The model's own `pretrained_cfg`; changes to it are saved with the model."""
    model = unwrapped(model)
    if "pretrained_cfg" not in vars(model):
        # The user's own module starts with a copy of the config of the timm model inside it.
        inner: dict[str, Any] = next(
            (vars(m)["pretrained_cfg"] for m in model.modules() if "pretrained_cfg" in vars(m)), {}
        )
        vars(model)["pretrained_cfg"] = {k: v for k, v in inner.items() if k != "architecture"}
    return vars(model)["pretrained_cfg"]


def output_layers(model: Any) -> list[nn.Linear | nn.Conv2d]:
    """The last linear layer, or both of them in a distilled model."""
    model = unwrapped(model)
    heads = model.get_classifier() if hasattr(model, "get_classifier") else model
    layers: list[nn.Linear | nn.Conv2d] = []
    for head in heads if isinstance(heads, tuple) else [heads]:
        # Inside a wrapper, an ARFNet lists its attention modules after its classifier.
        parts = [m for name, m in head.named_modules() if "arf" not in name.split(".")]
        layers += [m for m in parts if isinstance(m, nn.Linear | nn.Conv2d)][-1:]
    return layers


def class_count(model: nn.Module) -> int:
    """Read from the weights, since `num_classes` goes stale when a head is assigned by hand."""
    if isinstance(model, ExportedModel):
        return len(model.pretrained_cfg["label_names"])
    if not (layers := output_layers(model)):
        raise ZooError(
            "The model has no classifier; train it on class folders or, "
            "for a CLIP model, load it with class names (classes=, --classes)."
        )
    return len(layers[0].weight)


def class_names(model: nn.Module) -> list[str]:
    """The name of each output. A model that has none gets "0", "1" and so on."""
    config, count = config_of(model), class_count(model)
    names = config.get("label_names") or ()
    if isinstance(names, dict):
        names = [names.get(str(index), names.get(index, index)) for index in range(len(names))]
    if len(names) == count:
        return (StatedNames if isinstance(names, StatedNames) else list)(map(str, names))
    if count == config.get("num_classes") == 1000 and "in1k" in (config.get("tag") or ""):
        return _imagenet_names()
    return numbers(count)


def own_names(model: nn.Module) -> list[str]:
    """The classes that the model was given, or none if it has only ImageNet's or no names."""
    if not config_of(model).get("label_names") or not output_layers(model):
        return []
    names = class_names(model)
    # A nameless model is saved with numbers. Folders give that order only up to ten classes.
    nameless = len(names) > 10 and names == numbers(len(names))
    return [] if nameless or (len(names) == 1000 and names == _imagenet_names()) else names


def preprocessing_of(model: nn.Module) -> Preprocessing:
    config = dict(config_of(model))
    if "architecture" in config:
        # Arguments such as `in_chans` and `img_size` are not reflected in `pretrained_cfg`.
        config["input_size"] = get_model_input_config(unwrapped(model))["input_size"]
    if config.get("input_size", (3,))[0] == 1:
        config |= {key: [sum(config[key]) / len(config[key])] for key in ("mean", "std")}
    return Preprocessing.from_config(config)


def checked_names(model: nn.Module, classes: Classes) -> list[str]:
    """`classes` as one name for each output, none of which is now the name of another output."""
    names, current = _counted_names(model, classes), class_names(model)
    if current == numbers(len(current)):
        # Numbers are names only to a model that was trained on numbered folders.
        is_digits = own_names(model) and sorted(names) == current
        current = current if is_digits else []
    meant = namesakes(names, current)
    if moved := [name for i, name in enumerate(names) if meant[name] and i not in meant[name]]:
        raise ZooError(
            f"The model has {listing(moved)} at other outputs, and reordering names would mislabel "
            f"them; keep its order ({listing(current)}), or correct it with configure()."
        )
    return names


def configure(
    model: nn.Module,
    *,
    classes: Classes | None = None,
    input_size: int | Sequence[int] | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    crop_pct: float | None = None,
) -> nn.Module:
    """State how a model was trained: the names of its outputs, in order, and its input.

    `input_size` is a side or `(height, width)`; `mean` and `std` apply to pixels from 0 to 1.
    """
    current = preprocessing_of(model)
    changes: dict[str, Any] = {}
    if classes is not None:
        changes["label_names"] = _counted_names(model, classes)
    if input_size is not None:
        size = (input_size,) * 2 if isinstance(input_size, int) else tuple(input_size)[-2:]
        changes["input_size"] = (current.input_size[0], *size)
        if size != current.size and get_model_traits(unwrapped(model)).get("img_size"):
            raise ZooError(
                f"The model was built for {current.size} images; create it with img_size={size}."
            )
    for key, values in (("mean", mean), ("std", std)):
        if values is not None:
            changes[key] = tuple(float(value) for value in values)
            if max(changes[key]) > 1:
                raise ZooError(f"{key} is {changes[key]}; give it for pixels from 0 to 1.")
    if crop_pct is not None:
        changes["crop_pct"] = crop_pct
    Preprocessing.from_config(vars(current) | changes)
    config_of(model).update(changes)
    return model


def _counted_names(model: nn.Module, classes: Classes) -> list[str]:
    count = class_count(model)
    names = class_list(classes, count)
    if len(names) != count:
        raise ZooError(
            f"The model has {count} outputs but {len(names)} class names were given; name every "
            "output in order, or start from an untrained CLIP model such as arfnet_clip_b32."
        )
    return names


def _imagenet_names() -> list[str]:
    info = ImageNetInfo()
    names = list(info.label_descriptions())
    return [
        f"{name} ({synset})" if names.count(name) > 1 else name
        for name, synset in zip(names, info.label_names(), strict=True)
    ]
