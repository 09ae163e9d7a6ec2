"""One stream of images from a folder, a list, an array, a data set or a loader."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, Subset

from arfnet_zoo.data.arrays import is_prepared, is_stack
from arfnet_zoo.data.batches import mismatches
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import ImageLoader, Sample
from arfnet_zoo.data.records import LABEL_KEYS, SINGLE, Label, images_in, labels_in
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.progress import log

# A folder, path, PIL image, array or bytes; or a data set or iterable of them, or of batches.
Source = Any

_PREPARED_TO_CHECK = 32


class Samples:
    """The images of a source, to be iterated once.

    Args:
        labelled: Whether to read each image's label too.
        shared: Keep only this process's share of files or a data set, which every process has.
            Any other iterable is taken to be a shard already.
        any_size: Let prepared tensors have a size other than the model's.

    Attributes:
        total: How many the source has, if that is known before they are read.
        count: How many of those this process has.
        prepared: The `[H, W, 3]` pixels of the first, if they came as tensors for the model.
        notes: Sentences on how such tensors differ from what the model states.
    """

    def __init__(
        self,
        source: Source,
        preprocessing: Preprocessing,
        *,
        labelled: bool = False,
        shared: bool = False,
        any_size: bool = False,
    ) -> None:
        self._preprocessing, self._labelled, self._any_size = preprocessing, labelled, any_size
        self._names = dataset_classes(source) if labelled else None
        self.total: int | None = None
        self.count: int | None = None
        records, is_dataset = _records(source, shared)
        stream = self._unpacked(records)
        head = list(islice(stream, 1))
        if not head and not (is_dataset and len(source)):
            raise ZooError("The input yielded no images; check that it is not empty or used up.")
        first = head[0].item if head else None
        self.prepared = first if isinstance(first, Tensor) else None
        self.notes: list[str] = []
        if self.prepared is not None:
            head += islice(stream, _PREPARED_TO_CHECK - 1)
            self.notes = mismatches([torch.as_tensor(s.item) for s in head], preprocessing)
            for note in () if any_size else self.notes:
                log.warning("%s", note)
        self._samples: Iterable[Sample] = chain(head, stream)
        if is_dataset:
            self.total = len(source)
            self.count = len(_indices(source, shared))
        elif isinstance(first, Path):
            files = list(self._samples)
            self._samples = distributed.share(files) if shared else files
            self.total, self.count = len(files), len(self._samples)
        elif isinstance(records, Sequence) and all(map(_is_one, records)):
            self.total = self.count = len(records)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._samples)

    def _unpacked(self, records: Iterable[Any]) -> Iterator[Sample]:
        count, kinds = 0, set()
        for record in records:
            items: Iterable[Any] = images_in(record, self._preprocessing)
            if self._labelled:
                items = list(items)
                labels = iter(labels_in(record, len(items)))
            for item in items:
                kinds.add(isinstance(item, Tensor))
                if len(kinds) > 1:
                    raise ZooError("Prepared tensors are mixed with other images; give one kind.")
                if isinstance(item, Tensor) and not self._any_size:
                    self._check_size(item)
                yield Sample(count, item, self._named(next(labels)) if self._labelled else None)
                count += 1

    def _check_size(self, pixels: Tensor) -> None:
        if (size := tuple(pixels.shape[:2])) != self._preprocessing.size:
            raise ZooError(
                f"The tensors are {size}, but the model states {self._preprocessing.size}; resize "
                f"them or, if they are right, say so with configure(model, input_size={size})."
            )

    def _named(self, label: Label) -> Label:
        if not isinstance(label, int) or not self._names:
            return label
        if label >= len(self._names):
            raise ZooError(
                f"A label is {label}, but the data set names {len(self._names)} classes; "
                "correct its labels or its names."
            )
        return self._names[label] if label >= 0 else None  # `datasets` marks unlabelled rows -1.


def dataset_classes(source: Source) -> list[str] | None:
    """The names that a torchvision or Hugging Face data set gives to its integer labels."""
    while isinstance(source, DataLoader | Subset):
        source = source.dataset
    if isinstance(features := getattr(source, "features", None), Mapping):
        column = next((features[key] for key in LABEL_KEYS if key in features), None)
        names = getattr(column, "names", None)
    elif getattr(source, "target_transform", None) is None:
        names = getattr(source, "classes", None)
    else:  # The labels may have been renumbered.
        names = None
    return list(map(str, names)) if isinstance(names, list | tuple) else None


def has_splits(source: Source) -> bool:
    """Whether this is a dict of Hugging Face data sets."""
    return isinstance(source, Mapping) and any(hasattr(s, "features") for s in source.values())


def _records(source: Source, shared: bool) -> tuple[Iterable[Any], bool]:
    """What the source yields, and whether it is a data set with one image at each index."""
    if isinstance(source, ImageLoader):
        return source.items, False
    if has_splits(source):
        raise ZooError(f"The data set has the splits {listing(source)}; give one of them.")
    is_batch = isinstance(source, tuple) and [getattr(p, "ndim", 0) for p in source][1:] == [1]
    if is_batch or isinstance(source, SINGLE) or _is_pixels(source):
        return [source], False
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    is_dataset = hasattr(source, "features") or not isinstance(source, Iterable)
    if is_indexed and is_dataset and not isinstance(source, IterableDataset):
        return (source[index] for index in _indices(source, shared)), True
    try:
        return source if isinstance(source, Sequence) else iter(source), False
    except TypeError as error:
        raise ZooError(
            f"Expected a folder, images, a data set or an iterable of batches, "
            f"not {type(source).__name__}."
        ) from error


def _indices(dataset: Sized, shared: bool) -> list[int]:
    indices = list(range(len(dataset)))
    return distributed.share(indices) if shared else indices


def _is_pixels(source: object) -> bool:
    """An array to unpack whole. A prepared stack goes a row at a time, as each is copied."""
    if isinstance(source, np.ndarray):
        is_rows = source.ndim == 4 and is_prepared(source)
        return source.ndim > 1 and source.dtype.kind not in "OU" and not is_rows
    return isinstance(source, Tensor) and source.ndim != 4


def _is_one(record: object) -> bool:
    if isinstance(record, np.ndarray):
        return not is_stack(record)
    return isinstance(record, Image.Image | bytes)
