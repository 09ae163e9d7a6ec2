"""Text files and tables, as editors and spreadsheets save them."""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

from arfnet_zoo.system.errors import ZooError

_MOST_BYTES = 256 * 2**20


class Row(NamedTuple):
    """The cells of one row, and the line of the file on which it ends."""

    line: int
    cells: list[str]


def read_text(path: Path) -> str:
    """A Unicode file's text. Code pages cannot be told apart, so they are refused."""
    if path.stat().st_size > _MOST_BYTES:
        raise ZooError(f"{str(path)!r} is over {_MOST_BYTES >> 20} MB; give a smaller text file.")
    data = path.read_bytes()
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = len(error.object[: error.end].splitlines())
        raise ZooError(
            f"Line {line} of {str(path)!r} is not Unicode text, and may be Windows-1252; "
            'save the file as UTF-8 ("CSV UTF-8" in Excel).'
        ) from error
    if "\0" in text:
        raise ZooError(f"{str(path)!r} is not a text file; save it as UTF-8 text or CSV.")
    return text


def read_rows(path: Path, delimiters: str = "\t;,") -> list[Row]:
    """The rows that are not blank, split at whichever delimiter divides the most of them.

    Cells lose their surrounding spaces, and the table loses its empty columns.
    """
    lines = [line.rstrip(" \n") + "\n" for line in io.StringIO(read_text(path), newline=None)]
    if lines and lines[0].strip('"\n')[:-1].lower() == "sep=":  # Excel's hint.
        lines[0] = "\n"
    try:
        delimiter = max(
            delimiters, key=lambda d: sum(len(row) > 1 for row in csv.reader(lines, delimiter=d))
        )
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise ZooError(f"{str(path)!r} is not a table ({error}); check its quotes.") from error
    used = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    return [
        Row(line, [cells[column] if column < len(cells) else "" for column in used])
        for line, cells in rows
        if any(cells)
    ]
