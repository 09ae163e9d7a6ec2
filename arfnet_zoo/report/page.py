"""Choosing what the report shows, and writing it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.network import Network
from arfnet_zoo.inference.gradcam import grad_cam
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.report.advice import Subject
from arfnet_zoo.report.figures import colour, scatter, thumbnail
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, check_file_output, is_report

_CLASSES, _POINTS, _MAPS, _CHANGED, _UNSURE = 40, 300, 6, 24, 12


@dataclass(frozen=True)
class _Side:
    """One model, before or after, and its `[N, K]` logits."""

    network: Network
    logits: Tensor
    labels: Tensor
    scores: Tensor

    @classmethod
    def of(cls, network: Network, logits: Tensor) -> "_Side":
        scores, labels = logits.cpu().softmax(1).max(1)
        return cls(network, logits.cpu(), labels, scores)


def check_report_path(path: PathLike, *, overwrite: bool = True) -> Path:
    """An earlier report may be replaced, but no other file."""
    if not distributed.is_leader():
        return Path(path)
    resolved = check_file_output(path, overwrite=True)
    if resolved.exists() and not is_report(resolved):
        raise ZooError(f"{str(path)!r} exists and is not a report; move it or rename it.")
    return check_file_output(path, overwrite=overwrite)


def write_report(
    path: Path,
    record: Adaptation,
    images: ImageSet,
    names: list[str],
    before: tuple[Network, Tensor],
    after: tuple[Network, Tensor],
    subject: Subject = Subject(),  # noqa: B008
) -> None:
    import jinja2

    sides = _Side.of(*before), _Side.of(*after)
    old, new = sides
    # Images are in an order set by their content, so any prefix is a fair sample.
    changed = (old.labels != new.labels).nonzero()[:, 0]
    unsure = new.scores.argsort()[:_UNSURE]
    mapped = (changed if len(changed) else unsure)[:_MAPS]
    points = [scatter(side.logits[:_POINTS]) for side in sides]

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("report.html").render(
        record=record,
        names=names,
        colour=colour,
        skipped=images.skipped[:_CHANGED],
        classes=_class_counts(sides, len(names)),
        most_classes=_CLASSES,
        plots=[
            list(zip(p, s.labels.tolist(), strict=False))
            for p, s in zip(points, sides, strict=True)
        ],
        maps=_cards(images, mapped, sides, heat=True),
        changed=_cards(images, changed[:_CHANGED], sides),
        unsure=_cards(images, unsure, sides),
    )
    if not distributed.is_leader():
        return
    with atomic(path) as draft:
        draft.touch(0o600)  # It holds the user's images.
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _class_counts(sides: tuple[_Side, _Side], classes: int) -> list[tuple[int, int, int]]:
    """`(class, before, after)` for every class that either model predicts, largest first."""
    old, new = (side.labels.bincount(minlength=classes).tolist() for side in sides)
    rows = [(index, old[index], new[index]) for index in range(classes) if old[index] or new[index]]
    return sorted(rows, key=lambda row: -max(row[1:]))


def _cards(
    images: ImageSet, indices: Tensor, sides: tuple[_Side, _Side], *, heat: bool = False
) -> list[dict[str, Any]]:
    if not len(indices):
        return []
    pixels = images.preprocessing.centre(images.fetch(indices))
    maps = [grad_cam(s.network, pixels, s.labels[indices]) if heat else None for s in sides]
    if heat and maps[0] is None:
        return []
    return [
        {
            "name": path.name if (path := images.paths[index]) else "from the loader",
            "image": thumbnail(pixels[row]),
            "labels": [int(side.labels[index]) for side in sides],
            "scores": [float(side.scores[index]) for side in sides],
            "maps": [thumbnail(pixels[row], m[row]) for m in maps if m is not None],
        }
        for row, index in enumerate(indices.tolist())
    ]
