"""CIN's examiner network, which says which of two images is closer to a third."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.loop import Objective, Schedule, fit
from arfnet_zoo.engine.network import Network
from arfnet_zoo.models.staged import STAGES

_HIDDEN = 256
_COSINE_SCALE = 10.0


class EfficientChannelAttention(nn.Conv1d):
    """ECA: `[B, C]` pooled features to `[B, C]` weights, by a convolution along the channels."""

    def __init__(self) -> None:
        super().__init__(1, 1, 5, padding=2, bias=False)
        nn.init.dirac_(self.weight)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features[:, None])[:, 0].sigmoid()


class Examiner(nn.Module):
    """An encoder of its own, copied from the network, and a head that compares encodings.

    The logit that `b` is closer to `a` than `c` is `closeness(a, b) - closeness(a, c)`. Each image
    is thus encoded once, and swapping `b` and `c` mirrors the answer by construction.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._network = network.copy()
        self._network.freeze(network.frozen_stages)
        self.encoder = self._network.model.requires_grad_(True)
        self.attention = EfficientChannelAttention()
        last = nn.Linear(_HIDDEN, 1, bias=False)
        nn.init.zeros_(last.weight)
        self.head = nn.Sequential(nn.Linear(network.head.weight.shape[1], _HIDDEN), nn.ReLU(), last)

    def train(self, mode: bool = True) -> Examiner:
        super().train(False)
        for module in self._network.trained_modules():
            module.train(mode)
        return self

    def forward(self, feed: Feed, indices: Tensor) -> tuple[Tensor, Tensor]:
        """`[B, D]` unit-length encodings, and the `[B, D]` attention weights that shaped them."""
        features = feed(indices, self._network).features
        weights = self.attention(features)
        attended = features * weights
        return F.normalize(attended - attended.mean(0), dim=1), weights

    def closeness(self, first: Tensor, second: Tensor) -> Tensor:
        """A score for each pair of encodings, which broadcast over all but their last axis."""
        product = first * second
        learned = self.head(product * product.shape[-1] ** 0.5)[..., 0]
        return _COSINE_SCALE * product.sum(-1) + learned


def triplet_ordering(closeness: Tensor, labels: Tensor) -> Tensor:
    """CIN Eq. 4 and 5 over a batch, from `[B, B]` closeness and `[B]` labels.

    The mean cross-entropy over all triplets in which one image shares the anchor's class and the
    other does not; zero if there are none.
    """
    same = labels[:, None] == labels
    anchors, positives = (same & ~torch.eye(len(same), dtype=torch.bool).to(same)).nonzero().T
    losses = F.softplus(closeness[anchors] - closeness[anchors, positives][:, None])
    negatives = ~same[anchors]
    return (losses * negatives).sum() / negatives.sum().clamp_min(1)


class _Pretraining(Objective):
    def __init__(self, feed: Feed, labels: Tensor) -> None:
        super().__init__()
        self.feed = feed
        self.labels = labels
        self.examiner = Examiner(feed.network)

    def trunk_parameters(self) -> list[nn.Parameter]:
        return list(self.examiner.encoder.parameters())

    def forward(self, indices: Tensor) -> Tensor:
        codes, _ = self.examiner(self.feed, indices)
        return triplet_ordering(
            self.examiner.closeness(codes[:, None], codes), self.labels[indices]
        )


def pretrain_examiner(
    network: Network, images: ImageSet, labels: Tensor, epochs: int
) -> dict[str, Tensor]:
    """Train an examiner on labelled images; return the tensors in which it is not the network."""
    # Its early stages stay the network's, so that adaptation can cache them once for both.
    network.freeze(STAGES - 1)
    objective = _Pretraining(Feed(network, images), labels.to(network.runtime.device))
    fit(network, objective, images, Schedule(epochs=epochs), "Training the examiner")
    shared = {f"encoder.{key}": value for key, value in network.model.state_dict().items()}
    return {
        key: value.cpu().contiguous()
        for key, value in objective.examiner.state_dict().items()
        if key not in shared or not torch.equal(value, shared[key])
    }
