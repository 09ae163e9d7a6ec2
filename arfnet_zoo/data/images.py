"""A set of images, read once from wherever the user has them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import Sample, check_readable, frame_batches, frame_digest
from arfnet_zoo.data.records import Label
from arfnet_zoo.data.samples import Samples, Source
from arfnet_zoo.data.store import RowStore
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.progress import progress

MAX_IMAGES, MAX_CLASSES = 200_000, 10_000
# Several tables of one score for each image and class are held in memory.
MAX_SCORES = 50_000_000

Target = Source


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

    def subset(self, indices: Tensor) -> ImageSet:
        paths = [self.paths[index] for index in indices.tolist()]
        digests = [self.digests[index] for index in indices.tolist()]
        rows, owners = self.rows[indices], self.owners[indices]
        return replace(self, rows=rows, owners=owners, paths=paths, digests=digests)

    def originals(self) -> Tensor:
        """For each image, the index of the one that stands for all its exact copies."""
        last = {digest: index for index, digest in enumerate(self.digests)}
        return torch.tensor([last[digest] for digest in self.digests])

    def distinct(self) -> ImageSet:
        """One of each picture."""
        return self.subset(self.originals().unique())

    def prepared(self, batch_size: int) -> Iterator[Tensor]:
        """The model's `[B, C, H, W]` inputs, in order."""
        for indices in torch.arange(len(self)).split(batch_size):
            yield self.preprocessing.normalise(self.preprocessing.centre(self.frames(indices)))


def read_images(target: Target, preprocessing: Preprocessing, classes: int = 1) -> ImageSet:
    """Read any source of images in one pass, without looking at its labels.

    The processes of a group share out files and data sets; any other iterable is one's shard.
    """
    check_size(0, classes)
    samples = Samples(target, preprocessing, shared=True, any_size=True)
    return _collect(samples, preprocessing, classes)[0]


def read_labelled(source: Source, preprocessing: Preprocessing) -> tuple[ImageSet, list[Label]]:
    """`read_images` for pairs or a data set, with the label of each image that has one."""
    samples = Samples(source, preprocessing, labelled=True, shared=True)
    images, labels = _collect(samples, preprocessing, 1)
    if not (kept := [index for index, label in enumerate(labels) if label is not None]):
        raise ZooError("No image has a label; give a data set or split that is labelled.")
    return images.subset(torch.tensor(kept)), [labels[index] for index in kept]


def resize(pixels: Tensor, size: tuple[int, int], mode: str = "bilinear") -> Tensor:
    """Resample `[B, H, W, 3]` pixels."""
    if pixels.shape[1:3] == size:
        return pixels
    fast = pixels.dtype == torch.uint8 and pixels.device.type == "cpu"
    planes = (pixels if fast else pixels.float()).permute(0, 3, 1, 2)
    return F.interpolate(planes, size, mode=mode, antialias=True).permute(0, 2, 3, 1)


def _collect(
    samples: Samples, preprocessing: Preprocessing, classes: int
) -> tuple[ImageSet, list[Label]]:
    check_size(samples.total or 0, classes)
    stream: Iterable[Sample] = samples
    if samples.prepared is not None:
        # The loader has done the cropping, at a size that is the user's to choose.
        size = (samples.prepared.shape[0], samples.prepared.shape[1])
        shape = (preprocessing.input_size[0], *size)
        preprocessing = replace(preprocessing, input_size=shape, crop_pct=1.0)
        stream = (
            s._replace(item=resize(torch.as_tensor(s.item)[None], size)[0].half()) for s in samples
        )
    store = RowStore(samples.count or 0)
    paths: list[Path | None] = []
    labels: list[Label] = []
    digests: list[bytes] = []
    skipped: list[str] = []
    with progress("Reading images", samples.count or None) as advance:
        for batch, frames in frame_batches(stream, preprocessing, 32, skipped):
            store.append(frames)
            check_size(len(store), classes)
            paths += [sample.path for sample in batch]
            labels += [sample.label for sample in batch]
            digests += map(frame_digest, frames)
            advance(len(batch))
    shards = distributed.all_gather((paths, labels, digests, skipped))
    paths, labels, digests, skipped = (list(chain(*parts)) for parts in zip(*shards, strict=True))
    check_readable(len(paths), skipped)
    check_size(len(paths), classes)
    sizes = [len(shard[0]) for shard in shards]
    if not all(sizes):
        raise ZooError(f"{len(paths)} images are too few for {len(sizes)} processes; start fewer.")
    rows = torch.cat([torch.arange(size) for size in sizes])
    owners = torch.repeat_interleave(torch.tensor(sizes))
    as_read = ImageSet(preprocessing, store, rows, owners, paths, digests, skipped, samples.notes)
    order = sorted(range(len(digests)), key=digests.__getitem__)
    return as_read.subset(torch.tensor(order)), [labels[index] for index in order]


def check_size(count: int, classes: int) -> None:
    """Refuse a job of more images or classes than fit in memory."""
    if classes > MAX_CLASSES:
        raise ZooError(f"There are {classes:,} classes, over the limit of {MAX_CLASSES:,}.")
    if count > (most := min(MAX_IMAGES, MAX_SCORES // classes)):
        raise ZooError(
            f"There are more than {most:,} images, the limit for {classes:,} classes; "
            "use a random sample of them."
        )
