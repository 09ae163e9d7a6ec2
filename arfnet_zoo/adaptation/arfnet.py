"""ARFNet (Shao, Zhang and Wang): SHOT with dynamic centroids, self-distillation and contrast."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.adaptation.losses import global_local_contrast, self_distillation
from arfnet_zoo.adaptation.shot import Shot, ShotObjective
from arfnet_zoo.data.views import local
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.head import fit_head
from arfnet_zoo.engine.loop import Objective
from arfnet_zoo.engine.network import Output
from arfnet_zoo.errors import ZooError


@dataclass(frozen=True, kw_only=True)
class Arfnet(Shot):
    """Eq. 8 of the paper, with a weight for each term."""

    centroid_momentum: float = 0.1
    kd_weight: float = 0.1
    gac_weight: float = 0.1
    temperature: float = 0.07

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.temperature:
            raise ZooError("temperature is 0; it must be positive.")

    def objective(self, job: Job, feed: Feed, start: Output) -> Objective:
        if not start.descriptors:
            job.notes.append("Self-distillation was left out: the model has no attention modules.")
        return ArfnetObjective(self, feed, start)


class ArfnetObjective(ShotObjective):
    def __init__(self, settings: Arfnet, feed: Feed, start: Output) -> None:
        super().__init__(settings, feed, start)
        self.settings = settings
        distilled = start.descriptors if settings.kd_weight else []
        self.projections = nn.ModuleList(_projection(d, start.logits) for d in distilled)
        if settings.gac_weight:
            self.local_feed = Feed(feed.network, feed.images, local)
            views = start.features, self.local_feed.outputs().features
            self.bank = torch.stack([_directions(features) for features in views])

    def extra_terms(self, indices: Tensor, output: Output) -> Tensor:
        stages = zip(self.projections, output.descriptors, strict=False)
        stage_logits = [project(descriptor) for project, descriptor in stages]
        loss = self.settings.kd_weight * self_distillation(output.logits, stage_logits)
        if self.settings.gac_weight:
            whole, part = _directions(output.features), _directions(self.local_feed(indices).features)
            self.bank[:, indices] = torch.stack([whole, part]).detach()
            contrast = global_local_contrast(
                part, whole, self.bank, indices, self.settings.temperature
            )
            loss = loss + self.settings.gac_weight * contrast
        return loss


def _directions(features: Tensor) -> Tensor:
    return F.normalize(features - features.mean(0), dim=1)


def _projection(descriptors: Tensor, logits: Tensor) -> nn.Linear:
    """Fitted beforehand, since a random projection would send noise into the trunk."""
    head = fit_head(descriptors, logits.softmax(1), steps=30)
    projection = nn.Linear(descriptors.shape[1], logits.shape[1])
    projection.load_state_dict(vars(head))
    return projection
