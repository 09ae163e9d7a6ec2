"""Predictions as CSV that is safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable
from typing import TextIO

from arfnet_zoo.inference import Prediction

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_predictions(predictions: Iterable[Prediction], file: TextIO) -> int:
    """Write `path,label,score` rows as they come, and return how many there were."""
    # With both line-break characters in the terminator, a name that holds either is quoted.
    writer = csv.writer(file, lineterminator="\r\n")
    count = 0
    for count, prediction in enumerate(predictions, 1):
        if count == 1:
            writer.writerow(["path", "label", "score"])
        path, label = str(prediction.path or ""), prediction.label
        # "./" defuses a path and leaves it usable; a spreadsheet takes an apostrophe as "text".
        writer.writerow([_as_text(path, "./"), _as_text(label, "'"), f"{prediction.score:.6f}"])
    return count


def _as_text(cell: str, prefix: str) -> str:
    is_formula = cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r"))
    return prefix + cell if is_formula else cell
