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
from arfnet_zoo.data.reader import FrameReader, ImageLoader, check_readable
from arfnet_zoo.data.store import RowStore
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.progress import progress

MAX_IMAGES, MAX_CLASSES = 200_000, 10_000
# Several tables of one score for each image and class are held in memory.
MAX_SCORES = 50_000_000

Target = Items | Iterable[Any]


@dataclass(frozen=True)
class ImageSet:
    """Frames in an order set by their content, so names and folders cannot affect a result.

    Every process knows of every image, but only its owner has its frame, at `rows` in `store`.
    """

    preprocessing: Preprocessing
    store: RowStore
    rows: Tensor
    owners: Tensor
    paths: list[Path | None]
    digests: list[bytes]
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    def frames(self, indices: Tensor) -> Tensor:
        """`[B, H, W, 3]` frames of images that this process owns."""
        return self.store[self.rows[indices]]

    def fetch(self, indices: Tensor) -> Tensor:
        """The frames of any images. Every process must ask for the same."""
        return distributed.gather_rows(lambda own: [self.frames(own)], indices, self.owners)[0]

    def own(self) -> Tensor:
        """The indices of the images that this process owns."""
        return (self.owners == distributed.rank()).nonzero()[:, 0]

    def shuffled_batches(self, count: int, most: int | None = None) -> list[Tensor]:
        """Indices in `count` random batches, to which the processes contribute evenly."""
        order = torch.randperm(len(self))[:most]
        by_owner = order[self.owners[order].argsort(stable=True)]
        return [by_owner[start::count].sort().values for start in range(count)]

    def subset(self, indices: Tensor) -> "ImageSet":
        paths = [self.paths[index] for index in indices.tolist()]
        digests = [self.digests[index] for index in indices.tolist()]
        rows, owners = self.rows[indices], self.owners[indices]
        return replace(self, rows=rows, owners=owners, paths=paths, digests=digests)

    def originals(self) -> Tensor:
        """For each image, the index of the one that stands for all its exact copies."""
        last = {digest: index for index, digest in enumerate(self.digests)}
        return torch.tensor([last[digest] for digest in self.digests])

    def distinct(self) -> "ImageSet":
        """One of each picture."""
        return self.subset(self.originals().unique())

    def prepared(self, batch_size: int) -> Iterator[Tensor]:
        """The model's `[B, C, H, W]` inputs, in order."""
        for indices in torch.arange(len(self)).split(batch_size):
            yield self.preprocessing.normalise(self.preprocessing.centre(self.frames(indices)))


def read_images(target: Target, preprocessing: Preprocessing, classes: int = 1) -> ImageSet:
    """Read a folder, paths, PIL images or an iterable of prepared batches, in one pass.

    The processes of a group share out files; any other iterable is taken as one process's shard.
    """
    if classes > MAX_CLASSES:
        raise ZooError(f"There are {classes:,} classes, over the limit of {MAX_CLASSES:,}.")
    if isinstance(target, ImageLoader):
        target = target.items
    if isinstance(target, str | os.PathLike | Image.Image):
        return _from_files(list(expand(target)), preprocessing, classes)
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
        return _from_files(expand(chain([first], parts)), preprocessing, classes)
    if isinstance(first, str | os.PathLike):
        return _from_files(list(expand(chain([first], parts))), preprocessing, classes)
    return _from_batches(chain([first], parts), preprocessing, classes)


def resize(pixels: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Resample `[B, H, W, 3]` pixels."""
    if pixels.shape[1:3] == size:
        return pixels
    fast = pixels.dtype == torch.uint8 and pixels.device.type == "cpu"
    planes = (pixels if fast else pixels.float()).permute(0, 3, 1, 2)
    return F.interpolate(planes, size, mode=mode, antialias=True).permute(0, 2, 3, 1)


def _from_files(items: Iterable[Item], preprocessing: Preprocessing, classes: int) -> ImageSet:
    expected = 0
    if isinstance(items, list):
        _check_count(len(items), classes)
        items = distributed.share(items)
        expected = len(items)
    reader = FrameReader(items, preprocessing, 32)
    return _collect(reader, preprocessing, classes, expected, reader.skipped)


def _from_batches(batches: Iterator[Any], preprocessing: Preprocessing, classes: int) -> ImageSet:
    pixels = filter(len, (batch_pixels(batch, preprocessing) for batch in batches))
    if (first := next(pixels, None)) is None:
        raise ZooError("The loader yielded no images; check that it is not empty.")
    size = (first.shape[1], first.shape[2])
    frames = (([None] * len(part), resize(part, size).half()) for part in chain([first], pixels))
    # The loader has done the cropping, at a size that is the user's to choose.
    cropped = replace(preprocessing, input_size=(preprocessing.input_size[0], *size), crop_pct=1.0)
    return replace(
        _collect(frames, cropped, classes, 0, []), notes=mismatches(first, preprocessing)
    )


def _collect(
    batches: Iterable[tuple[list[Any], Tensor]],
    preprocessing: Preprocessing,
    classes: int,
    expected: int,
    skipped: list[str],
) -> ImageSet:
    store = RowStore(expected)
    paths: list[Path | None] = []
    digests: list[bytes] = []
    with progress("Reading images", expected or None) as advance:
        for items, frames in batches:
            store.append(frames)
            _check_count(len(store), classes)
            paths += [item if isinstance(item, Path) else None for item in items]
            digests += [
                hashlib.sha256(frame.contiguous().numpy().data).digest() for frame in frames
            ]
            advance(len(items))
    shards = distributed.all_gather((paths, digests, skipped))
    paths, digests, skipped = (list(chain(*parts)) for parts in zip(*shards, strict=True))
    check_readable(len(paths), skipped)
    _check_count(len(paths), classes)
    sizes = [len(shard[0]) for shard in shards]
    if not all(sizes):
        raise ZooError(f"{len(paths)} images are too few for {len(sizes)} processes; start fewer.")
    rows = torch.cat([torch.arange(size) for size in sizes])
    owners = torch.repeat_interleave(torch.tensor(sizes))
    as_read = ImageSet(preprocessing, store, rows, owners, paths, digests, skipped)
    return as_read.subset(torch.tensor(sorted(range(len(digests)), key=digests.__getitem__)))


def _check_count(count: int, classes: int) -> None:
    if count > (most := min(MAX_IMAGES, MAX_SCORES // classes)):
        raise ZooError(
            f"There are more than {most:,} images, the limit for {classes:,} classes; "
            "use a random sample of them."
        )
