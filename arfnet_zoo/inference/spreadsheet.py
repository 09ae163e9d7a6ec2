"""Predictions as CSV that is safe to open in a spreadsheet."""

import codecs
import csv
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

from arfnet_zoo.data.tables import is_formula
from arfnet_zoo.inference.predicting import Prediction
from arfnet_zoo.system.outputs import first_bytes

_DETAILS = ["runner_up", "runner_up_score", "unfamiliar"]
_FLAGS = {True: "true", False: "false", None: ""}


def write_predictions(
    predictions: Iterable[Prediction], file: TextIO, details: bool = False
) -> int:
    """Write `path,label,score` rows as they come, and count them. `details` adds three columns."""
    # With both line-break characters in the terminator, a name that holds either is quoted.
    writer = csv.writer(file, lineterminator="\r\n")
    count = 0
    for count, prediction in enumerate(predictions, 1):
        if count == 1:
            writer.writerow(["path", "label", "score", *_DETAILS * details])
        # "./" defuses a path and leaves it usable; a spreadsheet takes an apostrophe as "text".
        row = [_as_text(str(prediction.path or ""), "./")]
        for label, score in prediction.top[: 1 + details]:
            row += [_as_text(label, "'"), f"{score:.6f}"]
        writer.writerow(row + [_FLAGS[prediction.unfamiliar]] * details)
    return count


def is_replaceable(path: Path) -> bool:
    """Overwriting is for an earlier table, not for weights or a config named by mistake."""
    if not path.exists() or not path.stat().st_size or path.suffix.lower() == ".csv":
        return True
    return first_bytes(path, 32).removeprefix(codecs.BOM_UTF8).startswith(b"path,label,score")


def mark_if_not_ascii(path: Path) -> None:
    """Add the byte-order mark that Excel needs, and other readers take for part of a heading."""
    marked = path.with_name(f"{path.name}.marked")
    with path.open("rb") as file:
        if all(line.isascii() for line in file):
            return
        file.seek(0)
        with marked.open("wb") as copy:
            copy.write(codecs.BOM_UTF8)
            shutil.copyfileobj(file, copy)
    marked.replace(path)


def _as_text(cell: str, prefix: str) -> str:
    return prefix + cell if is_formula(cell) else cell
