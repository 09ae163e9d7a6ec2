"""Finding image files, with or without class folders."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import PathLike

# fmt: off
EXTENSIONS = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif",
    ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif",
})
# fmt: on
# Archivers and file servers fill these with thumbnails and metadata named like images.
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "__pycache__"})

Item = Path | Image.Image
Items = PathLike | Image.Image | Iterable[PathLike | Image.Image]


def find_images(folder: PathLike) -> list[Path]:
    """Every image under a folder, at any depth, in name order."""
    found = list(_walk(existing_folder(folder), frozenset()))
    if not found:
        raise ZooError(f"No images in {str(folder)!r}; give a folder of JPEG, PNG or like files.")
    return found


def expand(items: Items) -> Iterator[Item]:
    """Turn folders, files and PIL images, alone or in any mix, into single images."""
    for item in [items] if isinstance(items, str | os.PathLike | Image.Image) else items:
        if isinstance(item, Image.Image):
            yield item
        elif not isinstance(item, str | os.PathLike):
            raise ZooError(f"Expected a folder, paths or PIL images, not {type(item).__name__}.")
        elif Path(item).expanduser().is_file():
            yield Path(item).expanduser()
        else:
            yield from find_images(item)


def find_labelled(folder: PathLike) -> dict[Path, str]:
    """Map each image under `folder/<class>/` to the name of its class."""
    root = existing_folder(folder)
    paths = find_images(root)
    if loose := [path.name for path in paths if path.parent == root]:
        raise ZooError(
            f"{str(folder)!r} holds images outside any class folder ({listing(loose, 3)}); "
            "put each image in a subfolder named after its class."
        )
    return {path: path.relative_to(root).parts[0] for path in paths}


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def existing_folder(folder: PathLike) -> Path:
    path = Path(folder).expanduser()
    if not path.is_dir():
        state = "is not a folder" if path.exists() else "does not exist"
        raise ZooError(f"{str(folder)!r} {state}; check the path.")
    return path


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # A link back up the tree.
        return
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: entry.name)
    for entry in entries:
        if is_hidden(entry.name):
            continue
        path = folder / entry.name
        if entry.is_dir():
            yield from _walk(path, above | {real})
        elif path.suffix.lower() in EXTENSIONS and (entry.is_file() or entry.is_symlink()):
            yield path
