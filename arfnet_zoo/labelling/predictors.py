"""Combining the model, the guide heads and the class names into one prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from arfnet_zoo.labelling.neighbours import Graph
from arfnet_zoo.labelling.settings import Labelling


@dataclass(frozen=True)
class Predictor:
    """One source of `[N, K]` logits, at any scale.

    Attributes:
        lead: For class names, by what cosine they fit the images better than neutral names.
    """

    title: str
    kind: Literal["model", "head", "names"]
    logits: Tensor
    lead: float = 0.0


@dataclass(frozen=True)
class Vote:
    """What became of a predictor: its share of the prior, or the reason why it has none."""

    title: str
    kind: str
    agreement: float
    weight: float
    ignored: str = ""


@dataclass(frozen=True)
class Prior:
    """A mixture of predictors: `[N, K]` standardised logits for each vote that has a weight."""

    logits: list[Tensor]
    votes: list[Vote]

    def log_probabilities(self, offsets: Sequence[Tensor] | None = None) -> Tensor:
        """`[N, K]` for the mixture, after taking a `[K]` offset from each predictor's logits."""
        weights = [vote.weight for vote in self.votes if vote.weight]
        mixture = torch.zeros_like(self.logits[0])
        for index, (logits, weight) in enumerate(zip(self.logits, weights, strict=True)):
            mixture.add_((logits - offsets[index] if offsets else logits).softmax(1), alpha=weight)
        return mixture.clamp_min_(1e-30).log_()


def combine(predictors: Sequence[Predictor], graph: Graph, settings: Labelling) -> Prior:
    """Weigh each predictor, the model first, by the odds that it gives neighbours one label.

    Only raw predictions are judged so, since smoothing raises agreement whether or not it is right.
    """
    logits = [_standardise(predictor.logits, settings) for predictor in predictors]
    labels = [part.argmax(1) for part in logits]
    votes: list[Vote] = []
    for predictor, own in zip(predictors, labels, strict=True):
        agreement = graph.agreement(own)
        bounded = min(max(agreement, 0.01), 0.99)
        weight = bounded / (1 - bounded)
        vote = Vote(predictor.title, predictor.kind, agreement, weight)
        if predictor.kind == "names":
            overlap = _overlap(own, labels[0], predictor.logits.shape[1])
            vote = _vet_names(vote, predictor.lead, overlap, votes, settings)
        votes.append(vote)
    total = sum(vote.weight for vote in votes)
    return Prior(
        [part for part, vote in zip(logits, votes, strict=True) if vote.weight],
        [replace(vote, weight=vote.weight / total) for vote in votes],
    )


def _standardise(logits: Tensor, settings: Labelling) -> Tensor:
    logits = logits - settings.first_shift * logits.mean(0)
    logits -= logits.mean(1, keepdim=True)
    spread = logits.norm(dim=1).square().mean().div(logits.shape[1]).sqrt()
    return logits.mul_(settings.sharpness / spread.clamp_min(1e-9))


def _vet_names(
    vote: Vote, lead: float, overlap: float, others: list[Vote], settings: Labelling
) -> Vote:
    """Names were never checked against a label, and can be consistent without being right."""
    if lead < settings.name_lead:
        return replace(vote, weight=0.0, ignored="they do not describe the images")
    if vote.agreement < settings.least_agreement:
        return replace(vote, weight=0.0, ignored="alike images get different labels from them")
    if others[0].agreement > settings.consistent_agreement and overlap < settings.least_overlap:
        return replace(vote, weight=0.0, ignored="they contradict the model's outputs")
    if heads := [other.weight for other in others if other.kind == "head"]:
        return replace(vote, weight=min(vote.weight, sum(heads)))
    return vote


def _overlap(first: Tensor, second: Tensor, classes: int) -> float:
    """How often two labellings coincide, beyond one time in `classes`."""
    return (float((first == second).float().mean()) - 1 / classes) / (1 - 1 / classes)
