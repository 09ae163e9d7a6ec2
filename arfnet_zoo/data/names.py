"""Class names: reading, checking and matching them."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from arfnet_zoo.system.errors import ZooError, listing

Classes = Iterable[str] | os.PathLike[str] | str

_HEADING = re.compile(r"(class(es)?|labels?|categor(y|ies))?[ _]?(names?)?(?<=.)|sep=|# .*", re.I)


def class_list(classes: Classes) -> list[str]:
    """Distinct names from a sequence, a file with one name a line, or `"a,b"`."""
    if isinstance(classes, str | os.PathLike):
        text = os.fspath(classes)
        is_file = not isinstance(classes, str) or "," not in text or os.path.isfile(text)
        classes = _read_names(Path(text).expanduser()) if is_file else text.split(",")
    names = [" ".join(unicodedata.normalize("NFC", str(name)).split()) for name in classes]
    if "" in names:
        raise ZooError(f"Class name {names.index('') + 1} is empty; give every class a name.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ZooError(f"Class names occur more than once: {listing(repeated)}; keep one of each.")
    if len(names) < 2:
        raise ZooError(f"A classifier needs at least two classes, but got {listing(names) or 0}.")
    return names


def match_classes(found: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    """The output index of each folder name, forgiving case and spacing where unambiguous."""
    exact = {name: index for index, name in enumerate(known)}
    loose: dict[str, set[int]] = {}
    for index, name in enumerate(known):
        # ImageNet names list synonyms: "tabby, tabby cat".
        for form in {name, *name.split(", ")}:
            loose.setdefault(_loose(form), set()).add(index)
    matched, unknown = {}, []
    for name in sorted(set(found)):
        candidates = {exact[name]} if name in exact else loose.get(_loose(name), set())
        if len(candidates) == 1:
            matched[name] = min(candidates)
        else:
            unknown.append(name)
    if unknown:
        raise ZooError(
            f"The model has no class named {listing(unknown, 20)}; rename or remove those folders. "
            f"Its classes are {listing(known)}."
        )
    return matched


def _loose(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name).casefold())


def _read_names(path: Path) -> list[str]:
    if not path.is_file():
        raise ZooError(
            f"{str(path)!r} is not a file; give a names file, or two or more names with commas."
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ZooError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8.") from error
    if "\0" in text:
        raise ZooError(f"{str(path)!r} is not UTF-8 text; save it as UTF-8.")
    names: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        # A spreadsheet pads rows with separators and quotes a cell that holds one.
        name = line.strip().strip(",;\t").strip()
        if name.startswith('"'):
            cells = next(csv.reader([name]))
        else:
            cells = re.split("[,;\t]" if path.suffix.lower() == ".csv" else "\t", name)
        if len(cells) > 1:
            raise ZooError(
                f"Line {number} of {str(path)!r} has several columns ({line!r}); "
                "keep one name a line, in quotes if it holds a comma."
            )
        if not names and _HEADING.fullmatch(cells[0].strip()):
            raise ZooError(
                f"Line {number} of {str(path)!r} ({line!r}) looks like a heading; remove it, or "
                "give the names with commas if it is a class."
            )
        if cells[0].strip():
            names.append(cells[0])
    return names
