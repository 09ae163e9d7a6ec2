"""Choosing what the report shows, and writing it."""

import base64
import csv
import io
import os
import re
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from arfnet_zoo.data.files import PathLike
from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.network import Network
from arfnet_zoo.inference.gradcam import grad_cam
from arfnet_zoo.inference.spreadsheet import _as_text
from arfnet_zoo.models.record import Adaptation
from arfnet_zoo.report.advice import Subject, advise
from arfnet_zoo.report.figures import PALETTE, scatter, thumbnail
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, check_file_output, is_report

_CLASSES, _POINTS, _MAPS, _CHANGED, _UNSURE = 40, 300, 6, 24, 12
# Where a class's name may break across lines.
_BREAKS = r"(?<=[\s_/-])"


@dataclass(frozen=True)
class _Side:
    """One model, before or after, and its `[N, K]` logits."""

    network: Network
    logits: Tensor
    labels: Tensor
    scores: Tensor

    @classmethod
    def of(cls, network: Network, logits: Tensor) -> _Side:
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
    strays: Tensor | None = None,
) -> None:
    import jinja2

    sides = _Side.of(*before), _Side.of(*after)
    old, new = sides
    # Images are in an order set by their content, so any prefix is a fair sample.
    changed = (old.labels != new.labels).nonzero()[:, 0]
    strays = torch.arange(0) if strays is None else strays
    unsure = new.scores.argsort()
    unsure = unsure[~torch.isin(unsure, strays)][:_UNSURE]
    mapped = (changed if len(changed) else unsure)[:_MAPS]
    points = [scatter(side.logits[:_POINTS]) for side in sides]
    classes = _class_counts(sides, len(names))
    given = f"{subject.folder}{os.sep}"
    if subject.folder:
        subject = replace(subject, folder=Path(os.path.abspath(subject.folder.expanduser())))
    paths = [_relative(path, subject.folder) for path in images.paths]
    parts = {index: re.split(_BREAKS, names[index]) for index, _, _ in classes}

    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("report.html").render(
        record=record,
        names=names,
        parts=parts,
        longest_word=max(len(word) for name in parts.values() for word in name),
        subject=subject,
        date=date.today(),
        advice=advise(record.verdict, subject),
        colours={row[0]: colour for row, colour in zip(classes, PALETTE, strict=False)},
        skipped=[line.removeprefix(given) for line in images.skipped[:_CHANGED]],
        classes=classes,
        shrunk=sorted((row for row in classes if row[2] < row[1]), key=lambda r: r[2] / r[1]),
        most_classes=_CLASSES,
        plots=[
            list(zip(p, s.labels.tolist(), strict=False))
            for p, s in zip(points, sides, strict=True)
        ],
        maps=_cards(images, paths, mapped, sides, heat=True),
        changed=_cards(images, paths, changed[:_CHANGED], sides),
        changes=len(changed),
        table=_changes_table(changed, paths, names, sides),
        strays=_cards(images, paths, strays[:_CHANGED], sides),
        stray_count=len(strays),
        stray_table=_table(["path"], [[paths[index]] for index in strays.tolist()]),
        unsure=_cards(images, paths, unsure, sides),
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


def _relative(path: Path | None, folder: Path | None) -> str:
    if path and folder and (full := Path(os.path.abspath(path))).is_relative_to(folder):
        return full.relative_to(folder).as_posix()
    return str(path or "")


def _changes_table(
    changed: Tensor, paths: list[str], names: list[str], sides: tuple[_Side, _Side]
) -> str:
    old, new = (side.labels[changed].tolist() for side in sides)
    rows = zip(changed.tolist(), old, new, strict=True)
    return _table(["path", "before", "after"], [[paths[i], names[a], names[b]] for i, a, b in rows])


def _table(headings: list[str], rows: list[list[str]]) -> str:
    """A data URL of CSV, whose rows are a path and then class names."""
    file = io.StringIO()
    writer = csv.writer(file)
    writer.writerow(headings)
    writer.writerows(
        [_as_text(path, "./"), *(_as_text(name, "'") for name in names)]
        for path, *names in sorted(rows)
    )
    text = file.getvalue()
    data = text.encode("ascii" if text.isascii() else "utf-8-sig", "backslashreplace")
    return "data:text/csv;base64," + base64.b64encode(data).decode()


def _cards(
    images: ImageSet,
    paths: list[str],
    indices: Tensor,
    sides: tuple[_Side, _Side],
    *,
    heat: bool = False,
) -> list[dict[str, Any]]:
    if not len(indices):
        return []
    pixels = images.preprocessing.centre(images.fetch(indices))
    maps = [grad_cam(s.network, pixels, s.labels[indices]) if heat else None for s in sides]
    if heat and maps[0] is None:
        return []
    return [
        {
            "name": paths[index] or "from the loader",
            "image": thumbnail(pixels[row]),
            "labels": [int(side.labels[index]) for side in sides],
            "scores": [float(side.scores[index]) for side in sides],
            "maps": [thumbnail(pixels[row], m[row]) for m in maps if m is not None],
        }
        for row, index in enumerate(indices.tolist())
    ]
