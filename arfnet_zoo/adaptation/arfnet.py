"""ARFNet (Shao, Zhang and Wang): SHOT with dynamic centroids, self-distillation and contrast."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.adaptation.losses import (
    global_local_contrast,
    mutual_information,
    self_distillation,
)
from arfnet_zoo.adaptation.pseudo_labels import has_reliable_labels, refined
from arfnet_zoo.adaptation.shot import Shot, ShotObjective
from arfnet_zoo.data.views import local
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.network import Output
from arfnet_zoo.guides.features import image_features, name_cosines, name_embeddings
from arfnet_zoo.guides.registry import CLIPS
from arfnet_zoo.labelling.heads import fit_head
from arfnet_zoo.labelling.settings import Labelling
from arfnet_zoo.models.text import LOGIT_SCALE
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.errors import ZooError, listing

_CONTRAST_WEIGHT = 0.5


@dataclass(frozen=True, kw_only=True)
class Arfnet(Shot):
    """Eq. 8 of the paper, with a weight for each term.

    Attributes:
        ce_weight: By default 1 if the source model's labels are reliable, or else SHOT's.
        refine_labels: Let neighbours correct the centroid labels, on the same condition.
        gac_weight: By default 0.5, or 0 with frozen stages, where each image has one local crop.
        contrast_by_class: Contrast an image only with those that have another pseudo-label.
        teacher: With the CLIP guide, which one: `b32` (ARFNet-B32) or `rn50` (ARFNet-RN).
    """

    usable_guides: ClassVar[tuple[str, ...]] = ("clip",)
    paper: ClassVar[dict[str, Any]] = {
        **Shot.paper,
        "epochs": 100,
        "lr": 3e-2,
        "ce_weight": 1.0,
        "kd_weight": 1.0,
        "gac_weight": _CONTRAST_WEIGHT,
        "contrast_by_class": False,
        "refine_labels": False,
    }

    ce_weight: float | None = None  # type: ignore[assignment]
    centroid_momentum: float = 0.1
    refine_labels: bool = True
    kd_weight: float = 0.1
    gac_weight: float | None = None
    contrast_by_class: bool = True
    temperature: float = 0.07
    teacher: str = "b32"
    teacher_mi_weight: float = 1.0
    teacher_ce_weight: float = 0.4

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.temperature:
            raise ZooError("temperature is 0; it must be positive.")
        if self.teacher not in CLIPS:
            raise ZooError(f"teacher is {self.teacher!r}; choose from {listing(CLIPS)}.")

    def objective(self, job: Job, feed: Feed, start: Output) -> ShotObjective:
        teacher = self._teacher_logits(job) if job.guides else None
        objective = ArfnetObjective(self, feed, start, teacher)
        if not start.descriptors:
            objective.notes.append(
                "Self-distillation was left out: the model has no attention modules."
            )
        if self.gac_weight is None and not objective.gac_weight:
            objective.notes.append(
                "The contrast was left out: it helps only when the whole network is trained "
                "(freeze=0)."
            )
        if job.guides:
            title = CLIPS[self.teacher].title
            objective.notes.append(f"A frozen {title} taught the model from the class names.")
        return objective

    def _teacher_logits(self, job: Job) -> Tensor:
        clip, runtime = CLIPS[self.teacher], job.source.runtime
        embeddings = name_embeddings(clip, job.names, runtime)
        cosines, lead = name_cosines(image_features(clip, job.images, runtime), embeddings)
        if broadcast(lead) < Labelling.name_lead:
            raise ZooError(
                "CLIP does not see the class names in the images, so it cannot teach; "
                "give descriptive names (classes=, --classes) or use no guide."
            )
        return LOGIT_SCALE * cosines.to(runtime.device)


class ArfnetObjective(ShotObjective):
    def __init__(self, settings: Arfnet, feed: Feed, start: Output, clip: Tensor | None) -> None:
        super().__init__(settings, feed, start)
        self.settings = settings
        is_reliable = has_reliable_labels(start)
        self.refines_labels = settings.refine_labels and is_reliable
        if settings.ce_weight is None:
            self.ce_weight = 1.0 if is_reliable else Shot.ce_weight
        self.clip_less_source = None if clip is None else clip - start.logits
        distilled = start.descriptors if settings.kd_weight else []
        self.projections = nn.ModuleList(_projection(d, start.logits) for d in distilled)
        usual = 0.0 if feed.network.frozen else _CONTRAST_WEIGHT
        self.gac_weight = usual if settings.gac_weight is None else settings.gac_weight
        if self.gac_weight:
            self.local_feed = Feed(feed.network, feed.images, local)
            views = start.features, self.local_feed.outputs().features
            self.bank = torch.stack([_directions(features) for features in views])

    def start_epoch(self, progress: float) -> None:
        super().start_epoch(progress)
        if self.refines_labels:
            self.labels = refined(self.labels, self.features, self.logits.shape[1])

    def extra_terms(self, indices: Tensor, output: Output) -> Tensor:
        stages = zip(self.projections, output.descriptors, strict=False)
        stage_logits = [project(descriptor) for project, descriptor in stages]
        loss = self.settings.kd_weight * self_distillation(output.logits, stage_logits)
        if self.gac_weight:
            loss = loss + self.gac_weight * self._contrast(indices, output)
        if self.clip_less_source is not None:
            # ProDe's teacher: CLIP, corrected by how far the student has moved from the source.
            teacher = self.clip_less_source[indices] + output.logits.detach()
            shared = mutual_information(output.logits, teacher)
            wrong = F.cross_entropy(output.logits, teacher.argmax(1))
            loss = loss - self.settings.teacher_mi_weight * shared
            loss = loss + self.settings.teacher_ce_weight * wrong
        return loss

    def _contrast(self, indices: Tensor, output: Output) -> Tensor:
        whole, part = _directions(output.features), _directions(self.local_feed(indices).features)
        self.bank[:, indices] = torch.stack([whole, part]).detach()
        by_class = self.settings.contrast_by_class
        groups = self.labels if by_class else torch.arange(len(self.labels)).to(self.labels)
        is_negative = groups[indices, None] != groups
        return global_local_contrast(part, whole, self.bank, is_negative, self.settings.temperature)


def _directions(features: Tensor) -> Tensor:
    return F.normalize(features - features.mean(0), dim=1)


def _projection(descriptors: Tensor, logits: Tensor) -> nn.Linear:
    """Fitted beforehand, since a random projection would send noise into the trunk."""
    head = fit_head(descriptors, logits.softmax(1), logits.shape[1], steps=30)
    projection = nn.Linear(descriptors.shape[1], logits.shape[1])
    projection.load_state_dict(vars(head))
    return projection
