"""Reading a file of class names: one a line, a numbered table, or JSON."""

import json
import re
from pathlib import Path
from typing import Any

from arfnet_zoo.data.tables import Row, read_rows, read_text
from arfnet_zoo.system.errors import ZooError

_HEADING_WORD = (
    "class(es)?|labels?|categor(y|ies)|names?|species|breeds?|types?|kinds?|tags?|objects?|"
    "items?|titles?|descriptions?|diagnos[ie]s|list"
)
_HEADING = re.compile(rf"(({_HEADING_WORD})[ _]?)+|#( .*)?|.*:|```.*", re.I)
_TITLE = re.compile(rf"(?<![a-z])({_HEADING_WORD})(?![a-z])|^#|^//", re.I)


def read_names(path: Path, count: int | None) -> list[Any] | dict[Any, Any]:
    """The names in order, or paired with their indices. `count` is how many are expected."""
    if not path.is_file():
        raise ZooError(
            f"{str(path)!r} is not a file; give a names file, or two or more names with commas."
        )
    text = read_text(path).strip()
    if path.suffix.lower() == ".json" or re.match(r"""[\[{]\s*["'\[{]|\{\s*\d|\[\d+,""", text):
        return _from_json(text, path)
    rows = read_rows(path)
    if len(rows) == 1 and not any(map(_HEADING.fullmatch, rows[0].cells)):
        return rows[0].cells
    if numbered := _numbered(rows, path):
        return numbered
    is_table = '"' in text or sum(row.cells[0].isdecimal() for row in rows) > len(rows) / 2
    if path.suffix.lower() != ".csv" and not is_table:
        rows = read_rows(path, "\t")  # In plain text, a comma is part of the name.
    names = []
    for line, cells in rows:
        if len(filled := [name for cell in cells if (name := cell.strip(",; "))]) > 1:
            raise ZooError(
                f"Line {line} of {str(path)!r} has several columns ({filled}); "
                "keep one name a line, in quotes if it holds a comma."
            )
        names += [Row(line, filled)] if filled else []
    if len(names) > 1:
        _refuse_heading(names, path, count)
    return [row.cells[0] for row in names]


def _from_json(text: str, path: Path) -> list[Any] | dict[Any, Any]:
    try:
        names = json.loads(text)
    except ValueError as error:
        raise ZooError(
            f"{str(path)!r} is not valid JSON ({error}); mend it, or keep one name a line."
        ) from error
    values = list(names.values()) if isinstance(names, dict) else names
    if not isinstance(values, list) or not all(isinstance(v, str | int) for v in values):
        raise ZooError(f'{str(path)!r} is JSON but not a list of names; write ["cat", "dog"].')
    return names


def _numbered(rows: list[Row], path: Path) -> dict[int, str] | None:
    """Rows such as `0,cat` or `cat,0`. Any rows above them are a title or a heading."""
    cells = [[cell for cell in row.cells if cell] for row in rows]
    for column in (0, 1):
        fits = [len(row) == 2 and row[column].isdecimal() for row in cells]
        if sum(fits) > max(len(fits) - sum(fits), 1) and fits == sorted(fits):
            pairs = {int(row[column]): row[1 - column] for row in cells[fits.index(True) :]}
            if len(pairs) < sum(fits):
                raise ZooError(f"{str(path)!r} gives two names one number; number them from 0.")
            return pairs
    return None


def _refuse_heading(rows: list[Row], path: Path, count: int | None) -> None:
    """A first line that may or may not be a class would shift every name, or add a class."""
    first, *rest = (row.cells[0] for row in rows)
    stands_out = (
        (_TITLE.search(first) and not any(map(_TITLE.search, rest)))
        or (len(rest) > 1 and first[0].isupper() and all(name.islower() for name in rest))
        or (len(rest) > 1 and rows[1].line - rows[0].line > max(rows[2].line - rows[1].line, 1))
    )
    if _HEADING.fullmatch(first) or count == len(rest) or (stands_out and count != len(rows)):
        surplus = f", since the model has {count} outputs" if count == len(rest) else ""
        raise ZooError(
            f"Line {rows[0].line} of {str(path)!r} ({first!r}) looks like a title or heading"
            f"{surplus}; remove it or, if it is a class, give the names with commas or as JSON."
        )
