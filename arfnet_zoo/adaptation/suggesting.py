"""`suggest`: which images to label, to teach a model or to test it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from torch import nn

from arfnet_zoo.adaptation.auditing import Difference, draw_audit
from arfnet_zoo.adaptation.preparing import folder_of
from arfnet_zoo.adaptation.study import Study
from arfnet_zoo.data.files import Items, PathLike, expand
from arfnet_zoo.data.labels import Labels, read_labels
from arfnet_zoo.data.locating import canonical
from arfnet_zoo.inference.predicting import Prediction, Predictions, stream_predictions
from arfnet_zoo.models.metadata import class_names
from arfnet_zoo.system.errors import ZooError


def suggest(
    model: nn.Module,
    folder: Items,
    *,
    count: int = 32,
    labels: Labels | None = None,
    against: nn.Module | None = None,
    passed_over: Iterable[PathLike] = (),
    guides: Sequence[str] | None = None,
    seed: int = 0,
) -> list[Prediction]:
    """Up to `count` images that are most worth labelling, with a guess at each one's class.

    Args:
        folder: A folder or image files.
        labels: The answers so far, which steer the choice and are never asked for again.
        against: Draw an audit instead: random images on which this model and `model` differ.
        passed_over: Further images that are not to be asked for.
    """
    if count < 1:
        raise ZooError(f"count is {count}; it must be at least 1.")
    answers = {} if labels is None else read_labels(labels, class_names(model), folder_of(folder))
    skipped = [canonical(path) for path in passed_over]
    items = list(expand(folder))
    files = [item for item in items if isinstance(item, Path)]
    if len(files) < len(items):
        raise ZooError("Labels are kept by path, so give a folder or image files.")
    if against is None:
        asked = Study(model, files, guides, seed, answers).suggest(answers, count, skipped)
    else:
        asked = _audit(model, against, files, {*answers, *skipped}, count, seed)
    # Spelled as `predict` spells them.
    given = {canonical(file): file for file in files}
    return Predictions(replace(p, path=given.get(p.path or Path(), p.path)) for p in asked)


def _audit(
    model: nn.Module,
    against: nn.Module,
    files: list[Path],
    answered: set[Path],
    count: int,
    seed: int,
) -> list[Prediction]:
    own, other = (
        {canonical(p.path): p for p in stream_predictions(m, files) if p.path}
        for m in (model, against)
    )
    differences = (
        Difference(path, other[path].label, prediction.label)
        for path, prediction in own.items()
        if other[path].label != prediction.label
    )
    return [own[d.path] for d in draw_audit(differences, [model, against], answered, count, seed)]
