"""Which images are alike. Nothing here builds an N-by-N matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.centroids import half_whitening, k_means
from arfnet_zoo.labelling.settings import Labelling

# These bound time and memory; results hardly depend on them.
_SAMPLE = 4096
_BLOCK_ELEMENTS = 2**24
_CANDIDATES, _CELL = 2**15, 512


def joint_space(parts: Sequence[Tensor], dimensions: int) -> Tensor:
    """Join `[N, D]` feature sets, each centred and of equal weight, into unit-length points."""
    count = len(parts[0])
    sample = torch.linspace(0, count - 1, min(count, _SAMPLE)).long()
    centres = [F.normalize(part[sample].float()).mean(0) for part in parts]

    def joined(rows: Tensor) -> Tensor:
        pairs = zip(parts, centres, strict=True)
        return torch.cat([F.normalize(F.normalize(x[rows].float()) - c) for x, c in pairs], 1)

    basis = half_whitening(joined(sample), dimensions)
    # Filled in place: small results kept between large temporaries would fragment the heap.
    points = basis.new_empty(count, basis.shape[1])
    for rows in torch.arange(count).split(_SAMPLE):
        points[rows] = F.normalize(joined(rows) @ basis)
    return points


def effective_classes(labels: Tensor) -> float:
    """How many equally common classes would be as varied as these labels."""
    return float(torch.special.entr(labels.bincount() / len(labels)).sum().exp())


@dataclass(frozen=True)
class Graph:
    """Each image's `[N, k]` nearest neighbours, and how much each of them counts."""

    neighbours: Tensor
    weights: Tensor

    @classmethod
    def of(cls, points: Tensor, classes: float, settings: Labelling) -> Graph:
        """Link unit-length points, each to no more than it can expect in its own class."""
        size = min(max(round(len(points) / classes) - 1, 1), settings.neighbours)
        similarity, neighbours = nearest(points, size)
        typical = similarity[:, :3].median()
        weights = ((similarity - typical).clamp(max=0) / settings.link_width).exp()
        # An outlier's neighbours do not count it among theirs, and should not decide its class.
        own = torch.arange(len(points))[:, None]
        mutual = torch.stack([(neighbours[column] == own).any(1) for column in neighbours.T], 1)
        return cls(neighbours, torch.where(mutual, weights, weights * settings.one_way_weight))

    def votes(self, values: Tensor) -> Tensor:
        """The weighted sum of the neighbours' `[N, K]` values."""
        return F.embedding_bag(self.neighbours, values, per_sample_weights=self.weights, mode="sum")

    def smooth(self, probabilities: Tensor, steps: int) -> Tensor:
        """Label spreading, in which an image's own probabilities count as one full link."""
        total = 1 + self.weights.sum(1, keepdim=True)
        smoothed = probabilities
        for _ in range(steps):
            smoothed = self.votes(smoothed).add_(probabilities).div_(total)
        return smoothed

    def agreement(self, labels: Tensor) -> float:
        """How often neighbours share a label, from 0 (chance) to 1: Cohen's kappa.

        One label for everything is no better than chance, and so scores 0.
        """
        theirs, weights = labels[self.neighbours], self.weights.double()
        observed = (weights * (theirs == labels[:, None])).sum() / weights.sum()
        shares = theirs.flatten().bincount(weights.flatten()) / weights.sum()
        chance = shares.square().sum()
        return float(((observed - chance) / (1 - chance + 1e-3)).clamp(0, 1))


def nearest(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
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
    cells, centres = k_means(points, points[::_CELL], rounds=3)
    counts = cells.bincount(minlength=len(centres))
    for cell in counts.nonzero()[:, 0]:
        order = (centres @ centres[cell]).argsort(descending=True)
        near = order[counts[order].cumsum(0) - counts[order] < _CANDIDATES]
        yield everything[cells == cell], everything[torch.isin(cells, near) | (cells == cell)]
