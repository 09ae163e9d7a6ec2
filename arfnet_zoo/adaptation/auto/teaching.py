"""Teaching a linear head new labels without its forgetting the classes that are not there."""

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.engine.head import minimise
from arfnet_zoo.engine.network import Head

_ENOUGH_IMAGES = 6
_MOST_ROWS = 8192
_MARGIN = 2.5
_REHEARSAL_WEIGHT = 2.0
_REHEARSAL_MARGIN = 0.3
_REHEARSALS_PER_CLASS = 8
_DECAY = (1e-5, 1e-4)
_TEMPERATURE = 4.0
# Unit-length inputs would need large weights, which L-BFGS is slow to reach.
_INPUT_LENGTH = 10.0


def teach_head(source: Head, features: Tensor, scores: Tensor, *, bias: bool) -> Head:
    """The source head, corrected as little as will fit the `[N, K]` scores of `[N, D]` features."""
    if len(features) > _MOST_ROWS:
        rows = torch.randperm(len(features))[:_MOST_ROWS]
        features, scores = features[rows], scores[rows]
    labels = scores.argmax(1)
    counts = labels.bincount(minlength=scores.shape[1])
    lack = (1 - counts / _ENOUGH_IMAGES).clamp_min(0)
    # Heads differ widely in sharpness; a common one makes the same correction cost the same.
    scale = _MARGIN / _margins(source(features)).median().clamp_min(1e-6)
    anchor = Head(source.weight * scale, source.bias * scale)
    imagined, imagined_labels = _imagine(anchor, features, lack.nonzero()[:, 0])
    rehearsal = lack[imagined_labels] * _REHEARSAL_WEIGHT * (lack > 0).float().mean()

    centre = features.mean(0) * bias
    spread = (features - centre).square().sum(1).mean().sqrt().clamp_min(1e-6) / _INPUT_LENGTH
    # Only classes that have images are corrected; the others keep the source's weights.
    present = counts.nonzero()[:, 0]
    both = torch.cat([features, imagined])
    inputs, start = (both - centre) / spread, anchor(both)
    others = start.index_fill(1, present, -1e9).logsumexp(1, keepdim=True)
    own_start, start = start[len(features) :].gather(1, imagined_labels[:, None]), start[:, present]
    column = torch.searchsorted(present, labels)
    is_own = imagined_labels[:, None] == present
    # How alike the classes are for each image carries over to new images better than a label.
    soft = (scores[:, present] / _TEMPERATURE).softmax(1)
    decay = (_DECAY[0] + _DECAY[1] * lack.mean()) * _INPUT_LENGTH**2 / 2
    weight = features.new_zeros(len(present), features.shape[1])
    offset = features.new_zeros(len(present))

    def loss() -> Tensor:
        change = F.linear(inputs, weight, offset * bias)
        logits = torch.cat([start + change, others], 1)
        real, rehearsed = logits.tensor_split([len(features)])
        own = own_start[:, 0] + (change[len(features) :] * is_own).sum(1)
        return (
            F.cross_entropy(real, column)
            + F.cross_entropy(real[:, :-1] / 2, soft)
            + (rehearsal * (rehearsed.logsumexp(1) - own)).sum() / max(len(own), 1)
            + decay * weight.square().sum()
        )

    minimise(loss, [weight, offset], 60)
    return Head(
        anchor.weight.index_add(0, present, weight / spread),
        anchor.bias.index_add(0, present, offset - weight @ centre / spread),
    )


def _imagine(head: Head, features: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Stand-ins for images of the given classes, and their labels.

    Each is a real image's features, moved along its class's weights until the head just picks
    that class: the kind of borderline image that a careless correction would take away.
    """
    if not len(classes):
        return features[:0], classes
    count = max(len(features) // 2, min(_REHEARSALS_PER_CLASS * len(classes), _MOST_ROWS // 4))
    labels = classes[torch.arange(count) % len(classes)]
    starts = features[torch.randint(len(features), (count,))]
    directions = F.normalize(head.weight - head.weight.mean(0), dim=1)
    logits, gains = head(starts), (directions @ head.weight.T)[labels]
    wanted = _REHEARSAL_MARGIN * _margins(logits)[:, None]
    behind = logits - logits.gather(1, labels[:, None]) + wanted
    catching_up = gains.gather(1, labels[:, None]) - gains
    # A class that this direction hardly gains on cannot be overtaken along it.
    reachable = catching_up > 0.05 * catching_up.amax(1, keepdim=True)
    steps = torch.where(reachable, behind / catching_up, 0).amax(1, keepdim=True)
    return starts + steps * directions[labels], labels


def _margins(logits: Tensor) -> Tensor:
    best = logits.topk(2).values
    return best[:, 0] - best[:, 1]
