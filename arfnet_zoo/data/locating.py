"""Finding the file that a written path means, and writing a path so that it is found again."""

import os
import unicodedata
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PureWindowsPath
from urllib.parse import unquote_to_bytes, urlsplit

from arfnet_zoo.data.files import EXTENSIONS, walk
from arfnet_zoo.data.tables import is_formula
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import PathLike


def canonical(path: PathLike) -> Path:
    """One absolute spelling of a file. A link keeps its own name, as in a listing of its folder."""
    path = Path(path)
    return path.parent.resolve() / path.name


class Locator:
    """Looks paths up against a table's folder, the images' folder and the working directory."""

    def __init__(self, beside: Path | None, root: PathLike | None) -> None:
        given = [Path(folder).expanduser().resolve() for folder in (beside, root) if folder]
        self._bases = list(dict.fromkeys([*given, Path.cwd()]))
        self._searched = given[-1:]

    def matches(self, text: str) -> list[Path]:
        """The different files that `text` may mean, by the most literal reading that finds any."""
        if text.startswith("file:/"):
            text = os.fsdecode(unquote_to_bytes(urlsplit(text).path))
            text = text[1:] if PureWindowsPath(text[1:]).drive else text
        for reading in (self._as_written, self._from_elsewhere, self._by_name):
            found = [canonical(path) for path in reading(text) if os.path.isfile(path)]
            if distinct := {path.resolve(): path for path in reversed(found)}:
                return sorted(distinct.values())
        return []

    def find(self, text: str, where: str) -> Path:
        """The one file that `text` means. `where` says who gave it, for a message."""
        found = self.matches(text)
        if not found:
            raise ZooError(
                f"{where} names {text!r}, which is not a file in {listing(self._bases)}; "
                "correct its path, or remove it."
            )
        if len(found) > 1:
            raise ZooError(
                f"{where} names {text!r}, which could be {listing(found, 3)}; give its full path."
            )
        return found[0]

    def spell(self, path: Path) -> str:
        """Text that is no formula and means only `path`: relative, if that is unambiguous."""
        path = canonical(path)
        spellings = [str(path)]
        with suppress(ValueError):  # Windows has no relative path to another drive.
            relative = Path(os.path.relpath(path, self._bases[0])).as_posix()
            is_plain = "/" in relative and not is_formula(relative) and relative[0] not in " ~"
            spellings.insert(0, relative if is_plain else f"./{relative}")
        for text in spellings:
            if text.isprintable() and text == text.strip() and self.matches(text) == [path]:
                return text
        return path.as_uri()

    def _as_written(self, text: str) -> list[Path]:
        return [base / os.path.expanduser(text) for base in self._bases]

    def _from_elsewhere(self, text: str) -> list[Path]:
        """A path with backslashes, or a full one from before the folder was moved or copied."""
        path = PureWindowsPath(text)
        if not path.anchor:
            return self._as_written(path.as_posix())
        if os.path.isdir(os.path.dirname(text)):  # The folder is here, so the file is really gone.
            return []
        for start in range(1, len(path.parts)):
            tail = path.parts[start:]
            bases = [b for b in self._bases if len(tail) > 1 or b.name == path.parts[start - 1]]
            if found := list(filter(os.path.isfile, (base.joinpath(*tail) for base in bases))):
                return found
        return []

    def _by_name(self, text: str) -> list[Path]:
        """A file at any depth whose path ends so, in any case, with or without its extension."""
        parts = PureWindowsPath(_folded(text)).parts
        if not parts or text.startswith(("./", ".\\")):
            return []
        folders = parts[:-1]
        return [
            path
            for path in self._images.get(parts[-1], [])
            if tuple(map(_folded, path.parts[-len(parts) : -1])) == folders
        ]

    @cached_property
    def _images(self) -> dict[str, list[Path]]:
        images: dict[str, list[Path]] = {}
        for path in (path for folder in self._searched if folder.is_dir() for path in walk(folder)):
            for name in (path.name, path.stem) if path.suffix.lower() in EXTENSIONS else ():
                images.setdefault(_folded(name), []).append(path)
        return images


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
