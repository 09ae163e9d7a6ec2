"""Making a network give the pseudo-labels, as cheaply as will do."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.loop import fit
from arfnet_zoo.engine.network import Network
from arfnet_zoo.labelling.folder import Distinct
from arfnet_zoo.labelling.heads import Head
from arfnet_zoo.labelling.teaching import scarcity, soft_targets, teach_head
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.training.supervised import Supervised

if TYPE_CHECKING:
    from arfnet_zoo.adaptation.auto.method import Auto


@dataclass(frozen=True)
class Learned:
    """A taught network and its `[N, K]` logits."""

    network: Network
    logits: Tensor
    notes: list[str]
    evidence: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Lesson:
    """`[N, K]` scores to learn, and an `[N]` weight for each image."""

    scores: Tensor
    weights: Tensor
    kept_out: Tensor

    @classmethod
    def of(cls, distinct: Distinct, scores: Tensor, images: int) -> "Lesson":
        """Every copy gets its group's scores. A quarter of the groups can be kept out."""
        groups, weights = torch.zeros(images, dtype=torch.long), torch.zeros(images)
        groups[distinct.rows], weights[distinct.rows] = distinct.groups, distinct.weights
        return cls(scores[groups], weights, (torch.randperm(len(distinct)) % 4 == 0)[groups])

    def head(self, network: Network, features: Tensor, settings: "Auto", *, trial: bool) -> Head:
        weights = self.weights * ~self.kept_out if trial else self.weights
        source = network.head.detached()
        return teach_head(source, features, self.scores, weights, settings, network.has_bias)

    def fit(self, head: Head, features: Tensor) -> float:
        """The share of the kept-out images to which a head gives their pseudo-label."""
        weights = self.weights * self.kept_out
        matches = head(features).argmax(1) == self.scores.argmax(1)
        return broadcast(float(weights @ matches.float() / weights.sum()))


def learn(job: Job, features: Tensor, lesson: Lesson, settings: "Auto") -> Learned:
    """Refit the head, and fine-tune as well where that fits kept-out images better."""
    network, classes = job.source.copy(), len(job.names)
    notes, evidence = ["Only the last layer was refitted to the new labels."], {}
    scarce = int((scarcity(lesson.scores.argmax(1), lesson.weights, classes) >= 0.5).sum())
    if scarce and settings.protect_absent:  # Only the head can be kept from forgetting.
        notes.append(
            f"{scarce} of the {classes} classes seem rare or absent here, and were protected from "
            "being forgotten. If they will never occur, protect_absent=False fits the others "
            "more closely."
        )
    else:
        trial = lesson.head(network, features, settings, trial=True)
        evidence["head_fit"] = lesson.fit(trial, features)
        if evidence["head_fit"] < settings.enough_fit:
            tuned, tuned_features = _fine_tune(job, trial, lesson, settings)
            trial = lesson.head(tuned, tuned_features, settings, trial=True)
            evidence["fine_tuned_fit"] = lesson.fit(trial, tuned_features)
            if evidence["fine_tuned_fit"] > evidence["head_fit"]:
                network, features = tuned, tuned_features
                notes = [
                    f"Earlier layers were trained too, for {settings.epochs} epochs, since that "
                    "fitted the labels of kept-out images better than the last layer alone."
                ]
    network.set_head(lesson.head(network, features, settings, trial=False))
    return Learned(network, network.head.detached()(features), notes, evidence)


def _fine_tune(job: Job, head: Head, lesson: Lesson, settings: "Auto") -> tuple[Network, Tensor]:
    """A network trained on all but the kept-out images, and its `[N, D]` features."""
    network = job.source.copy()
    network.set_head(head)
    network.freeze(settings.freeze)
    feed = Feed(network, job.images)
    targets = soft_targets(lesson.scores, settings) * (lesson.weights * ~lesson.kept_out)[:, None]
    fit(network, Supervised(feed, targets), job.images, settings, "Fine-tuning")
    return network, feed.outputs().features.cpu()
