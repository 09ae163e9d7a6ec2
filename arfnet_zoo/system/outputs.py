"""The overwrite rules, and writing that either completes or leaves what was there."""

import ctypes
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from arfnet_zoo.system.errors import ZooError, explain_full_disk, first_line, listing

PathLike = str | os.PathLike[str]

CONFIG_FILE, WEIGHTS_FILE, CARD_FILE = "config.json", "model.safetensors", "README.md"
EXAMINER_FILE = "examiner.safetensors"
_MODEL_FILES = {CONFIG_FILE, WEIGHTS_FILE, CARD_FILE, EXAMINER_FILE}
_DESKTOP_LITTER = {".DS_Store", "Thumbs.db"}
_LOCK_FILE = ".arfnet-zoo.lock"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_model_output(
    output: PathLike, *, overwrite: bool, inputs: Iterable[PathLike] = ()
) -> Path:
    """Refuse an output folder whose replacement could lose anything but an old result."""
    path = _resolved(output, inputs)
    if path.exists() and not path.is_dir():
        raise ZooError(f"{str(output)!r} is a file; give a new or empty folder.")
    names = {entry.name for entry in path.iterdir()} - _DESKTOP_LITTER if path.exists() else set()
    is_model = {CONFIG_FILE, WEIGHTS_FILE} <= names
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
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or folder at; on success it takes `path`'s place in one step."""
    with explain_full_disk(path.parent, "free some space and try again"), _holder(path) as holder:
        draft = holder / path.name
        yield draft
        for file in draft.iterdir() if draft.is_dir() else [draft]:
            with file.open("rb+") as handle:
                os.fsync(handle.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        if path.is_dir():
            _swap_folders(draft, path)
        else:
            draft.replace(path)


@contextmanager
def held(folder: Path) -> Iterator[bool]:
    """Lock one of our own folders, and yield whether that worked. A kill frees the lock."""
    lock = FileLock(folder / _LOCK_FILE, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        lock.release()


def write_tensors(tensors: dict[str, Tensor], path: Path) -> None:
    dense = {
        key: value.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in tensors.items()
    }
    try:
        save_file(dense, path, metadata={"format": "pt"})
    except SafetensorError as error:
        raise ZooError(f"Saving failed ({first_line(error)}); check the free space.") from error


@contextmanager
def _holder(path: Path) -> Iterator[Path]:
    """A private folder beside `path`. Any that a killed writer of `path` left is cleared first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".arfnet-zoo-{zlib.crc32(os.fsencode(path.name)):08x}-"
    for left in path.parent.glob(f"{prefix}*"):
        with suppress(OSError), held(left) as abandoned:
            if abandoned:
                _put_back(left, path)
                shutil.rmtree(left)
    holder = Path(tempfile.mkdtemp(prefix=prefix, dir=path.parent))
    try:
        with held(holder):
            yield holder
    finally:
        _put_back(holder, path)
        shutil.rmtree(holder, ignore_errors=True)


def _put_back(holder: Path, path: Path) -> None:
    """Undo a swap of folders that was cut off between its two renames."""
    if (old := holder / f"{path.name}.old").exists() and not path.exists():
        old.rename(path)


def _swap_folders(new: Path, path: Path) -> None:
    if sys.platform == "linux" and (swap := getattr(ctypes.CDLL(None), "renameat2", None)):
        if swap(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(path), _RENAME_EXCHANGE) == 0:
            return
    path.rename(new.with_name(f"{new.name}.old"))
    new.rename(path)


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
    parent = next(parent for parent in path.parents if parent.exists()) if path.parents else path
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise ZooError(f"Cannot write in {str(parent)!r}; choose another output.")
    return path


def _exists(output: PathLike) -> ZooError:
    return ZooError(f"{str(output)!r} already exists; choose another output or pass --overwrite.")
