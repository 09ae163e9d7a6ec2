"""Measuring accuracy on labelled images, and comparing two models on them."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn

from arfnet_zoo.data.labels import Labels, read_labels
from arfnet_zoo.data.names import match_classes
from arfnet_zoo.data.reader import content_digests
from arfnet_zoo.inference.evaluation import Evaluation, Outcome, summarise
from arfnet_zoo.inference.predicting import stream_predictions
from arfnet_zoo.models.learned import unlearned
from arfnet_zoo.models.metadata import class_names
from arfnet_zoo.system.errors import ZooError


def by_class_name(names: list[str], labelled: dict[Path, str]) -> dict[Path, str]:
    """The same images, each with the model's own name for its class."""
    indices = match_classes(labelled.values(), names)
    return {path: names[indices[name]] for path, name in labelled.items()}


def evaluate(model: nn.Module, labelled: Labels, *, against: nn.Module | None = None) -> Evaluation:
    """Accuracy on labelled images and, with `against`, a verdict on which model is better."""
    return score(model, read_labels(labelled, class_names(model)), against=against)


def score(
    model: nn.Module, truth: Mapping[Path, str | None], against: nn.Module | None = None
) -> Evaluation:
    """`evaluate` for labels that are already the model's own names."""
    named = {path: name for path, name in truth.items() if name is not None}
    fresh = unlearned(model, named if against is None else unlearned(against, named))
    if not fresh:
        raise ZooError("No labelled image is left to score; label some that were not learned from.")
    own, other = (
        {} if m is None else {p.path: p.label for p in stream_predictions(m, list(fresh), top_k=1)}
        for m in (model, against)
    )
    differ = [path for path in fresh if other.get(path, own.get(path)) != own.get(path)]
    pictures = dict(zip(differ, content_digests(differ), strict=True))
    outcomes = [Outcome(fresh[p], own[p], other.get(p), pictures.get(p)) for p in fresh if p in own]
    return summarise(
        outcomes,
        skipped=len(fresh) - len(outcomes),
        left_out=len(named) - len(fresh),
        none_of_these=len(truth) - len(named),
    )
