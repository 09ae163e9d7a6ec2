"""Finding a data set's domains, as class folders or as `path label` list files."""

import re
from collections.abc import Iterator
from pathlib import Path

from arfnet_zoo.benchmark.published import BENCHMARKS, Benchmark
from arfnet_zoo.data.files import existing_folder, find_labelled, is_hidden
from arfnet_zoo.system.errors import ZooError, listing

Domain = dict[Path, str]

_LIST_NAMES = ("{}", "{}_list", "labeled_source_images_{}")


def find_dataset(name: str, root: Path) -> tuple[Benchmark, dict[str, Domain]]:
    """A known benchmark under `root`; any other name takes `root/<domain>/<class>/` as it is."""
    root = existing_folder(root)
    known = {_plain(key): benchmark for key, benchmark in BENCHMARKS.items()}
    benchmark = known.get(_plain(name)) or Benchmark(
        {p.name: () for p in _entries(root) if p.is_dir()}
    )
    if len(benchmark.domains) < 2:
        raise ZooError(
            f"{str(root)!r} has fewer than two domains; lay it out as <domain>/<class>/."
        )
    domains = {d: _find_domain(root, (d, *aliases)) for d, aliases in benchmark.domains.items()}
    for domain, images in domains.items():
        if (count := len(set(images.values()))) > (benchmark.classes or count):
            raise ZooError(
                f"{domain} has {count} classes but {name} has {benchmark.classes}; put the "
                f"benchmark's list file, such as {domain}_list.txt, in {str(root)!r}."
            )
    return benchmark, domains


def _find_domain(root: Path, names: tuple[str, ...]) -> Domain:
    """A list file defines a subset, so it wins over a folder. Archives may add one level."""
    near = _entries(root)
    deeper = [entry for folder in near if folder.is_dir() for entry in _entries(folder)]
    lists = {_plain(form.format(name)) for name in names for form in _LIST_NAMES}
    for path in near + deeper:
        if path.suffix == ".txt" and _plain(path.stem) in lists:
            return _read_list(path, root)
    for path in near + deeper:
        if path.is_dir() and _plain(path.name) in map(_plain, names):
            inner = [p for p in (path / "images", path / path.name / "images") if p.is_dir()]
            return find_labelled(inner[0] if inner else path)
    raise ZooError(f"{str(root)!r} has no folder or list file named {listing(names)}; check ROOT.")


def _read_list(file: Path, root: Path) -> Domain:
    labels: dict[Path, str] = {}
    for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        if not (match := re.fullmatch(r"(.+?)\s+(\d+)", line.strip())):
            raise ZooError(f"Line {number} of {str(file)!r} is not `path label`: {line!r}.")
        found = (
            p for p in _candidates(match[1], (root, file.parent, file.parent.parent)) if p.is_file()
        )
        if (path := next(found, None)) is None:
            raise ZooError(
                f"Line {number} of {str(file)!r} names {match[1]!r}, which is not under ROOT."
            )
        labels[path] = match[2]
    # Folder names say more than numbers, and can be used when they pair off with them.
    pairs = {(path.parent.name, label) for path, label in labels.items()}
    if len(pairs) == len({name for name, _ in pairs}) == len({label for _, label in pairs}):
        return {path: path.parent.name for path in labels}
    return labels


def _candidates(written: str, bases: tuple[Path, ...]) -> Iterator[Path]:
    """Lists carry the folders of whoever made them, so try ever shorter ends of the path."""
    parts = Path(written.replace("\\", "/")).parts
    for start in range(max(len(parts) - 1, 1)):
        yield from (base.joinpath(*parts[start:]) for base in bases)


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not is_hidden(path.name))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
