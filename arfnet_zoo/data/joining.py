"""Making sure that a set of images holds some files."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from arfnet_zoo.data.images import ImageSet, resize
from arfnet_zoo.data.locating import canonical
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import frame_digest
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ImageError, ZooError


def rows_by_path(images: ImageSet) -> dict[Path, int]:
    """The index of each image that came from a file, by its canonical path."""
    return {canonical(path): row for row, path in enumerate(images.paths) if path}


def including(images: ImageSet, files: Iterable[Path], preprocessing: Preprocessing) -> ImageSet:
    """The set with any of these files that it lacks, which the first process then owns."""
    present = rows_by_path(images)
    if not (missing := [file for file in files if file not in present]):
        return images
    digests, first_row = [], distributed.broadcast(len(images.store))
    for file in missing:
        try:
            frame = preprocessing.read(file)[None]
        except ImageError as error:
            raise ZooError(f"The labelled {str(file)!r} is {error}; remove its label.") from error
        if images.store.dtype != frame.dtype:  # The set holds a loader's crops.
            frame = resize(preprocessing.centre(frame), images.preprocessing.size).half()
        digests.append(frame_digest(frame[0]))
        if distributed.is_leader():
            images.store.append(frame)
    added = torch.arange(len(missing))
    joined = replace(
        images,
        rows=torch.cat([images.rows, first_row + added]),
        owners=torch.cat([images.owners, torch.zeros_like(added)]),
        paths=[*images.paths, *missing],
        digests=[*images.digests, *distributed.broadcast(digests)],
    )
    return joined.subset(torch.tensor(sorted(range(len(joined)), key=joined.digests.__getitem__)))
