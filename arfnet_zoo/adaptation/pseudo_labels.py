"""The published methods' pseudo-labels, and how consistent they are."""

import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.engine.network import Output
from arfnet_zoo.labelling.centroids import centroid_labels
from arfnet_zoo.labelling.neighbours import Graph, effective_classes, joint_space
from arfnet_zoo.labelling.propagation import centroid_cosines, evenness
from arfnet_zoo.labelling.settings import Labelling
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.randomness import own_generators

# Agreements that are closer than this are a tie.
_TIE = 0.01
# Where more labels than this change, a tie may hide a whole cluster that changes its class.
_FEW_CHANGES = 0.05


def pseudo_labels(
    features: Tensor, logits: Tensor, previous: Tensor | None = None, momentum: float = 0.0
) -> tuple[Tensor, Tensor]:
    """`[N]` labels, and the `[K, D]` centroids to pass as `previous` next time."""
    # Sharpened, since a regularised head spreads much of each image over the wrong classes.
    return centroid_labels(features, (2 * logits).softmax(1), previous, momentum)


def refined(labels: Tensor, features: Tensor, classes: int) -> Tensor:
    """`[N]` labels after rounds of the neighbours' votes and of centroids, as `auto` finds them."""
    points, graph = _neighbours([features], [labels])

    def beliefs(labels: Tensor) -> Tensor:
        return graph.smooth(F.one_hot(labels, classes).to(points), Labelling.rounds)

    voted = beliefs(labels)
    for _ in range(Labelling.rounds):
        voted = beliefs(centroid_cosines(points, voted).argmax(1))
    return voted.argmax(1).to(labels.device)


def has_reliable_labels(start: Output) -> bool:
    """Whether the model's labels are consistent and its classes look equally common.

    Otherwise neighbours hand whole clusters to a wrong or absent class.
    """
    labels = start.logits.argmax(1)
    (agreement,) = agreements([labels], [start.features])
    is_even = evenness(labels, start.logits.shape[1], Labelling()) > 0
    return broadcast(is_even and agreement > Labelling.consistent_agreement)


def has_nothing_to_learn(start: Output) -> bool:
    """Whether the model is consistent, and the first pseudo-labels are less so or much the same.

    Training would then only even out the class shares, which harms a model that was right.
    """
    with own_generators(0):
        old, (new, _) = start.logits.argmax(1), pseudo_labels(start.features, start.logits)
    before, after = agreements([old, new], [start.features])
    margin = _TIE if (old != new).float().mean() < _FEW_CHANGES else -_TIE
    return broadcast(before > Labelling.consistent_agreement and after < before + margin)


def agreements(labellings: list[Tensor], features: list[Tensor]) -> list[float]:
    """The agreement of each set of `[N]` labels, on one graph of the features."""
    _, graph = _neighbours(features, labellings)
    return [graph.agreement(labels.cpu()) for labels in labellings]


def _neighbours(features: list[Tensor], labellings: list[Tensor]) -> tuple[Tensor, Graph]:
    with own_generators(0):
        points = joint_space([part.cpu() for part in features], Labelling.dimensions)
    return points, Graph.of(points, max(map(effective_classes, labellings)), Labelling())
