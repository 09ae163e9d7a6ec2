"""Labelling all the images together, without assuming that the classes are equally common."""

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.adaptation.auto.evidence import Opinion, ramp
from arfnet_zoo.adaptation.auto.graph import Graph
from arfnet_zoo.labelling.centroids import class_centroids

_ROUNDS = 6
_NEIGHBOURS = 20
_WIDTH = 0.1
_CENTROID_WEIGHT = (12.0, 20.0)
_SHARE_WEIGHT = 1.5
_EVENING_WEIGHT = 3.0
_SHRINKAGE = 3.0
_CAUTION = 0.5


def effective_classes(labels: Tensor) -> float:
    """How many equally common classes would be as varied as these labels."""
    return float(torch.special.entr(labels.bincount() / len(labels)).sum().exp())


def neighbourhood(labels: Tensor, most: int) -> int:
    """As many neighbours as an image can expect to have in its own class."""
    return min(max(round(len(labels) / effective_classes(labels)) - 1, 1), most)


def label_jointly(points: Tensor, opinion: Opinion) -> Tensor:
    """`[N, K]` scores from the opinion, class centroids, neighbours and estimated class shares."""
    # Where neighbours often disagree they say little about class, so it takes more to overrule
    # the source model.
    caution = _CAUTION * (1 - opinion.clip_weight) * (1 - ramp(opinion.agreement, 0.8, 0.92))
    prior = ((1 + caution) * opinion.log_probabilities).log_softmax(1)
    images, classes = prior.shape
    graph = Graph.of(points, neighbourhood(prior.argmax(1), _NEIGHBOURS), _WIDTH)
    beliefs = graph.smooth(prior.exp())

    # The shares are estimated, and so is their spread. Where the classes already look about
    # equally common, a thin one has probably lost images, and is helped. Otherwise it is probably
    # rare or absent, and is held back. Few classes or poor labels show neither, and would run away.
    many = ramp(classes, 3, 10)
    evenness = effective_classes(beliefs.argmax(1)) / classes
    even = many * ramp(evenness, 0.75, 0.88) * ramp(opinion.agreement, 0.5, 0.7)
    skewed = many * (1 - even) * ramp(opinion.agreement, 0.4, 0.7)
    centroid_weight = _CENTROID_WEIGHT[0] + even * (_CENTROID_WEIGHT[1] - _CENTROID_WEIGHT[0])

    counts = beliefs.sum(0)
    for _ in range(_ROUNDS):
        counts = (counts + beliefs.sum(0)) / 2
        shares = skewed * _SHARE_WEIGHT * (counts + 0.1).log()
        # The added half share bounds the help, so that an absent class can stay absent.
        shares -= even * _EVENING_WEIGHT * (counts + images / classes / 2).log()
        scores = (
            prior
            + centroid_weight * _centroid_cosines(points, beliefs.square())
            + (graph.votes(beliefs) + 0.1).log()
            + shares
        )
        beliefs = graph.smooth(scores.softmax(1))
    return scores


def _centroid_cosines(points: Tensor, weights: Tensor) -> Tensor:
    """`[N, K]` cosines, after damping the directions in which images of one class differ."""
    weights = weights / weights.sum(1, keepdim=True)
    residuals = points.addmm(weights, class_centroids(points, weights), alpha=-1)
    scatter = residuals.T @ residuals
    scatter = scatter * len(scatter) / scatter.trace().clamp_min(1e-9)
    factor = torch.linalg.cholesky(scatter + _SHRINKAGE * torch.eye(len(scatter)))
    # One buffer serves throughout, since this is where a large job's memory peaks.
    damped = torch.mm(points, factor.inverse().T, out=residuals)
    F.normalize(damped, dim=1, out=damped)
    return damped @ F.normalize(weights.T @ damped, dim=1).T
