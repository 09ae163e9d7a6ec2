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
from arfnet_zoo.labelling.heads import Head, calibration
from arfnet_zoo.labelling.spreading import Known, Spreader
from arfnet_zoo.labelling.teaching import scarcity, soft_targets, teach_head
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.training.supervised import Supervised

if TYPE_CHECKING:
    from arfnet_zoo.adaptation.auto.method import Auto

_FOLDS = 4


@dataclass(frozen=True)
class Learned:
    """A taught network and its `[N, D]` features."""

    network: Network
    features: Tensor
    notes: list[str]
    evidence: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Lesson:
    """`[N, K]` scores to learn, and an `[N]` weight for each image."""

    scores: Tensor
    weights: Tensor

    @classmethod
    def of(cls, distinct: Distinct, scores: Tensor, images: int) -> Lesson:
        """Every copy gets its group's scores, and a blank frame no weight."""
        points = distinct.points_of(torch.arange(images))
        return cls(
            scores[points], torch.zeros(images).index_copy_(0, distinct.rows, distinct.weights)
        )

    @classmethod
    def with_labels(cls, distinct: Distinct, scores: Tensor, images: int, known: Known) -> Lesson:
        """From `[M, K + 1]` scores. A given label stands, and "none of these" is not taught."""
        spread = cls.of(distinct, scores, images)
        scores, weights = spread.scores, spread.weights.index_fill(0, known.rows, 1)
        scores[known.rows, known.classes] = scores[known.rows].amax(1) + scores.std()
        return cls(scores[:, :-1], weights * (scores.argmax(1) < scores.shape[1] - 1))

    def only(self, chosen: Tensor) -> Lesson:
        return Lesson(self.scores, self.weights * chosen)

    def without(self, rows: Tensor) -> Lesson:
        return Lesson(self.scores, self.weights.index_fill(0, rows, 0))

    def head(self, network: Network, features: Tensor, settings: Auto) -> Head:
        source = network.head.detached()
        return teach_head(source, features, self.scores, self.weights, settings, network.has_bias)

    def fit(self, head: Head, features: Tensor) -> float:
        """The share of the images to which a head gives their pseudo-label."""
        matches = head(features).argmax(1) == self.scores.argmax(1)
        return broadcast(float(self.weights @ matches.float() / self.weights.sum()))


def learn(
    job: Job, features: Tensor, distinct: Distinct, lesson: Lesson, settings: Auto
) -> Learned:
    """Refit the head, and fine-tune as well where that fits kept-out images better."""
    network, classes = job.source.copy(), len(job.names)
    notes, evidence = ["Only the last layer was refitted to the new labels."], {}
    scarce = int((scarcity(lesson.scores.argmax(1), lesson.weights, classes) >= 0.5).sum())
    # A group of copies stays on one side, or it would be tested on itself.
    points = distinct.points_of(torch.arange(len(features)))
    is_kept_out = (torch.randperm(len(distinct)) % _FOLDS == 0)[points]
    taught, kept_out = lesson.only(~is_kept_out), lesson.only(is_kept_out)
    if scarce and settings.protect_absent:  # Only the head can be kept from forgetting.
        notes.append(
            f"Classes that seem rare or absent here ({scarce} of {classes}) were protected from "
            "being forgotten. If they will never occur, protect_absent=False fits the others "
            "more closely."
        )
    elif settings.enough_fit and taught.weights.any() and kept_out.weights.any():
        trial = taught.head(network, features, settings)
        evidence["head_fit"] = kept_out.fit(trial, features)
        if evidence["head_fit"] < settings.enough_fit:
            tuned, tuned_features = _fine_tune(job, trial, taught, settings)
            trial = taught.head(tuned, tuned_features, settings)
            evidence["fine_tuned_fit"] = kept_out.fit(trial, tuned_features)
            if evidence["fine_tuned_fit"] > evidence["head_fit"]:
                network, features = tuned, tuned_features
                notes = [
                    f"Earlier layers were trained too, for {settings.epochs} epochs, since that "
                    "fitted the labels of kept-out images better than the last layer alone."
                ]
    network.set_head(lesson.head(network, features, settings))
    return Learned(network, features, notes, evidence)


def learn_from_labels(
    job: Job,
    features: Tensor,
    distinct: Distinct,
    spreader: Spreader,
    strays: Tensor,
    settings: Auto,
) -> Learned | None:
    """`learn` with the job's labels spread over the images, and then calibrate the scores.

    `None` if the labels leave no image in any class.
    """

    def lesson_from(known: Known) -> Lesson:
        scores = broadcast(spreader.scores(known))
        return Lesson.with_labels(distinct, scores, len(features), known).without(strays)

    lesson = lesson_from(job.known)
    if not lesson.weights.any():
        return None
    learned = learn(job, features, distinct, lesson, settings)
    # Cross-validation: each fold's labels are predicted by a head that saw neither them nor
    # their images. It uses the source's features, which no label has touched.
    named = job.known[job.known.classes < len(job.names)]
    logits, points = torch.zeros(len(named), len(job.names)), torch.arange(len(features))
    points = distinct.points_of(points)
    for fold in torch.randperm(len(named)).chunk(_FOLDS) if len(named) else ():
        is_unseen = torch.isin(points, points[named.rows[fold]])
        rest = lesson_from(job.known[~is_unseen[job.known.rows]]).only(~is_unseen)
        if rest.weights.any():
            logits[fold] = rest.head(job.source, features, settings)(features[named.rows[fold]])
    scale, head = broadcast(calibration(logits, named.classes)), learned.network.head.detached()
    learned.network.set_head(Head(head.weight * scale, head.bias * scale))
    return learned


def _fine_tune(job: Job, head: Head, lesson: Lesson, settings: Auto) -> tuple[Network, Tensor]:
    """A network trained on the lesson, and its `[N, D]` features."""
    network = job.source.copy()
    network.set_head(head)
    network.freeze(settings.freeze)
    feed = Feed(network, job.images)
    targets = soft_targets(lesson.scores, settings) * lesson.weights[:, None]
    fit(network, Supervised(feed, targets), job.images, settings, "Fine-tuning")
    return network, feed.outputs().features.cpu()
