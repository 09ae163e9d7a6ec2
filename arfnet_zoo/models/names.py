"""Readable class names, from the many ways in which a model's config gives them."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from timm.data import ImageNetInfo, infer_imagenet_subset

from arfnet_zoo.data.names import StatedNames, numbers


def names_in(config: Mapping[str, Any], outputs: int) -> list[str]:
    """A distinct name for each class. One output is two classes, of which it names the second."""
    names, count = config.get("label_names") or (), max(outputs, 2)
    if isinstance(names, StatedNames) and len(names) == count:
        return StatedNames(names)
    if isinstance(names, Mapping):
        given = {str(index): name for index, name in names.items()}
        # Numbers past the last output are left over from another head.
        fits = given.keys() <= set(numbers(outputs))
        names = [given.get(index, index) for index in numbers(outputs)] if fits else ()
    if len(names) not in (outputs, count):
        is_original = outputs == config.get("num_classes")
        if is_original and (outputs != 1000 or "in1k" in (config.get("tag") or "")):
            names = imagenet_names(outputs)
        else:
            names = ()
    keys = [str(name) for name in names] or numbers(outputs)
    descriptions = config.get("label_descriptions") if outputs == config.get("num_classes") else {}
    descriptions = {str(key): str(text) for key, text in (descriptions or {}).items()}
    readable = _distinct(
        _distinct([descriptions.get(k) or k for k in keys], keys), numbers(len(keys))
    )
    if len(readable) == 1:
        return numbers(2) if readable == ["0"] else [f"not {readable[0]}", readable[0]]
    return readable


@functools.cache
def imagenet_names(count: int) -> tuple[str, ...]:
    """The classes of the ImageNet that has so many, if there is one."""
    if (subset := infer_imagenet_subset({"num_classes": count})) is None:
        return ()
    info = ImageNetInfo(subset)
    return tuple(_distinct(list(info.label_descriptions()), info.label_names()))


def _distinct(names: list[str], keys: Sequence[str]) -> list[str]:
    times = Counter(names)
    return [
        f"{name} ({key})" if times[name] > 1 and key != name else name
        for name, key in zip(names, keys, strict=True)
    ]
