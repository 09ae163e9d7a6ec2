"""Which images are alike. Nothing here builds an N-by-N matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.centroids import half_whitening

_SAMPLE = 4096
_BLOCK_ELEMENTS = 2**24
_CANDIDATES, _CELL = 2**15, 512
_ONE_WAY_WEIGHT = 0.2


def joint_space(parts: Sequence[tuple[Tensor, float, bool]]) -> Tensor:
    """Join `(features, weight, centred)` sets into `[N, 128]` unit-length points."""
    count = len(parts[0][0])
    sample = torch.linspace(0, count - 1, min(count, _SAMPLE)).long()
    centres = [F.normalize(part[sample], dim=1).mean(0) * centred for part, _, centred in parts]

    def joined(rows: Tensor) -> Tensor:
        pieces = [
            F.normalize(F.normalize(part[rows], dim=1) - centre, dim=1) * weight
            for (part, weight, _), centre in zip(parts, centres, strict=True)
        ]
        return torch.cat(pieces, 1)

    basis = half_whitening(joined(sample))
    # Filled in place: small results kept between large temporaries would fragment the heap.
    points = basis.new_empty(count, basis.shape[1])
    for rows in torch.arange(count).split(_SAMPLE):
        points[rows] = F.normalize(joined(rows) @ basis, dim=1)
    return points


@dataclass(frozen=True)
class Graph:
    """Each image's `[N, k]` nearest neighbours, and how much each of them counts."""

    neighbours: Tensor
    weights: Tensor

    @classmethod
    def of(cls, points: Tensor, size: int, width: float) -> "Graph":
        """Link unit-length points; a link fades once it is `width` less alike than is typical."""
        similarity, neighbours = _nearest(points, min(size, len(points) - 1))
        weights = ((similarity - similarity[:, :3].median()).clamp(max=0) / width).exp()
        # An outlier's neighbours do not count it among theirs, and should not decide its class.
        own = torch.arange(len(points))[:, None]
        mutual = torch.stack([(neighbours[column] == own).any(1) for column in neighbours.T], 1)
        return cls(neighbours, torch.where(mutual, weights, weights * _ONE_WAY_WEIGHT))

    def votes(self, values: Tensor) -> Tensor:
        """The weighted sum of the neighbours' `[N, K]` values."""
        return F.embedding_bag(self.neighbours, values, per_sample_weights=self.weights, mode="sum")

    def smooth(self, probabilities: Tensor, own_weight: float = 0.25, steps: int = 4) -> Tensor:
        total = own_weight + self.weights.sum(1, keepdim=True)
        smoothed = probabilities
        for _ in range(steps):
            smoothed = (own_weight * probabilities + self.votes(smoothed)) / total
        return smoothed

    def agreement(self, labels: Tensor) -> float:
        """How often neighbours share a label, corrected for chance: 0 is chance, 1 is always."""
        theirs, total = labels[self.neighbours], self.weights.sum()
        observed = (self.weights * (theirs == labels[:, None])).sum() / total
        chance = (theirs.flatten().bincount(self.weights.flatten()) / total).square().sum()
        # The small constant makes one label for everything count as agreement, which it is.
        return float(((observed - chance + 1e-3) / (1 - chance + 1e-3)).clamp(0, 1))


def _nearest(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The `[N, size]` cosines and indices of each point's nearest others."""
    similarity = points.new_empty(len(points), size)
    neighbours = torch.empty(len(points), size, dtype=torch.long)
    for members, candidates in _searches(points):
        others = points[candidates].T
        for rows in members.split(max(_BLOCK_ELEMENTS // len(candidates), 1)):
            own = torch.searchsorted(candidates, rows)[:, None]
            best = (points[rows] @ others).scatter_(1, own, -torch.inf).topk(size)
            similarity[rows], neighbours[rows] = best.values, candidates[best.indices]
    return similarity, neighbours


def _searches(points: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Groups of points, each with the ascending indices among which to look for neighbours.

    Up to `_CANDIDATES` points, that is all of them. Beyond, it is about as many from the nearest
    k-means cells, so that the time grows in step with the number of points.
    """
    everything = torch.arange(len(points))
    if len(points) <= _CANDIDATES:
        yield everything, everything
        return
    centres = points[::_CELL]
    for _ in range(3):
        cells = torch.cat([(part @ centres.T).argmax(1) for part in points.split(_SAMPLE)])
        centres = F.normalize(torch.zeros_like(centres).index_add_(0, cells, points), dim=1)
    counts = cells.bincount(minlength=len(centres))
    for cell in counts.nonzero()[:, 0]:
        order = (centres @ centres[cell]).argsort(descending=True)
        near = order[counts[order].cumsum(0) - counts[order] < _CANDIDATES]
        yield everything[cells == cell], everything[torch.isin(cells, near) | (cells == cell)]
