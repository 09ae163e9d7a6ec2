"""Measuring accuracy on labelled images."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from arfnet_zoo.data.files import PathLike, find_labelled
from arfnet_zoo.data.names import match_classes
from arfnet_zoo.inference.predicting import stream_predictions
from arfnet_zoo.models.metadata import class_names


@dataclass(frozen=True)
class Evaluation:
    """Accuracies from 0 to 1. `per_class` covers the classes that the folder holds."""

    accuracy: float
    mean_per_class: float
    per_class: dict[str, float]
    images: int
    skipped: int


def by_class_name(names: list[str], labelled: dict[Path, str]) -> dict[Path, str]:
    """The same images, each with the model's own name for its class."""
    indices = match_classes(labelled.values(), names)
    return {path: names[indices[name]] for path, name in labelled.items()}


def evaluate(model: nn.Module, folder: PathLike) -> Evaluation:
    """Accuracy on `folder/<class>/`. Folders are matched to the model's classes by name."""
    return score(model, by_class_name(class_names(model), find_labelled(folder)))


def score(model: nn.Module, truth: dict[Path, str]) -> Evaluation:
    """Accuracy on images whose classes are known."""
    seen: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for prediction in stream_predictions(model, list(truth), top_k=1):
        label = truth[Path(prediction.path or "")]
        seen[label] += 1
        right[label] += prediction.label == label
    per_class = {label: right[label] / seen[label] for label in sorted(seen)}
    return Evaluation(
        accuracy=right.total() / seen.total(),
        mean_per_class=sum(per_class.values()) / len(per_class),
        per_class=per_class,
        images=seen.total(),
        skipped=len(truth) - seen.total(),
    )
