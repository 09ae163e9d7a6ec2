"""A few given labels, spread over a folder by a Gaussian process on one-hot labels."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.folder import Distinct
from arfnet_zoo.labelling.kernel import Kernel
from arfnet_zoo.labelling.predictors import Prior
from arfnet_zoo.labelling.propagation import centroid_cosines, propagate
from arfnet_zoo.labelling.settings import Labelling, Spreading

# These bound time and memory; results hardly depend on them.
_MOST_LABELS, _CANDIDATES, _REFINEMENTS = 4096, 2048, 2
_PRIOR_WEIGHTS = torch.linspace(0, 1, 5)
_no_indices = partial(torch.arange, 0)


@dataclass(frozen=True)
class Known:
    """The `[L]` classes of the images at `rows`. With K classes, class K is "none of these"."""

    rows: Tensor = field(default_factory=_no_indices)
    classes: Tensor = field(default_factory=_no_indices)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Tensor) -> Known:
        return Known(self.rows[which], self.classes[which])


class Spreader:
    """A folder's distinct images, ready to take labels and to say which to ask for."""

    def __init__(
        self, distinct: Distinct, prior: Prior, labelling: Labelling, settings: Spreading
    ) -> None:
        self._distinct, self._labelling, self._settings = distinct, labelling, settings
        self._kernel = Kernel(distinct.points, distinct.graph, prior, settings.reach)
        scores = propagate(distinct.points, distinct.graph, prior, labelling)
        self._classes = scores.shape[1]
        self._beliefs = scores.softmax(1)

    def scores(self, known: Known) -> Tensor:
        """`[M, K + 1]` scores; the last is for "none of these"."""
        points, targets = self._targets(known)
        start = scores = self._settings.label_sharpness * self._mean(points, targets)
        for _ in range(_REFINEMENTS):
            beliefs = scores.softmax(1).index_copy_(0, points, targets)
            cosines = centroid_cosines(self._distinct.points, beliefs)
            # A class that nothing speaks for has only the other classes' images for a centroid.
            is_present = beliefs.argmax(1).bincount(minlength=self._classes + 1) > 0
            scores = start + self._labelling.centroid_weight * cosines * is_present
        return scores

    def questions(self, known: Known, passed_over: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The rows of up to `count` images to label, and their `[count, K]` probabilities.

        Each in turn is the one that most reduces the variance at images with small margins.
        """
        points, targets = self._targets(known)
        mean, sharpness = self._mean(points, targets), self._settings.label_sharpness
        asked = self._distinct.points_of(torch.cat([known.rows, passed_over]))
        asked = asked[asked >= 0].unique()
        candidates, covariance = self._candidates
        across = self._kernel(candidates, asked[:_MOST_LABELS])
        covariance = covariance - across @ self._solve(asked[:_MOST_LABELS], across.T)
        best = mean[candidates].topk(2).values
        doubt = (sharpness * (best[:, 1] - best[:, 0])).exp()
        is_open, chosen = ~torch.isin(candidates, asked), []
        for _ in range(min(count, int(is_open.sum()))):
            variance = covariance.diagonal() + self._settings.label_noise
            pick = (doubt @ covariance.square() / variance).where(is_open, -1).argmax()
            column = covariance[pick] / variance[pick].sqrt()
            covariance.addr_(column, column, alpha=-1)
            is_open[pick] = False
            chosen.append(int(pick))
        picked = candidates[chosen]
        return self._distinct.rows_of(picked), (sharpness * mean[picked, :-1]).softmax(1)

    @cached_property
    def _candidates(self) -> tuple[Tensor, Tensor]:
        """A bounded, even sample of the points to ask about, and the kernel among them."""
        count = len(self._kernel)
        candidates = torch.linspace(0, count - 1, min(count, _CANDIDATES)).round().long()
        return candidates, self._kernel(candidates, candidates)

    def _targets(self, known: Known) -> tuple[Tensor, Tensor]:
        """The labelled points, and the mean one-hot label of each."""
        points = self._distinct.points_of(known.rows)
        hot = F.one_hot(known.classes[points >= 0], self._classes + 1).float()
        points, which = points[points >= 0].unique(return_inverse=True)
        sums = torch.zeros(len(points), self._classes + 1).index_add_(0, which, hot)
        return points[:_MOST_LABELS], F.normalize(sums, p=1)[:_MOST_LABELS]

    def _mean(self, points: Tensor, targets: Tensor) -> Tensor:
        """The `[M, K + 1]` posterior mean."""
        is_named, strays = targets[:, -1] < 1, targets[:, -1:]
        mean = self._class_mean(points[is_named], F.normalize(targets[is_named, :-1], p=1))
        if not strays.any():
            return F.pad(mean, (0, 1))
        # Apart, since no predictor can answer "none of these", and is none the worse for that.
        stray = self._kernel.times(points, self._solve(points, strays)).clamp(0, 1)
        return torch.cat([mean * (1 - stray), stray], 1)

    def _class_mean(self, points: Tensor, targets: Tensor) -> Tensor:
        """Its prior mixes the beliefs with the uniform, as far as that explains the labels.

        Several contradictions thus switch a poor source model off, and a single one does not.
        """
        uniform = torch.full([self._classes], 1 / self._classes)
        residuals = targets - uniform.lerp(self._beliefs[points], _PRIOR_WEIGHTS[:, None, None])
        solved = self._solve(points, residuals)
        posterior = (residuals * solved).sum((1, 2)).div(-2).softmax(0)
        prior = uniform.lerp(self._beliefs, posterior @ _PRIOR_WEIGHTS)
        return prior + self._kernel.times(points, torch.tensordot(posterior, solved, 1))

    def _solve(self, points: Tensor, values: Tensor) -> Tensor:
        noise = self._settings.label_noise * torch.eye(len(points))
        return torch.cholesky_solve(
            values, torch.linalg.cholesky(self._kernel(points, points) + noise)
        )
