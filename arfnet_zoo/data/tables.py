"""Text files and tables, as editors and spreadsheets save them."""

import csv
import io
import json
from pathlib import Path
from typing import NamedTuple

from arfnet_zoo.system.errors import ZooError

DELIMITERS = "\t;,"
_MOST_BYTES = 256 * 2**20


class Row(NamedTuple):
    """The cells of one row, and the line of the file on which it ends."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""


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


def split_rows(lines: list[str], path: Path, delimiters: str = DELIMITERS) -> tuple[str, list[Row]]:
    """Whichever delimiter divides the most rows, and every row, blank or not, split at it."""
    lines = [line.rstrip(" \r\n") + "\n" for line in lines]
    if lines and lines[0].strip('"\n')[:-1].lower() == "sep=":  # Excel's hint.
        lines[0] = "\n"
    try:
        delimiter = max(
            delimiters, key=lambda d: sum(len(row) > 1 for row in csv.reader(lines, delimiter=d))
        )
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        return delimiter, [Row(reader.line_num, cells) for cells in reader]
    except csv.Error as error:
        raise ZooError(f"{str(path)!r} is not a table ({error}); check its quotes.") from error


def read_lines(path: Path) -> list[str]:
    """A text file's lines, each with the line end that it has."""
    return list(io.StringIO(read_text(path), newline=""))


def read_rows(path: Path, delimiters: str = DELIMITERS) -> list[Row]:
    """The rows that are not blank. Cells lose their outer spaces, and the table empty columns."""
    _, split = split_rows(read_lines(path), path, delimiters)
    rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in split]
    used = sorted({column for row in rows for column, cell in enumerate(row.cells) if cell})
    return [Row(row.line, [row.cell(column) for column in used]) for row in rows if any(row.cells)]


def is_formula(cell: str) -> bool:
    """Whether a spreadsheet would run the cell instead of showing it."""
    return cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
