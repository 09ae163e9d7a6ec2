"""Cross-inferential networks (CIN): SHOT, kept consistent with an examiner network."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from arfnet_zoo.adaptation.job import Job
from arfnet_zoo.adaptation.losses import attention_consistency, correlation_consistency, entropy
from arfnet_zoo.adaptation.shot import Shot, ShotObjective
from arfnet_zoo.data.views import local
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.network import Output
from arfnet_zoo.training.examiner import EfficientChannelAttention, Examiner, triplet_ordering


@dataclass(frozen=True, kw_only=True)
class Cin(Shot):
    """Eq. 11 of the paper, with SHOT's label term and the examiner's own loss.

    Attributes:
        pretrained_examiner: Start from the examiner saved with the model, if it has one.
    """

    paper: ClassVar[dict[str, Any]] = {**Shot.paper, "cmc_weight": 10.0, "ac_weight": 10.0}

    cmc_weight: float = 10.0
    ac_weight: float = 10.0
    triplet_weight: float = 1.0
    pretrained_examiner: bool = True

    def objective(self, job: Job, feed: Feed, start: Output) -> ShotObjective:
        if not (self.cmc_weight or self.ac_weight):
            return super().objective(job, feed, start)
        objective = CinObjective(self, feed, start)
        if self.pretrained_examiner and (state := getattr(job.source.model, "examiner", None)):
            objective.examiner.load_state_dict(objective.examiner.state_dict() | state)
            objective.notes.append(
                "The examiner started from the one trained with the source model."
            )
        return objective


class CinObjective(ShotObjective):
    def __init__(self, settings: Cin, feed: Feed, start: Output) -> None:
        super().__init__(settings, feed, start)
        self.settings = settings
        self.examiner = Examiner(feed.network)
        # A side branch, so that the adapted model predicts the same without it.
        self.attention = EfficientChannelAttention()
        # Under a milder crop no other image is as close, so a class would be pushed apart.
        self.augmented = Feed(feed.network, feed.images, local) if settings.cmc_weight else None
        self.sure = torch.zeros_like(self.labels, dtype=torch.bool)

    def trunk_parameters(self) -> list[nn.Parameter]:
        return list(self.examiner.encoder.parameters())

    def start_epoch(self, progress: float) -> None:
        """The curriculum: the surer half of the images at first, and all in the last epoch."""
        super().start_epoch(progress)
        epochs = self.settings.epochs
        share = 0.5 + 0.5 * progress * epochs / max(epochs - 1, 1)
        self.sure = entropy(self.logits).argsort().argsort() < round(share * len(self.sure))

    def extra_terms(self, indices: Tensor, output: Output) -> Tensor:
        settings, sure = self.settings, self.sure[indices]
        codes, weights = self.examiner(self.feed, indices)
        closeness = self.examiner.closeness(codes[:, None], codes)
        ordering = triplet_ordering(closeness[sure][:, sure], self.labels[indices][sure])
        # The examiner teaches the network, and must not meet it halfway.
        closeness, weights = closeness.detach(), weights.detach()
        attention = attention_consistency(self.attention(output.features), weights)
        loss = settings.triplet_weight * ordering + settings.ac_weight * attention
        if self.augmented is not None:
            with torch.no_grad():
                augmented, _ = self.examiner(self.augmented, indices)
                own = self.examiner.closeness(codes, augmented)
            centred = output.features - output.features.mean(0)
            loss = loss + settings.cmc_weight * correlation_consistency(centred, closeness, own)
        return loss
