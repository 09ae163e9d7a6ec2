"""Copies and near-copies, such as video frames, which must count as one image."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.neighbours import nearest
from arfnet_zoo.labelling.settings import Labelling

_BLOCK = 4096


def find_copies(points: Tensor, thumbnails: Tensor, settings: Labelling) -> Tensor:
    """An `[N]` group number, from 0 upwards, for unit-length points and their thumbnails.

    Features alone would merge a tight class, and pixels alone would merge unlike objects of one
    outline. What all the thumbnails share, such as a fixed camera's background, is removed.
    Pixels are given twice the length, since noise and compression move features more.
    """
    thumbnails = F.normalize(thumbnails.float())
    signatures = torch.cat([points, 2 * F.normalize(thumbnails - thumbnails.mean(0))], 1)
    groups = torch.arange(len(points))
    # A long run of frames fills each neighbour list, and so takes several rounds.
    while len(centres := F.normalize(group_means(signatures, groups))) > 1:
        merged = _follow_leaders(centres, settings)
        if int(merged.max()) + 1 == len(centres):
            break
        groups = merged[groups]
    return groups


def group_means(values: Tensor, groups: Tensor, rows: Tensor | None = None) -> Tensor:
    """The mean of the `[N, D]` values in each group; with `rows`, of those rows' values."""
    sizes = groups.bincount()
    if len(sizes) == len(values):
        return values
    rows = torch.arange(len(values)) if rows is None else rows
    sums = torch.zeros(len(sizes), values.shape[1])
    for some, own in zip(rows.split(_BLOCK), groups.split(_BLOCK), strict=True):
        sums.index_add_(0, own, values[some].float())
    return sums.div_(sizes[:, None])


def _follow_leaders(points: Tensor, settings: Labelling) -> Tensor:
    """Leader clustering: unlike connected components, it cannot chain unlike images together."""
    similarity, neighbours = nearest(points, min(settings.neighbours, len(points) - 1))
    close, others = (similarity > settings.copy_similarity).numpy(), neighbours.numpy()
    leaders = np.arange(len(points))
    taken = np.zeros(len(points), dtype=bool)
    for row in close[:, 0].nonzero()[0]:
        if not taken[row]:
            followers = others[row, close[row] & ~taken[others[row]]]
            leaders[followers] = row
            taken[followers] = taken[row] = True
    return torch.from_numpy(leaders).unique(return_inverse=True)[1]
