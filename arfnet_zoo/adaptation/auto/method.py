"""The steps of the default method, and the decisions between them."""

import copy
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from arfnet_zoo.adaptation.auto.evidence import Observations, Opinion, weigh
from arfnet_zoo.adaptation.auto.graph import Graph
from arfnet_zoo.adaptation.auto.labelling import effective_classes, label_jointly, neighbourhood
from arfnet_zoo.adaptation.auto.teaching import scarcity, teach_head
from arfnet_zoo.adaptation.guides import GUIDES, NEUTRAL_NAMES
from arfnet_zoo.adaptation.job import Job, Outcome
from arfnet_zoo.engine.feed import Feed, encode
from arfnet_zoo.engine.loop import Schedule, fit
from arfnet_zoo.engine.network import Head
from arfnet_zoo.training import Supervised

LEAST_IMAGES = 16
LEAST_PER_CLASS = 3
_WEAK_AGREEMENT = 0.6
_LEARNABLE = 0.85
_DOMINANT = 0.7


@dataclass(frozen=True, kw_only=True)
class Auto(Schedule):
    """The schedule is for when refitting the head is not enough. `epochs=0` changes nothing."""

    default_guides: ClassVar[tuple[str, ...]] = tuple(GUIDES)
    usable_guides: ClassVar[tuple[str, ...]] = tuple(GUIDES)
    paper: ClassVar[dict[str, Any]] = {}

    epochs: int = 3
    batch_size: int = 32

    def run(self, job: Job) -> Outcome:
        if not self.epochs or len(job.images) < LEAST_IMAGES:
            job.guides = ()
        return self.conclude(job, observe(job))

    def conclude(self, job: Job, seen: Observations) -> Outcome:
        """Everything after the pass over the images."""
        source = seen.logits.argmax(1)

        def keep(reason: str) -> Outcome:
            job.notes.append(reason)
            return Outcome(seen.logits, seen.logits)

        if not self.epochs:
            return keep("No training was asked for.")
        if len(source) < LEAST_IMAGES:
            return keep(f"Fewer than {LEAST_IMAGES} images are too few to learn from.")
        points = seen.points()
        judge = Graph.of(seen.guides.get("dinov2", points), neighbourhood(source, 10), 0.05)
        opinion = weigh(seen, judge)
        _report(job, opinion)
        if len(source) < LEAST_PER_CLASS * effective_classes(opinion.log_probabilities.argmax(1)):
            return keep(f"Fewer than {LEAST_PER_CLASS} images a class are too few to learn from.")
        if not seen.guides and source.bincount().max() > _DOMINANT * len(source):
            return keep(
                "One class has most of the images. Without guides, the rest cannot be told from "
                "variety within that class."
            )
        scores = label_jointly(points, opinion)
        if torch.equal(scores.argmax(1), source):
            return keep("Labelling the images together confirmed every prediction.")

        original = copy.deepcopy(job.network.model.state_dict())
        logits = self._teach(job, seen, scores, opinion)
        agreement = job.evidence["adapted_agreement"] = judge.agreement(logits.argmax(1))
        if agreement < opinion.source_agreement:
            job.network.model.load_state_dict(original)
            return keep("The adapted model was less consistent than the source, and was dropped.")
        job.notes.append(
            "Agreement between alike images, on a scale from 0 (chance) to 1, went from "
            f"{opinion.source_agreement:.2f} to {agreement:.2f}. That is consistency, not accuracy."
        )
        return Outcome(seen.logits, logits)

    def _teach(self, job: Job, seen: Observations, scores: Tensor, opinion: Opinion) -> Tensor:
        """Make the network give these labels, as cheaply as will do, and return its logits."""
        network, features = job.network, seen.features
        source, labels = network.head.detached(), scores.argmax(1)
        # Only the head can be kept from forgetting a class that has hardly any images.
        complete = bool(scarcity(labels, len(job.names)).max() < 0.5)
        sound = complete and opinion.agreement >= _WEAK_AGREEMENT
        if sound and _held_out_fit(job, source, features, scores) < _LEARNABLE:
            network.freeze(self.freeze)
            feed = Feed(network, job.images)
            network.set_head(teach_head(source, features, scores, bias=network.has_bias))
            targets = (scores / 2).softmax(1).to(network.runtime.device)
            fit(network, Supervised(feed, targets), len(feed), self, "Teaching")
            job.notes.append(
                "The model's features did not separate the classes well, so its later layers "
                f"were trained on the joint labels for {self.epochs} epochs."
            )
            source, features = network.head.detached(), feed.outputs().features.cpu()
        else:
            job.notes.append(
                "Only the classifier was refitted, on labels found for all images together."
            )
        head = teach_head(source, features, scores, bias=network.has_bias)
        network.set_head(head)
        return head(features)


def observe(job: Job) -> Observations:
    """One pass of the model and of each guide over the images."""
    network, runtime = job.network, job.network.runtime
    for name in job.guides:  # Any download fails now, not after minutes of work.
        GUIDES[name].fetch()
    features = encode(job.images, network.snapshot(), runtime, "Running the model").cpu()
    guides = {name: GUIDES[name].features(job.images, runtime) for name in job.guides}
    names = None
    if "clip" in guides:
        names = GUIDES["clip"].name_embeddings(job.names + NEUTRAL_NAMES, runtime)
    return Observations(network.head.detached()(features), features, guides, names)


def _held_out_fit(job: Job, source: Head, features: Tensor, scores: Tensor) -> float:
    """How often a head taught on three quarters of the images gives the rest their labels."""
    held, taught = torch.randperm(len(features)).tensor_split([len(features) // 4])
    head = teach_head(source, features[taught], scores[taught], bias=job.network.has_bias)
    matches = head(features[held]).argmax(1) == scores[held].argmax(1)
    job.evidence["head_fit"] = float(matches.float().mean())
    return job.evidence["head_fit"]


def _report(job: Job, opinion: Opinion) -> None:
    job.evidence["source_agreement"] = opinion.source_agreement
    if opinion.clip_agreement is not None:
        job.evidence |= {
            "clip_agreement": opinion.clip_agreement,
            "clip_weight": opinion.clip_weight,
        }
    if opinion.note:
        job.notes.append(opinion.note)
    if opinion.agreement < _WEAK_AGREEMENT:
        job.notes.append(
            "The evidence is weak, since alike images often get different labels, so the changes "
            "were kept cautious. Measure them on some labelled images."
        )
