"""Learning from labels, true or pseudo."""

import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.engine.feed import Feed
from arfnet_zoo.engine.loop import Objective


class Supervised(Objective):
    """Cross-entropy against `[N]` labels or `[N, K]` probabilities."""

    trains_head = True

    def __init__(
        self, feed: Feed, targets: Tensor, *, trunk: bool = True, label_smoothing: float = 0.0
    ) -> None:
        super().__init__()
        self.feed = feed
        self.targets = targets.to(feed.network.runtime.device)
        self.label_smoothing = label_smoothing
        self.trains_trunk = trunk
        # The head was fitted under the present statistics; a short run should keep them.
        self.updates_statistics = trunk and not feed.network.frozen

    def forward(self, indices: Tensor) -> Tensor:
        logits, targets = self.feed(indices).logits, self.targets[indices]
        return F.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)
