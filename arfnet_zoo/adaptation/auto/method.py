"""The steps of the default method, and the decisions between them."""

import copy
import math
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.adaptation.arfnet import Arfnet
from arfnet_zoo.adaptation.auto.evidence import Observations, Opinion, weigh
from arfnet_zoo.adaptation.auto.graph import Graph
from arfnet_zoo.adaptation.auto.labelling import effective_classes, label_jointly, neighbourhood
from arfnet_zoo.adaptation.auto.teaching import scarcity, teach_head
from arfnet_zoo.adaptation.job import Job, Outcome
from arfnet_zoo.engine.feed import Feed, encode, reestimate_norms
from arfnet_zoo.engine.loop import Schedule, fit
from arfnet_zoo.guides.registry import GUIDES, NEUTRAL_NAMES
from arfnet_zoo.labelling.heads import fit_head
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.training.supervised import Supervised

LEAST_IMAGES = 16
LEAST_PER_CLASS = 3
_WEAK_AGREEMENT = 0.6
_LEARNABLE = 0.85
_DOMINANT = 0.7
_SEVERE_AGREEMENT, _EVEN, _MANY_CLASSES = 0.85, 0.92, 6
# About a minute of whole-network training on two cores.
_WHOLE_NETWORK_PIXELS = 10_000_000


@dataclass(frozen=True, kw_only=True)
class Auto(Schedule):
    """The schedule is for when refitting the head is not enough. `epochs=0` changes nothing.

    Attributes:
        protect_absent: Keep the model's skill at classes that the images hardly contain.
    """

    default_guides: ClassVar[tuple[str, ...]] = tuple(GUIDES)
    usable_guides: ClassVar[tuple[str, ...]] = tuple(GUIDES)
    paper: ClassVar[dict[str, Any]] = {}

    epochs: int = 3
    batch_size: int = 32
    protect_absent: bool = True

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
        opinion = broadcast(weigh(seen, judge))
        _report(job, opinion)
        if len(source) < LEAST_PER_CLASS * effective_classes(opinion.log_probabilities.argmax(1)):
            return keep(f"Fewer than {LEAST_PER_CLASS} images a class are too few to learn from.")
        if not seen.guides and source.bincount().max() > _DOMINANT * len(source):
            return keep(
                "One class has most of the images. Without guides, the rest cannot be told from "
                "variety within that class."
            )
        scores = broadcast(label_jointly(points, opinion))
        if torch.equal(scores.argmax(1), source):
            return keep("Labelling the images together confirmed every prediction.")

        original, notes = copy.deepcopy(job.network.model.state_dict()), len(job.notes)
        severe = _needs_new_features(scores.argmax(1), opinion)
        for attempt in [self._retrain, self._teach] if severe else [self._teach]:
            logits = attempt(job, seen, scores, opinion)
            agreement = broadcast(judge.agreement(logits.argmax(1)))
            job.evidence["adapted_agreement"] = agreement
            if agreement >= opinion.source_agreement:
                job.notes.append(
                    "Agreement between alike images, on a scale from 0 (chance) to 1, went from "
                    f"{opinion.source_agreement:.2f} to {agreement:.2f}. "
                    "That is consistency, not accuracy."
                )
                return Outcome(seen.logits, logits)
            job.network.model.load_state_dict(original)
            del job.notes[notes:]
        return keep("The adapted model was less consistent than the source, and was dropped.")

    def _teach(self, job: Job, seen: Observations, scores: Tensor, opinion: Opinion) -> Tensor:
        """Make the network give these labels, as cheaply as will do, and return its logits."""
        network, features = job.network, seen.features
        teach = partial(teach_head, bias=network.has_bias, protect=self.protect_absent)
        scarce = int((scarcity(scores.argmax(1), len(job.names)) >= 0.5).sum())
        if protected := scarce and self.protect_absent:
            job.notes.append(
                f"{scarce} of the {len(job.names)} classes seem rare or absent here, and were "
                "protected from being forgotten. If they will never occur, protect_absent=False "
                "fits the others more closely."
            )
        # Only the head can be kept from forgetting, and unsure labels are not worth more.
        head_only = protected or opinion.agreement < _WEAK_AGREEMENT
        if not head_only:
            held, taught = torch.randperm(len(features)).tensor_split([len(features) // 4])
            trial = teach(network.head.detached(), features[taught], scores[taught])
            matches = trial(features[held]).argmax(1) == scores[held].argmax(1)
            job.evidence["head_fit"] = broadcast(float(matches.float().mean()))
            head_only = job.evidence["head_fit"] >= _LEARNABLE

        network.set_head(teach(network.head.detached(), features, scores))
        if head_only:
            job.notes.append(
                "The images were labelled together, and only the last layer was refitted to match."
            )
            return network.head.detached()(features)
        network.freeze(self.freeze)
        feed, targets = Feed(network, job.images), (scores / 2).softmax(1)
        objective = Supervised(feed, targets.to(network.runtime.device))
        fit(network, objective, job.images, self, "Teaching")
        features = feed.outputs().features.cpu()
        network.set_head(teach(network.head.detached(), features, scores))
        job.notes.append(
            "The images were labelled together. Refitting the last layer was not enough to learn "
            f"those labels, so earlier ones were trained too, for {self.epochs} epochs."
        )
        return network.head.detached()(features)

    def _retrain(self, job: Job, seen: Observations, scores: Tensor, _: Opinion) -> Tensor:
        """Start from these labels and go on with ARFNet's losses; return the network's logits."""
        network, images = job.network, job.images
        small = len(images) * math.prod(images.preprocessing.size) <= _WHOLE_NETWORK_PIXELS
        network.freeze(0 if small and self.freeze is None else self.freeze)
        # Training uses these images' BatchNorm statistics, so the head must be fitted under them.
        feed = Feed(network, images)
        reestimate_norms(network.trained_modules(), feed, most=256)
        features = feed.outputs().features.cpu()
        labels = F.one_hot(scores.argmax(1), len(job.names)).float()
        network.set_head(fit_head(features, labels, bias=network.has_bias))
        job.notes.append(
            "The shift is severe and the classes look about equally common, so the images were "
            "labelled together and the network then went on learning with ARFNet's losses."
        )
        schedule = {setting.name: getattr(self, setting.name) for setting in fields(Schedule)}
        schedule["freeze"] = network.frozen_stages
        # Information maximisation needs every class in a batch; the contrast would double the cost.
        schedule["batch_size"] = max(self.batch_size, min(2 * len(job.names), 64))
        return Arfnet(**schedule, gac_weight=0.0).run(job).after.cpu()


def _needs_new_features(labels: Tensor, opinion: Opinion) -> bool:
    """Whether no predictor is reliable, and pushing towards equal shares would change little."""
    classes = opinion.log_probabilities.shape[1]
    even = classes >= _MANY_CLASSES and effective_classes(labels) >= _EVEN * classes
    unreliable = opinion.agreement < _SEVERE_AGREEMENT and opinion.clip_weight < 0.5
    return even and unreliable and not scarcity(labels, classes).any()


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
    return Observations(broadcast(network.head.detached()(features)), features, guides, names)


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
