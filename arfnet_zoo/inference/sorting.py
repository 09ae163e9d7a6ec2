"""Copying classified images into class folders. No file is ever moved or replaced."""

import filecmp
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count, filterfalse
from pathlib import Path

from arfnet_zoo.data.files import is_hidden
from arfnet_zoo.inference.predicting import Prediction
from arfnet_zoo.system.errors import ZooError, explain_full_disk, listing
from arfnet_zoo.system.progress import log

DOUBTFUL = "(doubtful)"
# What some file system forbids in a name, or would take for a path or a device.
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*\ud800-\udfff]|^[. ]|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.I)
_LONGEST_NAME_BYTES = 200


class Sorter:
    """Fills `folder/<class>/` and, below `min_score`, `folder/(doubtful)/<class>/`."""

    def __init__(
        self, folder: Path, names: list[str], min_score: float, inputs: Iterable[Path]
    ) -> None:
        self._folder = folder.expanduser()
        self._min_score = min_score
        self._subfolders = _folder_names(names)
        for path in inputs:
            if self._folder.resolve().is_relative_to(path.expanduser().resolve()):
                raise ZooError(
                    f"{str(folder)!r} would add to the input {str(path)!r}; choose another folder."
                )
        if self._folder.is_file():
            raise ZooError(f"{str(folder)!r} is a file; give a new or empty folder.")
        present = {p.name for p in self._folder.glob("*") if p.suffix.lower() != ".csv"}
        if others := set(filterfalse(is_hidden, present)) - {DOUBTFUL, *self._subfolders.values()}:
            raise ZooError(
                f"{str(folder)!r} holds more than the model's class folders "
                f"({listing(sorted(others), 3)}); give a new or empty folder."
            )

    def sort(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        """Copy each prediction's file as it passes through."""
        places: Counter[Path] = Counter()
        doubtful = self._folder / DOUBTFUL
        for prediction in predictions:
            if prediction.path:
                place = doubtful if prediction.score < self._min_score else self._folder
                with explain_full_disk(self._folder, "free some space and try again"):
                    _copy(prediction.path, place / self._subfolders[prediction.label])
                places[place] += 1
            yield prediction
        log.info(
            "Sorted into %s: %d by class, and %d set apart in %s.",
            *(self._folder, places[self._folder], places[doubtful], DOUBTFUL),
        )


def _folder_names(names: list[str]) -> dict[str, str]:
    """A folder name for each class that is valid, visible and distinct on any file system."""
    taken = {DOUBTFUL}
    folders = {}
    for name in names:
        safe = _UNSAFE.sub("_", name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        safe = f"_{safe}" if not safe or is_hidden(safe) or _DEVICE.fullmatch(safe) else safe
        folders[name] = next(n for n in _numbered(safe) if n.casefold() not in taken)
        taken.add(folders[name].casefold())
    return folders


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    yield stem + suffix
    yield from (f"{stem} ({number}){suffix}" for number in count(2))


def _copy(file: Path, folder: Path) -> None:
    """Copy under the first free name, unless an earlier run has already left a copy."""
    folder.mkdir(parents=True, exist_ok=True)
    for target in (folder / name for name in _numbered(file.stem, file.suffix)):
        try:
            target.touch(exist_ok=False)
        except FileExistsError:
            if os.path.isfile(target) and filecmp.cmp(file, target, shallow=False):
                return
            continue
        try:
            shutil.copy2(file, target)
        except BaseException:
            target.unlink()
            raise
        return
