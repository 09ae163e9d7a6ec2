"""Finding image files, with or without class folders."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image
from torch import Tensor

from arfnet_zoo.data.decode import looks_like_image
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import PathLike
from arfnet_zoo.system.progress import log

# fmt: off
EXTENSIONS = frozenset({
    ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif",
    ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif", ".hif",
})
# Archivers and file servers fill these with thumbnails, deleted files and copies.
_SYSTEM_NAMES = frozenset({
    "__macosx", "__pycache__", "@eadir", "@recycle", "@recently-snapshot", "#recycle", "#snapshot",
    "$recycle.bin", "system volume information", "lost+found", "thumbs.db", "desktop.ini",
})
# fmt: on
# Unlike ".txt", the ".15" of "scan 10.15" says nothing about the content.
_OTHER_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,3}", re.I)
_SPLIT = re.compile(
    r"(.+[ _-])?((?P<train>train(ing)?)|(?P<val>val(id(ate|ation)?)?|dev|eval(uation)?)|"
    r"(?P<test>test(ing)?|hold[ _-]?out))([ _-]?(set|data(set)?|images|imgs|split|dir|\d+))?",
    re.I,
)

# A tensor holds the `[H, W, 3]` pixels of an image that came prepared for the model.
Item = Path | Image.Image | bytes | Tensor
Items = PathLike | Image.Image | Iterable[PathLike | Image.Image]


def find_images(folder: PathLike) -> list[Path]:
    """Every image under a folder, at any depth, in name order."""
    found: list[Path] = []
    others: list[Path] = []
    for path in walk(existing_folder(folder)):
        (found if _is_image(path) else others).append(path)
    if others:
        names = listing((path.name for path in others), 3)
        _warn(f"Passed over {len(others)} files that are not in a supported image format: {names}.")
    if not found:
        raise ZooError(f"No images in {str(folder)!r}; give a folder of JPEG, PNG or like files.")
    return found


def expand(items: Items) -> Iterator[Path | Image.Image]:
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


def find_labelled(folder: PathLike, *, allow_empty: bool = True) -> dict[Path, str]:
    """Map each image under `folder/<class>/` to the name of its class."""
    root = existing_folder(folder)
    paths = find_images(root)
    _refuse_splits(root, paths)
    if loose := [path.name for path in paths if path.parent == root]:
        raise ZooError(
            f"{str(folder)!r} holds images outside any class folder ({listing(loose, 3)}); "
            "put each image in a subfolder named after its class."
        )
    labelled = {path: path.relative_to(root).parts[0] for path in paths}
    classes = {path.name for path in root.iterdir() if path.is_dir() and not is_hidden(path.name)}
    if empty := sorted(classes - set(labelled.values())):
        cause = f"The class folder {listing(empty, 20)} has no images"
        if not allow_empty:
            raise ZooError(f"{cause}; add some, or remove it from {str(folder)!r}.")
        _warn(f"{cause}.")
    return labelled


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def existing_folder(folder: PathLike) -> Path:
    path = Path(folder).expanduser()
    if not path.is_dir():
        state = "is not a folder" if path.exists() else "does not exist"
        raise ZooError(f"{str(folder)!r} {state}; check the path.")
    return path


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under a folder that is not hidden, in name order."""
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
            yield from walk(path, above | {real})
        elif entry.is_file() or entry.is_symlink():
            yield path


def _is_image(path: Path) -> bool:
    if path.suffix.lower() in EXTENSIONS:
        return True
    return not _OTHER_EXTENSION.fullmatch(path.suffix) and path.is_file() and looks_like_image(path)


def _refuse_splits(root: Path, paths: list[Path]) -> None:
    """One folder named "train" or "valid" among others is a class; several are splits."""
    folders = {path.parent for path in paths} - {root}
    places = {folder.relative_to(root).parts for folder in folders}
    tops = sorted({place[0] for place in places})
    matches = [match for name in tops if (match := _SPLIT.fullmatch(name))]
    kinds = [kind for kind in ("train", "val", "test") if any(match[kind] for match in matches)]
    nested = any(len(place) > 1 and _SPLIT.fullmatch(place[0]) for place in places)
    if (len(kinds) > 1 and (nested or len(matches) == len(tops))) or (
        nested and len(tops) == 1 and kinds == ["train"]
    ):
        first = next(match[0] for match in matches if match[kinds[0]])
        raise ZooError(
            f"{str(root)!r} holds a data set's splits ({listing(m[0] for m in matches)}), not "
            f"classes; give one split's folder, such as {str(root / first)!r}."
        )


def _warn(message: str) -> None:
    if distributed.is_leader():
        log.warning("%s", message)
