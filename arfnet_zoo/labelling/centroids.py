"""Pseudo-labels from class centroids (SHOT; ARFNet Eq. 4 and 5)."""

import torch
import torch.nn.functional as F
from torch import Tensor

_DIMENSIONS, _BLOCK = 128, 4096


def class_centroids(features: Tensor, weights: Tensor) -> Tensor:
    """`[K, D]` means of `[N, D]` features under `[N, K]` weights."""
    return weights.T @ features / weights.sum(0).clamp_min(1e-8)[:, None]


def k_means(points: Tensor, centres: Tensor, rounds: int) -> tuple[Tensor, Tensor]:
    """Spherical k-means from `[C, D]` centres: each point's `[N]` cluster, and the new centres."""
    for _ in range(rounds):
        cells = torch.cat([(part @ centres.T).argmax(1) for part in points.split(_BLOCK)])
        centres = F.normalize(torch.zeros_like(centres).index_add_(0, cells, points), dim=1)
    return cells, centres


def half_whitening(points: Tensor, dimensions: int = _DIMENSIONS) -> Tensor:
    """A projection onto the leading directions of `[N, D]` points, half whitened.

    Background and style vary most, and would drown out what tells similar classes apart.
    """
    _, spread, basis = torch.svd_lowrank(points.cpu(), min(dimensions, *points.shape), niter=2)
    return (basis / spread.clamp_min(1e-3).sqrt()).to(points.device)


def centroid_labels(
    features: Tensor, probabilities: Tensor, previous: Tensor | None = None, momentum: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Label `[N, D]` features by the nearest centroid, then once more from those hard labels.

    Returns the `[N]` labels and the `[K, D]` centroids to pass as `previous` next time.
    """
    # Pooled ReLU features share a large mean, which would dominate every cosine.
    features = F.normalize(features - features.mean(0), dim=1)
    centroids = class_centroids(features, probabilities)
    if previous is not None:
        centroids = momentum * previous + (1 - momentum) * centroids
    basis = half_whitening(features)
    points = F.normalize(features @ basis, dim=1)
    labels = (points @ F.normalize(centroids @ basis, dim=1).T).argmax(1)
    hard = F.one_hot(labels, len(centroids)).to(points.dtype)
    similarity = points @ F.normalize(class_centroids(points, hard), dim=1).T
    return similarity.masked_fill(hard.sum(0) == 0, -torch.inf).argmax(1), centroids
