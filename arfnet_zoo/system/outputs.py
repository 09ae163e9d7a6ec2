"""The overwrite rules."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from arfnet_zoo.system.drafts import PREFIX, drafting, is_pinned, locked, workplace
from arfnet_zoo.system.errors import ZooError, explain_full_disk, first_line, listing

PathLike = str | os.PathLike[str]

CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "config.json", "model.safetensors", "README.md"
_ATTACHMENTS = "averages", "examiner", "guide_heads", "learned"
ATTACHED_FILES = {name: f"{name}.safetensors" for name in _ATTACHMENTS}
PROCESSOR_FILE = "preprocessor_config.json"
OPTIONAL_FILES = {PROCESSOR_FILE, *ATTACHED_FILES.values()}
_MODEL_FILES = {CONFIG_FILE, WEIGHTS_FILE, CARD_FILE, *OPTIONAL_FILES}
_LITTER = {".DS_Store", "Thumbs.db", "lost+found"}
_REPORT_MARK = b'<meta name="generator" content="arfnet-zoo">'


def check_model_output(
    output: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] = ()
) -> Path:
    """Refuse an output folder whose replacement could lose anything but an old result."""
    path = _resolved(output, inputs)
    if path.exists() and not path.is_dir():
        raise ZooError(f"{str(output)!r} is a file; give a new or empty folder.")
    names = _contents(path)
    # A writer that was killed while it filled the folder has left the rest in its draft.
    is_model = {CONFIG_FILE, WEIGHTS_FILE} <= names or any(path.glob(f"{PREFIX}*/ready"))
    if others := names - _MODEL_FILES if is_model else names:
        raise ZooError(
            f"{str(output)!r} holds other files ({listing(sorted(others), 3)}); "
            "give a new or empty folder."
        )
    if is_model and not overwrite:
        raise _exists(output)
    return path


def check_file_output(
    output: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] = ()
) -> Path:
    path = _resolved(output, inputs)
    if path.exists() and not path.is_file():
        raise ZooError(f"{str(output)!r} is not an ordinary file; give a file name.")
    if path.exists() and not overwrite:
        raise _exists(output)
    return path


@contextmanager
def atomic(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes `path`'s place.

    A second writer of `path` is refused. So is one that finds, without `overwrite`, that another
    has written there since it checked.
    """

    def check() -> None:
        if not overwrite and (path.is_file() or _contents(path)):
            raise _exists(path)

    remedy = "free some space and try again"
    with explain_full_disk(workplace(path), remedy), drafting(path, CONFIG_FILE) as draft:
        check()
        yield draft
        check()


def held(folder: Path) -> AbstractContextManager[bool]:
    """Lock one of our own folders, and yield whether that worked. A kill frees the lock."""
    return locked(folder / ".arfnet-zoo.lock")


def resume_folder(output: Path) -> Path:
    """Beside the output, or inside one such as a volume, which outlives its container."""
    if is_pinned(output) and output.is_dir():
        return output / f"{PREFIX}resume"
    return output.with_name(f".{output.name}.resume")


def report_beside(folder: Path) -> Path:
    """Where the command puts the report on a model."""
    return folder.parent / f"{folder.name}.report.html"


def is_report(path: Path, fingerprint: str = "") -> bool:
    """Whether the file is one of our reports, and on the adaptation with this fingerprint."""
    head = first_bytes(path, 512)
    return _REPORT_MARK in head and fingerprint.encode() in head


def first_bytes(path: Path, count: int) -> bytes:
    if not path.is_file() or not os.access(path, os.R_OK):
        return b""
    with path.open("rb") as file:
        return file.read(count)


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    dense = {
        key: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
    try:
        save_file(dense, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise ZooError(f"Saving failed ({first_line(error)}); check the free space.") from error


def _contents(folder: Path) -> set[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return {name for name in names if name not in _LITTER and not name.startswith(PREFIX)}


def _resolved(output: PathLike, inputs: Iterable[PathLike]) -> Path:
    path = Path(output).expanduser().resolve()
    for source in (Path(source).expanduser() for source in inputs):
        if source.exists() and any(
            p.exists() and p.samefile(source) for p in (path, *path.parents)
        ):
            raise ZooError(
                f"{str(output)!r} would overwrite or add to the input {str(source)!r}; "
                "choose another output."
            )
    place = path if is_pinned(path) else next(p for p in path.parents if p.exists())
    if not os.access(place, os.W_OK) or (place != path and not place.is_dir()):
        raise ZooError(f"Cannot write in {str(place)!r}; choose another output.")
    return path


def _exists(output: PathLike) -> ZooError:
    return ZooError(f"{str(output)!r} already exists; choose another output or pass --overwrite.")
