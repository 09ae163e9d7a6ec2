"""Label propagation that does not assume that the classes are equally common."""

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.centroids import class_centroids
from arfnet_zoo.labelling.neighbours import Graph, effective_classes
from arfnet_zoo.labelling.predictors import Prior
from arfnet_zoo.labelling.settings import Labelling


def propagate(points: Tensor, graph: Graph, prior: Prior, settings: Labelling) -> Tensor:
    """`[N, K]` scores from the prior, class centroids and the neighbours' votes.

    Centroids and neighbours count in proportion to the prior's agreement. Where neighbours share
    a background rather than a class, they would hand whole clusters to the wrong one.
    """
    scores = prior.log_probabilities()
    trust, classes = graph.agreement(scores.argmax(1)), scores.shape[1]
    for _ in range(settings.rounds):
        beliefs = graph.smooth(scores.softmax(1), settings.rounds)
        even = evenness(beliefs.argmax(1), classes, settings)
        shifts = [settings.shift * domain_shift(logits, beliefs) for logits in prior.logits]
        scores = prior.log_probabilities(shifts)
        scores += trust * settings.centroid_weight * (1 + even) * centroid_cosines(points, beliefs)
        scores += trust * graph.votes(beliefs).add_(settings.one_way_weight).log_()
        # The added half share bounds the help, so that an absent class can stay absent.
        scores -= trust * settings.balance_weight * even * (beliefs.mean(0) + 0.5 / classes).log()
    return scores


def evenness(labels: Tensor, classes: int, settings: Labelling) -> float:
    """1 for equal class shares, falling to 0 for shares that are clearly unequal."""
    excess = effective_classes(labels) / classes - settings.evenness
    return excess / (1 - settings.evenness) if excess > 0 and settings.evenness < 1 else 0.0


def domain_shift(logits: Tensor, beliefs: Tensor) -> Tensor:
    """The `[K]` part of the mean logits that the estimated class shares do not explain.

    The model is `logits = separation * one_hot(class) + shift + noise`, fitted by least squares.
    Removing the whole mean instead would assume equal shares.
    """
    shares, mean = beliefs.mean(0), logits.mean(0)
    centred = (beliefs - shares).flatten()
    separation = (centred @ logits.flatten() + 1e-3) / (centred @ centred + 1e-4)
    return mean - separation * shares


def centroid_cosines(points: Tensor, beliefs: Tensor) -> Tensor:
    """`[N, K]` cosines, after damping the directions in which images of one class differ.

    Each image is left out of the centroids that it is compared with, or it would confirm itself.
    """
    residuals = points.addmm(beliefs, class_centroids(points, beliefs), alpha=-1)
    scatter = residuals.T @ residuals
    scatter = scatter * len(scatter) / scatter.trace().clamp_min(1e-9)
    factor = torch.linalg.cholesky(scatter + torch.eye(len(scatter)))
    # One buffer serves throughout, since this is where a large job's memory peaks.
    damped = torch.mm(points, factor.inverse().T, out=residuals)
    F.normalize(damped, dim=1, out=damped)
    sums = beliefs.T @ damped
    products = (damped @ sums.T).sub_(beliefs)
    lengths = (products * -2).sub_(beliefs).mul_(beliefs).add_(sums.square().sum(1))
    return products.div_(lengths.clamp_min_(1e-6).sqrt_())
