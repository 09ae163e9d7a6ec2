"""Teaching a linear head pseudo-labels without its forgetting the classes that are not there."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.heads import Head, minimise
from arfnet_zoo.labelling.settings import Teaching

# These bound time and memory; results hardly depend on them.
_MOST_ROWS, _MOST_SCORES, _STEPS = 8192, 2**24, 60
_REPLAYS_PER_CLASS = 8
# Unit-length inputs would need large weights, which L-BFGS is slow to reach.
_INPUT_LENGTH = 10.0


def scarcity(labels: Tensor, weights: Tensor, classes: int) -> Tensor:
    """For each class, 1 if it has no images, falling to 0 at the root of a typical class's size.

    Fewer than that could as well be other classes' mistakes.
    """
    counts = labels.bincount(weights, minlength=classes)
    typical = counts.square().sum() / counts.sum()
    return (1 - counts / typical.sqrt()).clamp_min(0)


def teach_head(
    source: Head, features: Tensor, scores: Tensor, weights: Tensor, settings: Teaching, bias: bool
) -> Head:
    """A head that fits the `[N, K]` scores of `[N, D]` features, under `[N]` weights.

    The more classes are scarce, the more of the source head is kept, since it alone knows them.
    """
    classes = scores.shape[1]
    scarce = scarcity(scores.argmax(1), weights, classes) * settings.protect_absent
    protection = float(scarce.mean().sqrt())
    rows = weights.nonzero()[:, 0]
    if len(rows) > (most := min(_MOST_ROWS, _MOST_SCORES // classes)):
        rows, weights = weights.multinomial(most), torch.ones_like(weights)
    features, scores, weights = features[rows], scores[rows], weights[rows]

    # Heads differ widely in sharpness; a common margin makes the same correction cost the same.
    best = source(features).topk(2).values
    scale = settings.absent_margin * protection / (best[:, 0] - best[:, 1]).median().clamp_min(1e-6)
    anchor = Head(source.weight * scale, source.bias * scale)
    replayed, replayed_labels = _replay(source, features, scarce.nonzero()[:, 0])
    replay_weights = settings.replay_weight * protection * scarce[replayed_labels]
    importance = torch.cat([weights / weights.sum(), replay_weights / max(len(replayed), 1)])
    # Softened scores would say that the scarce classes are unlike every image.
    soft = soft_targets(scores, settings, (1 - protection) / 2)
    targets = torch.cat([soft, F.one_hot(replayed_labels, classes)])

    centre = features.mean(0) * bias
    spread = (features - centre).square().sum(1).mean().sqrt().clamp_min(1e-6) / _INPUT_LENGTH
    both = torch.cat([features, replayed])
    inputs, start = (both - centre) / spread, anchor(both)
    weight, offset = torch.zeros_like(source.weight), torch.zeros(classes)
    decay = settings.head_decay + settings.absent_decay * protection**2

    def losses() -> Iterator[Tensor]:
        logits = start + F.linear(inputs, weight, offset * bias)
        yield importance @ F.cross_entropy(logits, targets, reduction="none")
        yield decay * weight.square().sum()

    minimise(losses, [weight, offset], _STEPS)
    return Head(anchor.weight + weight / spread, anchor.bias + offset - weight @ centre / spread)


def soft_targets(scores: Tensor, settings: Teaching, share: float = 0.5) -> Tensor:
    """The labels, mixed with a share of the softened scores, which carry over to new images."""
    hard = F.one_hot(scores.argmax(1), scores.shape[1]).float()
    return hard.lerp((scores / settings.temperature).softmax(1), share)


def _replay(head: Head, features: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Synthetic features of the given classes, and their labels.

    Each is a real image's features, moved along the class's weights until the head just picks it.
    A careless correction would take images on that boundary away first.
    """
    if not len(classes):
        return features[:0], classes
    count = max(len(features), min(_REPLAYS_PER_CLASS * len(classes), _MOST_ROWS // 4))
    labels = classes[torch.randperm(len(classes))][torch.arange(count) % len(classes)]
    starts = features[torch.randint(len(features), (count,))]
    directions = F.normalize(head.weight - head.weight.mean(0), dim=1)[labels]
    logits, gains = head(starts), directions @ head.weight.T
    behind = logits - logits.gather(1, labels[:, None])
    catching_up = gains.gather(1, labels[:, None]) - gains
    # A class that this direction hardly gains on cannot be overtaken along it.
    reachable = catching_up > 0.05 * catching_up.amax(1, keepdim=True)
    steps = torch.where(reachable, behind / catching_up, 0).amax(1, keepdim=True)
    return starts + steps * directions, labels
