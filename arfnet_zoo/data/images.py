"""A set of images, read once from wherever the user has them."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from arfnet_zoo.data.batches import batch_pixels, mismatches
from arfnet_zoo.data.files import Item, Items, expand
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import FrameReader, ImageLoader
from arfnet_zoo.data.store import RowStore
from arfnet_zoo.errors import ZooError
from arfnet_zoo.progress import progress

MAX_IMAGES = 1_000_000

Target = Items | Iterable[Any]


@dataclass(frozen=True)
class ImageSet:
    """Frames in an order set by their content, so names and folders cannot affect a result."""

    preprocessing: Preprocessing
    store: RowStore
    rows: Tensor
    paths: list[Path | None]
    digests: list[bytes]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    def frames(self, indices: Tensor) -> Tensor:
        return self.store[self.rows[indices]]

    def subset(self, indices: Tensor) -> "ImageSet":
        paths = [self.paths[index] for index in indices.tolist()]
        digests = [self.digests[index] for index in indices.tolist()]
        return replace(self, rows=self.rows[indices], paths=paths, digests=digests)

    def distinct(self) -> "ImageSet":
        """One of each picture."""
        last = {digest: index for index, digest in enumerate(self.digests)}
        return self.subset(torch.tensor(list(last.values())))

    def prepared(self, batch_size: int) -> Iterator[Tensor]:
        """The model's `[B, C, H, W]` inputs, in order."""
        for indices in torch.arange(len(self)).split(batch_size):
            yield self.preprocessing.normalise(self.preprocessing.centre(self.frames(indices)))


def read_images(target: Target, preprocessing: Preprocessing) -> ImageSet:
    """Read a folder, paths, PIL images or an iterable of prepared batches, in one pass."""
    if isinstance(target, ImageLoader):
        target = target.items
    if isinstance(target, str | os.PathLike | Image.Image):
        return _from_files(list(expand(target)), preprocessing)
    try:
        parts: Iterator[Any] = iter(target)
    except TypeError as error:
        raise ZooError(
            f"Expected a folder or an iterable of batches, not {type(target).__name__}."
        ) from error
    first = next(parts, None)
    if first is None:
        raise ZooError("The loader yielded no batches; check that it is not empty or used up.")
    if isinstance(first, Image.Image):
        return _from_files(expand(chain([first], parts)), preprocessing)
    if isinstance(first, str | os.PathLike):
        return _from_files(list(expand(chain([first], parts))), preprocessing)
    return _from_batches(chain([first], parts), preprocessing)


def resize(pixels: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Resample `[B, H, W, 3]` pixels."""
    if pixels.shape[1:3] == size:
        return pixels
    fast = pixels.dtype == torch.uint8 and pixels.device.type == "cpu"
    planes = (pixels if fast else pixels.float()).permute(0, 3, 1, 2)
    return F.interpolate(planes, size, mode=mode, antialias=True).permute(0, 2, 3, 1)


def _from_files(items: Iterable[Item], preprocessing: Preprocessing) -> ImageSet:
    count = len(items) if isinstance(items, list) else 0
    _check_count(count)
    reader = FrameReader(items, preprocessing, 32)
    return replace(_collect(reader, preprocessing, count), skipped=reader.skipped)


def _from_batches(batches: Iterator[Any], preprocessing: Preprocessing) -> ImageSet:
    pixels = filter(len, (batch_pixels(batch, preprocessing) for batch in batches))
    if (first := next(pixels, None)) is None:
        raise ZooError("The loader yielded no images; check that it is not empty.")
    size = (first.shape[1], first.shape[2])
    frames = (([None] * len(part), resize(part, size).half()) for part in chain([first], pixels))
    # The loader has done the cropping, at a size that is the user's to choose.
    cropped = replace(preprocessing, input_size=(preprocessing.input_size[0], *size), crop_pct=1.0)
    return replace(_collect(frames, cropped, 0), notes=mismatches(first, preprocessing))


def _collect(
    batches: Iterable[tuple[list[Any], Tensor]], preprocessing: Preprocessing, expected: int
) -> ImageSet:
    store = RowStore(expected)
    paths: list[Path | None] = []
    digests: list[bytes] = []
    with progress("Reading images", expected or None) as advance:
        for items, frames in batches:
            store.append(frames)
            _check_count(len(store))
            paths += [item if isinstance(item, Path) else None for item in items]
            digests += [
                hashlib.sha256(frame.contiguous().numpy().data).digest() for frame in frames
            ]
            advance(len(items))
    as_read = ImageSet(preprocessing, store, torch.arange(len(store)), paths, digests)
    return as_read.subset(torch.tensor(sorted(range(len(digests)), key=digests.__getitem__)))


def _check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise ZooError(f"There are more than {MAX_IMAGES:,} images; use a random sample of them.")
