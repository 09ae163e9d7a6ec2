"""Teaching a linear head new labels without its forgetting the classes that are not there."""

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.centroids import class_centroids
from arfnet_zoo.labelling.heads import Head, minimise

_MOST_ROWS = 8192
_ENOUGH_IMAGES, _ENOUGH_SHARE = 6, 0.1
# Each pair is the value when every class has images, and what is added as they lack them.
_MARGIN = (1.0, 8.0)
_DECAY = (3e-5, 1e-4)
_UPHEAVAL_DECAY = 1e-3
_SOFT_WEIGHT, _TEMPERATURE = 3.0, 4.0
_REHEARSAL_WEIGHT, _REHEARSAL_MARGIN, _REHEARSALS_PER_CLASS = 8.0, 0.2, 8
# Unit-length inputs would need large weights, which L-BFGS is slow to reach.
_INPUT_LENGTH = 10.0


def scarcity(labels: Tensor, classes: int) -> Tensor:
    """For each class, 1 if it has no images, falling to 0 once it has enough to be learned from."""
    counts = labels.bincount(minlength=classes)
    typical = float(counts[labels].float().mean())
    return (1 - counts / max(_ENOUGH_IMAGES, _ENOUGH_SHARE * typical)).clamp_min(0)


def teach_head(
    source: Head, features: Tensor, scores: Tensor, *, bias: bool, protect: bool = True
) -> Head:
    """The source head, corrected to fit the `[N, K]` scores of `[N, D]` features.

    With `protect`, the more classes are scarce the more of the source head is kept, since it
    alone knows them.
    """
    if len(features) > _MOST_ROWS:
        rows = torch.randperm(len(features))[:_MOST_ROWS]
        features, scores = features[rows], scores[rows]
    labels, logits = scores.argmax(1), source(features)
    scarce = scarcity(labels, scores.shape[1]) * protect
    lack = float(scarce.mean())
    # Taking many images away from scarce classes is what would cost those classes most.
    upheaval = float(scarce[logits.argmax(1)].mean())
    decay = (_DECAY[0] + _DECAY[1] * lack + _UPHEAVAL_DECAY * upheaval**2) * _INPUT_LENGTH**2 / 2
    soft_weight = _SOFT_WEIGHT * max(1 - 3 * lack, 0)
    # Heads differ widely in sharpness; a common one makes the same correction cost the same.
    scale = (_MARGIN[0] + _MARGIN[1] * lack) / _margins(logits).median().clamp_min(1e-6)
    anchor = Head(source.weight * scale, source.bias * scale)

    imagined, imagined_labels = _imagine(anchor, features, scarce.nonzero()[:, 0])
    rehearsal = _REHEARSAL_WEIGHT * lack**0.5 * scarce[imagined_labels] / max(len(imagined), 1)
    both, targets = torch.cat([features, imagined]), torch.cat([labels, imagined_labels])
    importance = torch.cat([torch.full((len(labels),), 1 / len(labels)), rehearsal])

    centre = features.mean(0) * bias
    spread = (features - centre).square().sum(1).mean().sqrt().clamp_min(1e-6) / _INPUT_LENGTH
    inputs, start = (both - centre) / spread, anchor(both)
    # Only classes that have images are corrected, so the rest fold into one fixed column.
    present = labels.unique()
    fixed = start.index_fill(1, present, -1e9).logsumexp(1, keepdim=True)
    own_start, is_own = start.gather(1, targets[:, None])[:, 0], targets[:, None] == present
    start = start[:, present]
    # How alike the classes are for each image carries over to new images better than a label.
    soft = (scores[:, present] / _TEMPERATURE).softmax(1)
    weight, offset = torch.zeros(len(present), features.shape[1]), torch.zeros(len(present))

    def loss() -> Tensor:
        change = F.linear(inputs, weight, offset * bias)
        corrected = start + change
        own = own_start + (change * is_own).sum(1)
        return (
            importance @ (torch.cat([corrected, fixed], 1).logsumexp(1) - own)
            + soft_weight * F.cross_entropy(corrected[: len(labels)] / 2, soft)
            + decay * weight.square().sum()
        )

    minimise(loss, [weight, offset], 60)
    return Head(
        anchor.weight.index_add(0, present, weight / spread),
        anchor.bias.index_add(0, present, offset - weight @ centre / spread),
    )


def _imagine(head: Head, features: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Stand-ins for images of the given classes, and their labels.

    Each is a real image's features, moved towards the images that the head finds most like the
    class, and then along its weights until the head just picks it: the kind of borderline image
    that a careless correction would take away.
    """
    if not len(classes):
        return features[:0], classes
    count = max(len(features) // 2, min(_REHEARSALS_PER_CLASS * len(classes), _MOST_ROWS // 4))
    labels = classes[torch.arange(count) % len(classes)]
    resemblance = class_centroids(features, head(features).softmax(1) + 1e-12) - features.mean(0)
    starts = features[torch.randint(len(features), (count,))]
    starts = starts + 2 * torch.rand(count, 1) * resemblance[labels]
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
