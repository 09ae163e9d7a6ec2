"""Averages of a folder's features, which tell how unlike that folder a new image is."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.centroids import k_means
from arfnet_zoo.labelling.copies import group_means
from arfnet_zoo.system.errors import ZooError

# So that nothing that is stored describes a single image.
LEAST_IMAGES, LEAST_AVERAGED = 50, 10
# These bound time and memory; results hardly depend on them.
MOST_IMAGES, _MOST_CENTRES, _FOLDS, _ROUNDS = 2048, 128, 5, 4
# The top logit's spread in the score, against the distance's. It tells a new class from the known,
# but is higher on the images that the head was fitted to: a larger share raises the false alarms.
_LOGIT_SHARE = 0.1


@dataclass(frozen=True, kw_only=True)
class Familiarity:
    """What a model records of the images that it is trained on or adapted to.

    Attributes:
        averages: Whether to record the averages by which unfamiliar images are flagged.
        false_alarms: The share of new images like the recorded ones that is flagged anyway.
    """

    averages: bool = True
    false_alarms: float = 0.05

    def __post_init__(self) -> None:
        if not 0 < self.false_alarms < 1:
            raise ZooError(f"false_alarms is {self.false_alarms}; give a share between 0 and 1.")


@dataclass(frozen=True)
class Averages:
    """Clusters of a folder's features, and the score above which an image is unfamiliar.

    Attributes:
        centres: The `[C, D]` unit-length mean of each cluster.
        radii: The `[C]` mean cosine distance of each cluster's images from its centre.
        logit_weight: How much a high top logit lowers the score.
        images: How many distinct images there were.
        unfamiliar_share: The share of those that is flagged under cross-validation.
        class_shares: The `[K]` share of the images that is predicted as each class.
    """

    centres: Tensor
    radii: Tensor
    logit_weight: Tensor
    threshold: Tensor
    images: Tensor
    unfamiliar_share: Tensor
    class_shares: Tensor

    def scores(self, features: Tensor, logits: Tensor) -> Tensor:
        """`[N]`, and higher for a less familiar image."""
        distances = _distances(_points(features), self.centres, self.radii)
        return distances - self.logit_weight * _top(logits)

    def flags(self, features: Tensor, logits: Tensor) -> Tensor:
        return self.scores(features, logits) > self.threshold


def fit_averages(
    features: Tensor,
    logits: Tensor,
    rows: Tensor,
    settings: Familiarity,
    strays: Tensor | None = None,
) -> Averages | None:
    """Average the `[N, D]` features of the distinct images at `rows`, other than the strays.

    The threshold is cross-validated, since an image is closer to an average that it is part of.
    """
    images, rows = torch.tensor(len(rows)), rows[torch.randperm(len(rows))[:MOST_IMAGES]]
    is_stray = torch.isin(rows, torch.arange(0) if strays is None else strays)
    if (count := int((~is_stray).sum())) < LEAST_IMAGES:
        return None
    points, tops = _points(features[rows]), _top(logits[rows])
    folds, distances = torch.arange(len(rows)) % _FOLDS, torch.empty(len(rows))
    for fold in range(_FOLDS):
        own, others = points[folds == fold], points[(folds != fold) & ~is_stray]
        distances[folds == fold] = _distances(own, *_summarise(others))
    weight = _LOGIT_SHARE * distances[~is_stray].std() / tops[~is_stray].std().clamp_min(1e-6)
    scores = distances - weight * tops
    # The conformal rank, which a new image exceeds no more often than was asked.
    rank = min(math.ceil((count + 1) * (1 - settings.false_alarms)), count)
    threshold = scores[~is_stray].kthvalue(rank).values
    shares = logits.argmax(1).bincount(minlength=logits.shape[1]) / len(logits)
    flagged = (scores > threshold).float().mean()
    return Averages(*_summarise(points[~is_stray]), weight, threshold, images, flagged, shares)


def clusters(points: Tensor) -> Tensor:
    """An `[N]` cluster for unit-length points, by k-means that dissolves its smallest clusters."""
    count = min(max(len(points) // LEAST_AVERAGED, 1), _MOST_CENTRES)
    centres = points[torch.randperm(len(points))[:count]]
    while True:
        cells, centres = k_means(points, centres, _ROUNDS)
        sizes = cells.bincount(minlength=len(centres))
        if len(centres) == 1 or not (small := int((sizes < LEAST_AVERAGED).sum())):
            return cells
        # Only some at a time, since their points may make the others large enough.
        centres = centres[sizes.argsort()[math.ceil(small / 3) :]]


def _points(features: Tensor) -> Tensor:
    """Power normalisation, which keeps a few large features from deciding every cosine."""
    return F.normalize(features.sign() * features.abs().sqrt())


def _summarise(points: Tensor) -> tuple[Tensor, Tensor]:
    means = group_means(points, clusters(points))
    return F.normalize(means), (1 - means.norm(dim=1)).clamp_min(1e-6)


def _distances(points: Tensor, centres: Tensor, radii: Tensor) -> Tensor:
    """To the nearest centre. A wide cluster reaches further, by the root of its radius."""
    return ((1 - points @ centres.T) / radii.sqrt()).amin(1)


def _top(logits: Tensor) -> Tensor:
    return logits.amax(1) - logits.mean(1)
