"""The default method: observe, combine the predictors, propagate, learn, and accept or not."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from arfnet_zoo.adaptation.auto import explaining
from arfnet_zoo.adaptation.auto.learning import Learned, Lesson, learn, learn_from_labels
from arfnet_zoo.adaptation.auto.observing import observe
from arfnet_zoo.adaptation.job import Job, Outcome
from arfnet_zoo.engine.loop import Schedule
from arfnet_zoo.guides.registry import DEFAULT_GUIDES, GUIDES
from arfnet_zoo.labelling.averages import LEAST_IMAGES
from arfnet_zoo.labelling.folder import Distinct, Observations, distinct_images
from arfnet_zoo.labelling.neighbours import effective_classes
from arfnet_zoo.labelling.predictors import Prior, combine
from arfnet_zoo.labelling.propagation import propagate
from arfnet_zoo.labelling.settings import Labelling, Spreading, Teaching
from arfnet_zoo.labelling.spreading import Spreader
from arfnet_zoo.labelling.strays import find_strays
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.randomness import own_generators

_POSITIVE = (
    "stray_distance",
    "dimensions",
    "neighbours",
    "link_width",
    "one_way_weight",
    "temperature",
    "label_noise",
)


@dataclass(frozen=True, kw_only=True)
class Auto(Schedule, Labelling, Teaching, Spreading):
    """The schedule is for when refitting the head is not enough. `epochs=0` changes nothing.

    Attributes:
        least_images: With fewer distinct images and no labels, the source model is kept.
        enough_fit: Fine-tuning is tried if a head fits a smaller share of kept-out images.
    """

    default_guides: ClassVar[tuple[str, ...]] = DEFAULT_GUIDES
    usable_guides: ClassVar[tuple[str, ...]] = tuple(GUIDES)
    paper: ClassVar[dict[str, Any]] = {}

    epochs: int = 3
    batch_size: int = 32
    least_images: int = 16
    enough_fit: float = 0.85

    def __post_init__(self) -> None:
        super().__post_init__()
        if zero := [name for name in _POSITIVE if not getattr(self, name)]:
            raise ZooError(f"{zero[0]} is 0; it must be positive.")

    def run(self, job: Job) -> Outcome:
        if not self.epochs or (len(job.images) < self.least_images and not job.known):
            job = replace(job, guides=())
        return self.conclude(job, observe(job))

    def survey(self, seen: Observations, *, for_labels: bool) -> tuple[Distinct, Prior] | None:
        """The distinct images and the prior over their classes, if there are at least two.

        Thumbnails help true labels to spread, but can as well lead pseudo-labels astray.
        """
        with own_generators(0):  # How much it draws depends on rounding, which differs by machine.
            distinct = distinct_images(seen, self, by_layout=for_labels)
        if distinct is None:
            return broadcast(None)
        return broadcast((distinct, combine(distinct.predictors, distinct.graph, self)))

    def conclude(self, job: Job, seen: Observations) -> Outcome:
        """Everything after the pass over the images."""
        before, features = seen.predictors[0].logits, seen.features[0]
        kept = Outcome(job.source, before, before, (features, features), job.guides)
        surveyed = self.survey(seen, for_labels=bool(job.known))
        least = 2 if job.known else max(self.least_images, 2)
        kept = replace(kept, distinct=surveyed[0].firsts if surveyed else torch.arange(0))
        if not self.epochs:
            return kept.noting("No training was asked for.")
        if surveyed is None or len(surveyed[0]) < least:
            return kept.noting(f"Fewer than {least} distinct images are too few to learn from.")
        distinct, prior = surveyed
        strays = broadcast(self._strays(job, seen, distinct, prior))
        kept = replace(kept, strays=strays).noting(
            *explaining.describe_left_out(len(before), distinct, len(strays)),
            *explaining.describe_prior(prior),
            **explaining.prior_evidence(prior),
        )
        if job.known:
            spreader = Spreader(distinct, prior, self, self)
            if learned := learn_from_labels(job, features, distinct, spreader, strays, self):
                return _adapted(kept.noting(explaining.describe_labels(job)), learned)
            return kept.noting("By the given labels, no image belongs to any class.")

        return self._without_labels(job, features, distinct, prior, kept)

    def _strays(self, job: Job, seen: Observations, distinct: Distinct, prior: Prior) -> Tensor:
        """The images that were answered "none of these", and those that the guides find."""
        is_named = job.known.classes < len(job.names)
        named, strays = job.known.rows[is_named], job.known.rows[~is_named]
        if (guided := seen.features[1:]) and len(distinct) >= LEAST_IMAGES:
            guesses, labelled = prior.log_probabilities().argmax(1), distinct.points_of(named)
            is_stray = find_strays(
                guided, distinct.firsts, guesses, labelled[labelled >= 0], self.stray_distance
            )
            strays = torch.cat([strays, distinct.rows[is_stray[distinct.groups]]])
        return strays.unique()

    def _without_labels(
        self, job: Job, features: Tensor, distinct: Distinct, prior: Prior, kept: Outcome
    ) -> Outcome:
        is_enough, doubts = broadcast(self._weigh_evidence(distinct, prior))
        kept, graph = kept.noting(*doubts), distinct.graph
        if not is_enough:
            return kept
        scores = broadcast(propagate(distinct.points, graph, prior, self))
        old, new = distinct.predictors[0].logits.argmax(1), scores.argmax(1)
        if torch.equal(old, new):
            return kept.noting("Labelling the images together confirmed every prediction.")
        if broadcast(graph.agreement(new) < graph.agreement(old)):
            return kept.noting("The new labels were less consistent than the source model's.")
        lesson = Lesson.of(distinct, scores, len(features)).without(kept.strays)
        learned = learn(job, features, distinct, lesson, self)
        return _accept(kept, _adapted(kept, learned), distinct, new)

    def _weigh_evidence(self, distinct: Distinct, prior: Prior) -> tuple[bool, list[str]]:
        """Whether the prior is consistent enough to learn from, and any doubt about it."""
        agreement = distinct.graph.agreement(prior.log_probabilities().argmax(1))
        # Heads on other features make other mistakes, so their mixture needs less proof.
        has_heads = any(vote.kind == "head" for vote in prior.votes)
        is_enough = agreement >= self.least_agreement / (2 if has_heads else 1)
        # The few other labels could as well be variety within that one class. They are counted
        # before any shift is removed, since that would itself pull such a class apart.
        plain = combine(distinct.predictors, distinct.graph, replace(self, first_shift=0))
        variety = effective_classes(plain.log_probabilities().argmax(1))
        if round(variety) == 1 and not (has_heads and is_enough):
            return False, [explaining.ONE_LABEL]
        if not is_enough:
            return False, [explaining.UNRELIABLE]
        return True, [explaining.UNCERTAIN] if agreement < self.least_agreement else []


def _adapted(kept: Outcome, learned: Learned) -> Outcome:
    after = learned.network.head.detached()(learned.features)
    features = kept.features[0], learned.features
    adapted = replace(kept, network=learned.network, after=after, features=features)
    return adapted.noting(*learned.notes, **learned.evidence)


def _accept(kept: Outcome, adapted: Outcome, distinct: Distinct, wanted: Tensor) -> Outcome:
    """The adapted model, if it gives more images their pseudo-label than the source does."""
    old, new = (broadcast(distinct.means(x).argmax(1)) for x in (kept.before, adapted.after))
    if (new == wanted).sum() <= (old == wanted).sum():
        return kept.noting("The model could not learn the new labels, and was left as it came.")
    before, after = (distinct.graph.agreement(labels) for labels in (old, new))
    change = (
        "Agreement between alike images, on a scale from 0 (chance) to 1, went from "
        f"{before:.2f} to {after:.2f}. That is consistency, not accuracy."
    )
    return adapted.noting(change, source_agreement=before, adapted_agreement=after)
