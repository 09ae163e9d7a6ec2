"""Class names: checking and matching them."""

import difflib
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

from arfnet_zoo.data.names_file import read_names
from arfnet_zoo.system.errors import ZooError, listing

Classes = Iterable[str] | Mapping[int, str] | Mapping[str, int] | os.PathLike[str] | str

_NEAREST = 8


class StatedNames(list[str]):
    """Names that the user gave, which are taken at their word even if they are 0, 1, 2 and on."""


def class_list(classes: Classes, count: int | None = None) -> list[str]:
    """Distinct names from a sequence, a dict of names and indices, a names file or `"a,b"`.

    `count`, the number expected, helps to tell a file's heading from a class.
    """
    given: Any = classes
    if isinstance(classes, str | os.PathLike):
        text = os.fspath(classes)
        is_file = not isinstance(classes, str) or "," not in text or os.path.isfile(text)
        given = read_names(Path(text).expanduser(), count) if is_file else text.split(",")
    if isinstance(given, set | frozenset):
        raise ZooError("A set of class names has no order; give a list.")
    if isinstance(given, Mapping):
        given = _in_index_order(given)
    names = StatedNames(map(tidy, given))
    if "" in names:
        raise ZooError(f"Class name {names.index('') + 1} is empty; give every class a name.")
    if undecoded := [name for name in names if re.search("[\ud800-\udfff]", name)]:
        raise ZooError(f"The class name {listing(undecoded)} is not UTF-8; rename it.")
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise ZooError(f"Class names occur more than once: {listing(repeated)}; keep one of each.")
    if len(names) < 2:
        raise ZooError(f"A classifier needs at least two classes, but got {listing(names) or 0}.")
    return names


def tidy(name: object) -> str:
    """A name with plain spaces and composed accents."""
    return " ".join(unicodedata.normalize("NFC", str(name)).split())


def respellings(names: Iterable[str]) -> list[str]:
    """The first group of names that differ only in case or spacing, if there is one."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(_loose(name), []).append(name)
    return next((group for group in groups.values() if len(group) > 1), [])


def numbers(count: int) -> list[str]:
    """What stands in for the names of a model that has none."""
    return [str(index) for index in range(count)]


def namesakes(names: Iterable[str], known: Sequence[str]) -> dict[str, set[int]]:
    """The indices in `known` that each name may mean, forgiving case and spacing."""
    exact = {name: {index} for index, name in enumerate(known)}
    loose: dict[str, set[int]] = {}
    for index, name in enumerate(known):
        # ImageNet names list synonyms: "tabby, tabby cat".
        for form in {name, *name.split(", ")}:
            loose.setdefault(_loose(form), set()).add(index)
    return {name: exact.get(name) or loose.get(_loose(name), set()) for name in names}


def match_classes(
    found: Iterable[str], known: Sequence[str], kind: str = "folders"
) -> dict[str, int]:
    """The output index of each name, refusing any that is unknown or ambiguous."""
    candidates = namesakes(sorted(set(found)), known)
    if unknown := [name for name, indices in candidates.items() if len(indices) != 1]:
        raise ZooError(
            f"The model has no class named {listing(unknown, 20)}; rename or remove those {kind}. "
            f"Its classes{' nearest in name' if len(known) > _NEAREST else ''} are "
            f"{listing(_nearest(unknown[:20], known))}."
        )
    matched = {name: min(indices) for name, indices in candidates.items()}
    if not isinstance(known, StatedNames) and list(known) == numbers(len(known)):
        as_text = sorted(known)
        if any(as_text[index] != known[index] for index in matched.values()):
            raise ZooError(
                f"The model's {len(known)} outputs have no names, so numbered {kind} are "
                "ambiguous; give the order it was trained in (classes=, --classes): "
                f"{','.join(as_text[:4])},... for torchvision's ImageFolder, or 0,1,2,3,..."
            )
    return matched


def _nearest(names: list[str], known: Sequence[str]) -> list[str]:
    def likeness(candidate: str) -> float:
        pairs = product(map(_loose, names), map(_loose, {candidate, *candidate.split(", ")}))
        return max(difflib.SequenceMatcher(None, a[:100], b).ratio() for a, b in pairs)

    return sorted(known, key=likeness, reverse=True)[:_NEAREST]


def _loose(name: str) -> str:
    # A hyphen before a digit may be a minus sign.
    return re.sub(r"[\s_]+|(?<=.)-|-(?!\d)", "", unicodedata.normalize("NFC", name).casefold())


def _in_index_order(pairs: Mapping[Any, Any]) -> list[Any]:
    sides = (list(pairs), list(pairs.values())), (list(pairs.values()), list(pairs))
    # Integers come first, since ImageFolder's class_to_idx may have digits for names.
    for indices, names in sorted(
        sides, key=lambda s: not all(isinstance(i, Integral) for i in s[0])
    ):
        by_index = dict(zip(map(str, indices), names, strict=True))
        if by_index.keys() == set(numbers(len(pairs))):
            return [by_index[index] for index in numbers(len(pairs))]
    raise ZooError(
        f"The class names are not numbered 0 to {len(pairs) - 1}, so their order is unclear; "
        "number them so, or give the names alone in the order of the outputs."
    )
