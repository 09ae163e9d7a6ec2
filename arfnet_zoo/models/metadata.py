"""What any classifier says about itself: its classes and its input."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from timm.models import get_model_input_config, get_model_traits
from torch import nn

from arfnet_zoo.data.names import Classes, class_list, namesakes, numbers
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.models import transformers
from arfnet_zoo.models.exported import ExportedModel
from arfnet_zoo.models.heads import is_transformers, output_layers, unwrapped
from arfnet_zoo.models.names import imagenet_names, names_in
from arfnet_zoo.system.errors import ZooError, listing


class StatedSize(tuple[int, ...]):
    """An input size that outranks the one for which a ViT with `dynamic_img_size` was built."""


def config_of(model: nn.Module, processor: Any = None) -> dict[str, Any]:
    """The model's own `pretrained_cfg`; changes to it are saved with the model."""
    model = unwrapped(model)
    if "pretrained_cfg" not in vars(model):
        vars(model)["pretrained_cfg"] = _first_config(model, processor)
    return vars(model)["pretrained_cfg"]


def _first_config(model: nn.Module, processor: Any) -> dict[str, Any]:
    """The user's own module starts with a copy of the config of the library's model inside it."""
    for inner in model.modules():
        if "pretrained_cfg" in vars(inner):
            config = vars(inner)["pretrained_cfg"] | asdict(preprocessing_of(inner))
            return {key: value for key, value in config.items() if key != "architecture"}
        if is_transformers(inner):
            return transformers.described(inner, processor)
    first = next((m for m in model.modules() if isinstance(m, nn.Conv2d)), None)
    side = getattr(model, "image_size", None)  # torchvision's ViT takes no other.
    size = (side, side) if isinstance(side, int) else Preprocessing().size
    return asdict(Preprocessing()) | {
        "input_size": (1 if first and first.in_channels == 1 else 3, *size)
    }


def output_count(model: nn.Module) -> int:
    """Read from the weights, since `num_classes` goes stale when a head is assigned by hand."""
    if isinstance(model, ExportedModel):
        return len(model.pretrained_cfg["label_names"])
    if not (layers := output_layers(model)):
        raise ZooError(
            "The model has no classifier; train it on class folders or, "
            "for a CLIP model, load it with class names (classes=, --classes)."
        )
    return len(layers[0].weight)


def class_count(model: nn.Module) -> int:
    """A single logit tells two classes apart."""
    return max(output_count(model), 2)


def class_names(model: nn.Module) -> list[str]:
    """The name of each class, in order. A model that has none gets "0", "1" and so on."""
    return names_in(config_of(model), output_count(model))


def own_names(model: nn.Module) -> list[str]:
    """The classes that the model was given, or none if it has only ImageNet's or no names."""
    if not config_of(model).get("label_names") or not output_layers(model):
        return []
    names = class_names(model)
    # A nameless model is saved with numbers. Folders give that order only up to ten classes.
    nameless = len(names) > 10 and names == numbers(len(names))
    return [] if nameless or tuple(names) == imagenet_names(len(names)) else names


def preprocessing_of(model: nn.Module) -> Preprocessing:
    config = dict(config_of(model))
    if "architecture" in config:
        # Arguments such as `in_chans` and `img_size` are not reflected in `pretrained_cfg`.
        channels, *size = get_model_input_config(unwrapped(model))["input_size"]
        if isinstance(stated := config.get("input_size"), StatedSize) and not has_fixed_size(model):
            size = list(stated[1:])
        config["input_size"] = (channels, *size)
    if config.get("input_size", (3,))[0] == 1:
        config |= {key: [sum(config[key]) / len(config[key])] for key in ("mean", "std")}
    return Preprocessing.from_config(config)


def has_fixed_size(model: nn.Module) -> bool:
    """Whether a timm model takes only the size that it was built for."""
    traits = get_model_traits(unwrapped(model))
    return bool(traits.get("img_size") and traits.get("fixed_input_size", True))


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
    crop_mode: str | None = None,
    interpolation: str | None = None,
    processor: Any = None,
) -> nn.Module:
    """State how a model was trained: the names of its outputs, in order, and its input.

    `input_size` is a side or `(height, width)`; `mean` and `std` apply to pixels from 0 to 1.
    `crop_mode` is "center" or, to resize both sides, "squash". A transformers image `processor`
    states all of these at once.
    """
    config = config_of(model, processor)
    changes = {} if processor is None else transformers.processor_settings(processor)
    current = Preprocessing.from_config(changes) if changes else preprocessing_of(model)
    if classes is not None:
        changes["label_names"] = _counted_names(model, classes)
    if input_size is not None:
        size = (input_size,) * 2 if isinstance(input_size, int) else tuple(input_size)[-2:]
        changes["input_size"] = StatedSize((current.input_size[0], *size))
        if size != current.size and has_fixed_size(model):
            raise ZooError(
                f"The model was built for {current.size} images; create it with img_size={size}."
            )
    for key, values in (("mean", mean), ("std", std)):
        if values is not None:
            changes[key] = tuple(float(value) for value in values)
            if max(changes[key]) > 1:
                raise ZooError(f"{key} is {changes[key]}; give it for pixels from 0 to 1.")
    geometry = {"crop_pct": crop_pct, "crop_mode": crop_mode, "interpolation": interpolation}
    changes |= {key: value for key, value in geometry.items() if value is not None}
    Preprocessing.from_config(vars(current) | changes)
    config.update(changes)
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
