"""A table of images and their labels, which a person and the program both edit."""

import csv
import io
import re
from pathlib import Path, PureWindowsPath

from arfnet_zoo.data.files import EXTENSIONS
from arfnet_zoo.data.names import tidy
from arfnet_zoo.data.tables import Row, is_formula, read_lines, split_rows
from arfnet_zoo.system.errors import ZooError, listing

NONE_OF_THESE = "(none)"
_HEADER = "path,label,suggestion\r\n"
# Headings without their spaces and punctuation. The first pattern that fits a column wins.
_PATH = (
    "path",
    "(file|image|img|photo|picture|relative|full)+(path|name)s?|paths",
    "(file|image|img|photo|picture)+(id|s)?",
    "name|id",
)
_LABEL = (
    "label",
    "(true|correct)?(label|class|category)(name|s|es)?",
    "answer|(ground)?truth|target|species|diagnosis|tag",
)
_NO_LABEL = re.compile("suggest.*|predict.*|notes?|comments?|score")


class LabelsFile:
    """The rows under the headings. An edit rewrites one row and leaves other lines as they are."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines = read_lines(path) if path.exists() else []
        if not "".join(self._lines).strip():
            self._lines = [_HEADER]
        if not self._lines[-1].endswith(("\r", "\n")):
            self._lines[-1] += "\r\n"
        self._delimiter, rows = split_rows(self._lines, path)
        ends = [0, *(row.line for row in rows)]
        self._starts = dict(zip(ends[1:], ends, strict=False))
        rows = [row for row in rows if "".join(row.cells).strip()]
        self._header, self._path, self._label = self._headed(rows) or self._unheaded(rows)
        headings = _headings(self._header)
        self._suggestion = headings.index("suggestion") if "suggestion" in headings else None
        self._width = max((len(row.cells) for row in rows), default=0)
        below = [row for row in rows if row.line > self._header.line]
        # Files that were joined together repeat their headings.
        heading = self.image(self._header)
        self.rows = [row for row in below if not heading or self.image(row) != heading]

    def where(self, row: Row) -> str:
        return f"Line {row.line} of {str(self.path)!r}"

    def image(self, row: Row) -> str:
        return row.cell(self._path)

    def answer(self, row: Row) -> str | None:
        """The row's class, None for none of them, or "" if it is unanswered."""
        after = self._label + 1
        is_unheaded = after != self._path and not self._header.cell(after)
        if self._delimiter == "," and is_unheaded and row.cell(after):
            raise ZooError(
                f"{self.where(row)} has {row.cell(after)!r} in a column without a heading; "
                "give it one, or put a label that holds a comma in quotes."
            )
        text = row.cell(self._label)
        if text.casefold() == NONE_OF_THESE:
            return None
        return text[1:] if _label_cell(text[1:]) == text else text

    def set(self, row: Row, label: str | None) -> None:
        self._replace(row, {self._label: _label_cell(label)})

    def add(self, image: str, label: str | None = "", suggestion: str = "") -> None:
        cells = {self._path: image, self._label: _label_cell(label)}
        if suggestion and self._suggestion is None and self._header.line:
            self._suggestion = self._width
            self._replace(self._header, {self._suggestion: "suggestion"})
        if self._suggestion is not None:
            cells[self._suggestion] = _label_cell(suggestion)
        self._lines.append(self._line([], cells))

    def write(self, path: Path) -> None:
        text = "".join(self._lines)
        # Excel needs a byte-order mark to read anything beyond ASCII.
        path.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))

    def _replace(self, row: Row, changes: dict[int, str]) -> None:
        start = self._starts[row.line]
        # Read again, since splitting the table trims each line of a cell that has several.
        lines = self._lines[start : row.line]
        cells = next(csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True))
        filler = [""] * (len(lines) - 1)  # Later rows keep their line numbers.
        self._lines[start : row.line] = [self._line(cells, changes), *filler]

    def _line(self, cells: list[str], changes: dict[int, str]) -> str:
        merged = dict(enumerate(cells)) | changes
        line = io.StringIO()
        writer = csv.writer(line, delimiter=self._delimiter)
        writer.writerow(merged.get(column, "") for column in range(max(merged) + 1))
        return line.getvalue()

    def _headed(self, rows: list[Row]) -> tuple[Row, int, int] | None:
        for row in rows:
            if any(map(_names_image, row.cells)):
                break
            paths, labels = _columns(row, _PATH), _columns(row, _LABEL)
            if paths and labels:
                if len(rivals := max(paths, labels, key=len)) > 1:
                    raise ZooError(
                        f"{self.where(row)} has the headings {listing(map(row.cell, rivals))}; "
                        "head one column 'path' and one 'label'."
                    )
                return row, paths[0], labels[0]
        return None

    def _unheaded(self, rows: list[Row]) -> tuple[Row, int, int]:
        """Two columns need no headings that we know, since the one with file names is plain."""
        first = next((i for i, row in enumerate(rows) if any(map(_names_image, row.cells))), None)
        if first is not None:
            header = rows[first - 1] if first else Row(0, [])
            headings = dict(enumerate(_headings(header)))
            used = {c for row in rows[first:] for c in range(len(row.cells)) if row.cell(c)}
            paths = {c for c in used if _names_image(rows[first].cell(c))}
            others = {c for c in used - paths if not _NO_LABEL.fullmatch(headings.get(c, ""))}
            if len(paths) == len(others) == 1:
                return header, paths.pop(), others.pop()
        raise ZooError(
            f"{str(self.path)!r} has no clear columns of images and labels; "
            "head them 'path' and 'label', separated by commas, semicolons or tabs."
        )


def _label_cell(label: str | None) -> str:
    """A spreadsheet takes a leading apostrophe to mean text."""
    if label is None:
        return NONE_OF_THESE
    label = tidy(label)
    bare = label.lstrip("'")
    return f"'{label}" if is_formula(bare) or bare.casefold() == NONE_OF_THESE else label


def _headings(row: Row) -> list[str]:
    return [re.sub(r"[\W_]", "", cell).casefold() for cell in row.cells]


def _columns(row: Row, patterns: tuple[str, ...]) -> list[int]:
    headings = _headings(row)
    fits = ([i for i, text in enumerate(headings) if re.fullmatch(p, text)] for p in patterns)
    return next(filter(None, fits), [])


def _names_image(cell: str) -> bool:
    return PureWindowsPath(cell.strip()).suffix.lower() in EXTENSIONS
