"""Finding the images, and on request the labels, in what a data set or a loader yields."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from arfnet_zoo.data.arrays import is_prepared, pictures
from arfnet_zoo.data.batches import batch_pixels
from arfnet_zoo.data.files import Item, expand
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.system.errors import ZooError

LABEL_KEYS = ("label", "labels", "target", "targets", "y", "class", "category", "fine_label")
_IMAGE_KEYS = ("pixel_values", "image", "images", "img", "input", "inputs", "x", "data")
_BYTES = bytes | bytearray | memoryview
SINGLE = str | os.PathLike | Image.Image | _BYTES

Label = str | int | None


def images_in(record: object, preprocessing: Preprocessing) -> Iterator[Item]:
    """The images of one record or batch. Nothing else in it is looked at."""
    if not (found := _find(record, sure=True) or _find(record, sure=False)):
        raise ZooError(
            f"A value of type {type(record).__name__} holds no image tensor, array, PIL image, "
            "path or bytes; give one of those, alone or in a tuple or dict."
        )
    for part in found:
        if isinstance(part, np.ndarray) and not is_prepared(part):
            yield from pictures(part)
        elif isinstance(part, np.ndarray):
            yield from batch_pixels(torch.tensor(np.ascontiguousarray(part)), preprocessing)
        elif isinstance(part, Tensor):
            yield from batch_pixels(part, preprocessing)
        else:
            yield from [bytes(part)] if isinstance(part, _BYTES) else expand(part)


def labels_in(record: object, count: int) -> list[Label]:
    """A name, an index or None for each of the record's `count` images."""
    given: list[Any] = []
    if isinstance(record, Mapping):
        given = [record[key] for key in LABEL_KEYS if key in record]
    elif isinstance(record, tuple | list):
        sure = _find(record, sure=True) is not None
        place = next(i for i, part in enumerate(record) if _find(part, sure=sure))
        given = [p for p in (*record[place + 1 :], *record[:place]) if not _find(p, sure=True)]
    if not given:
        raise ZooError(
            "The images have no labels; give class folders, a CSV file, (image, label) pairs, "
            "or dicts with the keys 'image' and 'label'."
        )
    labels = given[0].reshape(-1).tolist() if hasattr(given[0], "reshape") else given[0]
    labels = list(labels) if isinstance(labels, tuple | list) else [labels]
    if len(labels) != count:
        raise ZooError(
            f"A record has {len(labels)} label values for {count} images; "
            "give each image one class name or index, not a one-hot row."
        )
    return [_label(label) for label in labels]


def _label(label: Any) -> Label:
    label = label.item() if getattr(label, "ndim", None) == 0 else label
    if label is None or isinstance(label, str):
        return label
    if not isinstance(label, int | float) or label % 1:
        raise ZooError(f"A label is {label!r:.40}; give class names or whole numbers.")
    return int(label)


def _find(record: object, *, sure: bool) -> list[Any] | None:
    """Text, bytes and flat arrays may be labels or ids, so they are images only at a second try."""
    if isinstance(record, Tensor):
        return [record] if record.ndim >= 3 else None
    if isinstance(record, np.ndarray):
        return [record] if record.ndim >= (3 if sure else 2) else None
    if isinstance(record, Image.Image if sure else SINGLE):
        return [record]
    if isinstance(record, Mapping):
        if record.keys() == {"bytes", "path"}:  # An image that `datasets` has not decoded.
            return [record["bytes"] or record["path"]]
        keys = [key for key in _IMAGE_KEYS if key in record]
        keys = keys or [key for key in record if key not in LABEL_KEYS]
        return _first((record[key] for key in keys), sure)
    if isinstance(record, tuple | list):
        first = _first(record, sure)
        # A collate function may return a plain list of images.
        return list(record) if first and all(_alike(record[0], p) for p in record) else first
    return None


def _first(parts: Iterable[object], sure: bool) -> list[Any] | None:
    return next(filter(None, (_find(part, sure=sure) for part in parts)), None)


def _alike(first: object, part: object) -> bool:
    """Whether `part` is one more image like `first`, rather than its label or a second view."""
    if isinstance(first, Tensor | np.ndarray):
        return isinstance(part, type(first)) and part.shape == first.shape and first.ndim < 4
    if isinstance(first, str | os.PathLike):
        return part is first or (isinstance(part, str | os.PathLike) and os.path.isfile(part))
    kind = Image.Image if isinstance(first, Image.Image) else _BYTES
    return isinstance(first, kind) and isinstance(part, kind)
