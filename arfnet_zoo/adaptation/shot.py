"""SHOT (Liang et al., 2020), the baseline that the other published methods extend."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.adaptation.job import Job, Outcome
from arfnet_zoo.adaptation.losses import information_maximisation
from arfnet_zoo.adaptation.pseudo_labels import agreements, has_nothing_to_learn, pseudo_labels
from arfnet_zoo.data.views import shifted
from arfnet_zoo.engine.feed import Feed, batch_norms, reestimate_norms
from arfnet_zoo.engine.loop import Objective, Schedule, fit
from arfnet_zoo.engine.network import Output
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.errors import ZooError

# Up to here, training the whole network costs about what its last stage does at 224 pixels.
_SMALL_PIXELS = 112 * 112
_CLEAR_GAIN = 0.05


@dataclass(frozen=True, kw_only=True)
class Shot(Schedule):
    """Information maximisation plus centroid pseudo-labels, with the classifier frozen.

    Attributes:
        freeze: By default three stages, or none for small images.
        centroid_momentum: The previous epoch's share in each centroid.
        relabel: Take each epoch's labels from a fresh pass over the images, as the papers do,
            rather than from the features met while training.
        keep_source: Keep the source model if the pseudo-labels have nothing to teach it.
    """

    default_guides: ClassVar[tuple[str, ...]] = ()
    usable_guides: ClassVar[tuple[str, ...]] = ()
    paper: ClassVar[dict[str, Any]] = {
        "epochs": 15,
        "optimizer": "sgd",
        "lr": 1e-2,
        "trunk_lr_scale": 0.1,
        "max_gradient_norm": 0.0,
        "freeze": 0,
        "relabel": True,
        "keep_source": False,
    }

    epochs: int = 5
    freeze: int | None = None  # type: ignore[assignment]
    im_weight: float = 1.0
    ce_weight: float = 0.3
    centroid_momentum: float = 0.0
    relabel: bool = False
    keep_source: bool = True

    def objective(self, job: Job, feed: Feed, start: Output) -> ShotObjective:
        return ShotObjective(self, feed, start)

    def run(self, job: Job) -> Outcome:
        if len(job.images) < 2:
            raise ZooError("This method needs at least two images; add more.")
        network = job.source.copy()
        is_small = math.prod(job.images.preprocessing.size) <= _SMALL_PIXELS
        usual = 0 if is_small else Schedule.freeze
        network.freeze(usual if self.freeze is None else self.freeze)
        feed = Feed(network, job.images)
        start = feed.outputs()
        kept = Outcome(job.source, start.logits, start.logits, (start.features,) * 2)
        if not self.epochs:
            return kept
        renormalised = _target_statistics_help(feed, start)
        has_other_teacher = renormalised or bool(job.guides)
        if self.keep_source and not has_other_teacher and has_nothing_to_learn(start):
            return kept.noting(
                "The pseudo-labels were no more consistent than the model's own labels, so "
                "training was likely to do harm; keep_source=False trains anyway."
            )
        objective = self.objective(job, feed, start)
        objective.updates_statistics = renormalised
        fit(network, objective, job.images, self, "Adapting")
        if renormalised:  # Running averages lag behind the weights, and mix in augmented views.
            reestimate_norms(network.trained_modules(), feed)
            objective.notes.append("BatchNorm statistics were taken from these images.")
        frozen = network.frozen_stages
        part = f"all but the first {frozen} of the 4 stages" if frozen else "the whole network"
        done = f"Trained {part} for {self.epochs} epochs, with the classifier frozen."
        end, notes = feed.outputs(), [*objective.notes, done]
        features = start.features, end.features
        return Outcome(network, start.logits, end.logits, features, job.guides, notes)


def _target_statistics_help(feed: Feed, start: Output) -> bool:
    """Whether BatchNorm statistics from these images make the labels clearly more consistent.

    They undo much of a severe shift, but can ruin a head that was fitted under other statistics.
    """
    modules = feed.network.trained_modules()
    buffers = [buffer for norm in batch_norms(modules) for buffer in norm.buffers()]
    if not buffers:
        return False
    kept = [buffer.clone() for buffer in buffers]
    reestimate_norms(modules, feed)
    outputs = start, feed.outputs()
    for buffer, values in zip(buffers, kept, strict=True):
        buffer.copy_(values)
    labellings = [output.logits.argmax(1) for output in outputs]
    before, after = agreements(labellings, [output.features for output in outputs])
    return broadcast(after > before + _CLEAR_GAIN)


class ShotObjective(Objective):
    """SHOT's two terms. A subclass adds its own in `extra_terms`."""

    def __init__(self, settings: Shot, feed: Feed, start: Output) -> None:
        super().__init__()
        self.shot = settings
        self.ce_weight = settings.ce_weight
        self.notes: list[str] = []
        self.feed = feed
        self.train_feed = feed if feed.network.frozen else Feed(feed.network, feed.images, shifted)
        self.features, self.logits = start.features.clone(), start.logits.clone()
        self.centroids: Tensor | None = None
        self.labels = start.logits.argmax(1)

    def start_epoch(self, progress: float) -> None:
        if self.shot.relabel and progress:
            fresh = self.feed.outputs()
            self.features, self.logits = fresh.features, fresh.logits
        self.labels, self.centroids = pseudo_labels(
            self.features, self.logits, self.centroids, self.shot.centroid_momentum
        )

    def forward(self, indices: Tensor) -> Tensor:
        output = self.train_feed(indices)
        self.features[indices] = output.features.detach()
        self.logits[indices] = output.logits.detach()
        return (
            self.shot.im_weight * information_maximisation(output.logits)
            + self.ce_weight * F.cross_entropy(output.logits, self.labels[indices])
            + self.extra_terms(indices, output)
        )

    def extra_terms(self, indices: Tensor, output: Output) -> Tensor:
        return output.logits.new_zeros(())
