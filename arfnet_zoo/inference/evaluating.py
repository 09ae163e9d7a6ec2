"""Measuring accuracy on labelled images, and comparing two models on them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor, nn

from arfnet_zoo.data.files import Item
from arfnet_zoo.data.images import resize
from arfnet_zoo.data.labels import is_labels, read_labels
from arfnet_zoo.data.names import match_classes, namesakes
from arfnet_zoo.data.preprocessing import Preprocessing
from arfnet_zoo.data.reader import check_readable, content_digest, frame_digest, read_batches
from arfnet_zoo.data.samples import Samples, Source
from arfnet_zoo.inference.evaluation import Evaluation, Outcome, summarise
from arfnet_zoo.inference.familiarity import require_averages
from arfnet_zoo.inference.predicting import Predictor, stream_predictions
from arfnet_zoo.models.learned import Learned
from arfnet_zoo.models.metadata import class_names, preprocessing_of
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.progress import progress


def by_class_name(names: list[str], labelled: dict[Path, str]) -> dict[Path, str]:
    """The same images, each with the model's own name for its class."""
    indices = match_classes(labelled.values(), names)
    return {path: names[indices[name]] for path, name in labelled.items()}


def evaluate(
    model: nn.Module,
    labelled: Source,
    *,
    against: nn.Module | None = None,
    unknowns: Source | None = None,
) -> Evaluation:
    """Accuracy on labelled images and, with `against`, a verdict on which model is better.

    Images whose labels either model has learned from are left out.

    Args:
        labelled: Class folders, a CSV file, a dict of paths and names, `(image, label)` pairs,
            a data set or a loader. Names are matched to the model's classes.
        unknowns: Images that belong to no class, to count how many `model` flags as unfamiliar.
    """
    names, flags = class_names(model), []
    if unknowns is not None:
        require_averages(model, "catching unknowns")
        flags = [p.unfamiliar for p in stream_predictions(model, unknowns, top_k=1)]
    if is_labels(labelled):
        result = score(model, read_labels(labelled, names), against)
    else:
        result = _measure(model, against, labelled, cache(lambda label: _own_name(label, names)))
    return replace(result, unknowns=len(flags), caught=flags.count(True))


def score(
    model: nn.Module, truth: Mapping[Path, str | None], against: nn.Module | None = None
) -> Evaluation:
    """`evaluate` for files whose labels are already the model's own names."""
    if not truth:
        raise ZooError("No image has a label yet; fill in the label column first.")
    return _measure(model, against, [{"image": p, "label": n} for p, n in truth.items()], str)


def _measure(
    model: nn.Module, against: nn.Module | None, source: Source, name: Callable[[str | int], str]
) -> Evaluation:
    """Both models see each image in the same pass, since a loader may never repeat itself."""
    models = [model] if against is None else [model, against]
    names = [class_names(model), *(_renamed(other, model) for other in models[1:])]
    samples = Samples(source, preprocessing_of(model), labelled=True, shared=True)
    learned = list(filter(None, map(Learned, models)))
    predictors = [Predictor.for_count(each, samples.total) for each in models]

    def read(item: Item) -> list[Tensor]:
        if learned and _is_learned(item, learned):
            return []
        frame = cache(lambda preprocessing: _frame(item, preprocessing))
        return [frame(predictor.preprocessing) for predictor in predictors]

    outcomes: list[Outcome] = []
    skipped: list[str] = []
    left_out = none_of_these = 0
    with progress("Evaluating", samples.count) as advance:
        for batch in read_batches(samples, read, predictors[0].batch_size, skipped):
            advance(len(batch))
            named = [(name(s.label), frames) for s, frames in batch if s.label is not None]
            fresh = [(truth, frames) for truth, frames in named if frames]
            none_of_these += len(batch) - len(named)
            left_out += len(named) - len(fresh)
            outcomes += _outcomes(fresh, predictors, names) if fresh else []
    shards = distributed.all_gather((outcomes, skipped, [left_out], [none_of_these]))
    outcomes, skipped, learned_from, unnamed = (list(chain(*p)) for p in zip(*shards, strict=True))
    left_out, none_of_these = sum(learned_from), sum(unnamed)
    check_readable(len(outcomes) + left_out + none_of_these, skipped)
    if not outcomes:
        raise ZooError(
            f"No labelled image is left to score: a model learned from {left_out}, and "
            f"{none_of_these} have no class; label other images, such as an audit's "
            "(arfnet-zoo suggest --against)."
        )
    return summarise(outcomes, skipped=len(skipped), left_out=left_out, none_of_these=none_of_these)


def _outcomes(
    batch: list[tuple[str, list[Tensor]]], predictors: list[Predictor], names: list[list[str]]
) -> list[Outcome]:
    answers, flags = [], []
    for side, predictor in enumerate(predictors):
        found = predictor.classify(torch.stack([frames[side] for _, frames in batch]))
        answers.append([names[side][int(each.probabilities.argmax())] for each in found])
        flags.append([each.unfamiliar for each in found])
    return [
        Outcome(truth, label, other[0] if other else None, other and frame_digest(frames[0]), flag)
        for (truth, frames), flag, label, *other in zip(batch, flags[0], *answers, strict=True)
    ]


def _frame(item: Item, preprocessing: Preprocessing) -> Tensor:
    if isinstance(item, Tensor):
        return resize(item[None], preprocessing.size)[0]
    return preprocessing.read(item)


def _is_learned(item: Item, learned: list[Learned]) -> bool:
    if isinstance(item, Tensor):
        raise ZooError(
            "The model has learned from labelled images, which cannot be recognised and left out "
            "once they are tensors; give the files, or the data set without its transform."
        )
    digest = content_digest(item)
    return any(digest in hashes for hashes in learned)


def _own_name(label: str | int, names: list[str]) -> str:
    """A number is an output's index, unless the classes are themselves named by numbers."""
    if isinstance(label, str):
        return names[match_classes([label], names, "labels")[label]]
    is_numbered = all(name.removeprefix("-").isdecimal() for name in names)
    numbered = {int(name) if is_numbered else index: name for index, name in enumerate(names)}
    if label not in numbered:
        raise ZooError(
            f"A label is {label}, but the model's classes are numbered {min(numbered)} to "
            f"{max(numbered)}; give class names, or correct the labels."
        )
    return numbered[label]


def _renamed(other: nn.Module, model: nn.Module) -> list[str]:
    """The other model's classes, each spelled as `model` spells it, if that has the class."""
    own, theirs = class_names(model), class_names(other)
    meant = {name: min(found) for name, found in namesakes(own, theirs).items() if len(found) == 1}
    if len(meant) < 2:
        raise ZooError(
            f"The other model's classes ({listing(theirs, 3)}) are not this one's "
            f"({listing(own, 3)}); give it their names (classes=, --classes)."
        )
    spelled = {index: name for name, index in meant.items()}
    return [name if name in meant else spelled.get(i, name) for i, name in enumerate(theirs)]
