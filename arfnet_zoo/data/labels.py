"""Labels for image files: reading them in any form, and keeping a file of questions and answers."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from arfnet_zoo.data.files import find_labelled
from arfnet_zoo.data.labels_file import NONE_OF_THESE, LabelsFile
from arfnet_zoo.data.locating import Locator, canonical
from arfnet_zoo.data.names import match_classes, respellings, tidy
from arfnet_zoo.data.samples import has_splits
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import PathLike, atomic

Labels = Mapping[Any, str | None] | PathLike

_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


class _Answer(NamedTuple):
    where: str
    path: Path
    label: str | None


def read_labels(
    labels: Labels, names: list[str] | None = None, root: Path | None = None
) -> dict[Path, str | None]:
    """Each answered image, by its `canonical` path, with its class or None for none of them.

    Args:
        labels: A mapping of paths to names, class folders, or a CSV file.
        names: The model's classes, to which the labels are matched. Without them, the labels
            define the classes, so an empty class folder or a name spelled two ways is refused.
        root: A further folder in which to look for relative paths and bare file names.
    """
    kind = "labels"
    if isinstance(labels, Mapping):
        answers = _from_mapping(labels, Locator(None, root))
    elif not isinstance(labels, str | os.PathLike):
        raise ZooError(
            f"Expected labels as a dict of paths and names, class folders or a CSV file, "
            f"not {type(labels).__name__}."
        )
    elif Path(labels).expanduser().is_file():
        answers = _from_file(*_opened(labels, root))
        if names is None:
            _refuse_respellings(answers)
    else:
        kind = "folders"
        found = find_labelled(labels, allow_empty=names is not None)
        answers = [_Answer(repr(str(path)), canonical(path), name) for path, name in found.items()]
    given = {answer.label for answer in answers if answer.label is not None}
    own = {name: name for name in given} if names is None else _own_names(given, names, kind)
    first: dict[Path, _Answer] = {}
    for where, path, label in answers:
        answer = _Answer(where, path, None if label is None else own[label])
        if (earlier := first.setdefault(path, answer)).label != answer.label:
            raise ZooError(
                f"{where} labels {path.name!r} as {answer.label or NONE_OF_THESE!r}, but it is "
                f"already labelled {earlier.label or NONE_OF_THESE!r}; keep one answer."
            )
    return {path: answer.label for path, answer in first.items()}


def is_labels(given: object) -> bool:
    """Whether this is for `read_labels`, rather than pairs or a data set or its splits."""
    if isinstance(given, Mapping):
        return not has_splits(given)
    return isinstance(given, str | os.PathLike)


def listed_paths(file: PathLike, root: Path | None = None) -> list[Path]:
    """The existing images that a labels file lists, answered or not, in order."""
    table, locator = _opened(file, root)
    found = (path for row in table.rows for path in locator.matches(table.image(row)))
    return list(dict.fromkeys(found))


def add_questions(
    file: PathLike, questions: Iterable[tuple[Path, str]], root: Path | None = None
) -> int:
    """Add an unanswered row, with its suggestion, for each image not yet listed, and count them."""
    with _editing(file, root) as (table, locator):
        listed = {path.resolve() for path in listed_paths(file, root)}
        before = len(listed)
        for path, suggestion in questions:
            if path.resolve() not in listed:
                listed.add(path.resolve())
                table.add(locator.spell(path), suggestion=suggestion)
    return len(listed) - before


def set_answer(file: PathLike, path: Path, label: str | None, root: Path | None = None) -> None:
    """Answer an image's row, adding one if need be. None means none of the classes."""
    with _editing(file, root) as (table, locator):
        wanted = [path.resolve()]
        rows = [
            row
            for row in table.rows
            if [match.resolve() for match in locator.matches(table.image(row))] == wanted
        ]
        for row in rows:
            table.set(row, label)
        if not rows and label != "":
            table.add(locator.spell(path), label)


def clear_answer(file: PathLike, path: Path, root: Path | None = None) -> None:
    """Make an image's row unanswered again."""
    set_answer(file, path, "", root)


def _opened(file: PathLike, root: Path | None) -> tuple[LabelsFile, Locator]:
    path = Path(file).expanduser()
    return LabelsFile(path), Locator(path.parent, root)


@contextmanager
def _editing(file: PathLike, root: Path | None) -> Iterator[tuple[LabelsFile, Locator]]:
    """The file is read under the lock, so that no other writer's answer is lost."""
    with atomic(Path(file).expanduser().resolve()) as draft:
        table, locator = _opened(file, root)
        yield table, locator
        table.write(draft)


def _from_mapping(labels: Mapping[Any, Any], locator: Locator) -> list[_Answer]:
    answers = []
    for key, label in labels.items():
        if not isinstance(key, str | os.PathLike):
            raise ZooError(f"The labels have a key of type {type(key).__name__}; give paths.")
        if label != label or (name := None if label is None else tidy(label)) == "":
            continue  # pandas reads an empty cell as NaN.
        path = locator.find(os.fspath(key), "The dict of labels")
        answers.append(_Answer("The dict", path, None if name == NONE_OF_THESE else name))
    return answers


def _from_file(table: LabelsFile, locator: Locator) -> list[_Answer]:
    answers = []
    for row in table.rows:
        if (label := table.answer(row)) != "":
            path = locator.find(table.image(row), table.where(row))
            answers.append(_Answer(table.where(row), path, label and tidy(label)))
    return answers


def _own_names(given: set[str], names: list[str], kind: str) -> dict[str, str]:
    meant = {name: name for name in given}
    if kind == "labels":  # A spreadsheet saves 007 as 7, and pandas saves 7 as 7.0.
        numbered = [name for name in names if _NUMBER.fullmatch(name)]
        for name in filter(_NUMBER.fullmatch, given - set(names)):
            if len(equal := [own for own in numbered if Decimal(own) == Decimal(name)]) == 1:
                meant[name] = equal[0]
    indices = match_classes(meant.values(), names, kind)
    return {name: names[indices[meant[name]]] for name in given}


def _refuse_respellings(answers: list[_Answer]) -> None:
    """Typed as "Cat" and "cat", one class would be trained as two."""
    where = {answer.label: answer.where for answer in reversed(answers) if answer.label}
    if alike := respellings(where):
        raise ZooError(
            f"{where[alike[0]]} has the label {alike[0]!r}, and other rows have "
            f"{listing(alike[1:])}; spell them alike or, if they are different classes, "
            "use class folders."
        )
