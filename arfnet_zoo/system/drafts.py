"""Writing that either completes or leaves what was there, by one job at a time."""

import ctypes
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from arfnet_zoo.system.errors import ZooError

# Starts the name of everything that we keep beside or inside an output while it is written.
PREFIX = ".arfnet-zoo-"
_MOUNTS = Path("/proc/self/mountinfo")
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def is_pinned(path: Path) -> bool:
    """Whether `path` must be written in place, since nothing can be renamed over it."""
    if not path.exists():
        return False
    if _is_mount(path):
        return True
    return path.is_dir() and (path.samefile(os.curdir) or not os.access(path.parent, os.W_OK))


def workplace(path: Path) -> Path:
    """The folder that holds the drafts of `path`."""
    if not is_pinned(path):
        return path.parent
    return path if path.is_dir() else Path(tempfile.gettempdir())


@contextmanager
def locked(file: Path) -> Iterator[bool]:
    """Take a lock, and yield whether that worked. A kill frees it."""
    lock = FileLock(file, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked
    finally:
        if lock.is_locked:
            with suppress(OSError):  # Windows cannot delete an open file.
                file.unlink()
        lock.release()


@contextmanager
def drafting(path: Path, marker: str) -> Iterator[Path]:
    """Yield a private path to write at; on success, what is there takes `path`'s place.

    `marker` is the file without which a folder is not read.
    """
    place = workplace(path)
    place.mkdir(parents=True, exist_ok=True)
    stem = f"{PREFIX}{zlib.crc32(os.fsencode(path.name)):08x}"
    with locked(place / f"{stem}.lock") as ours:
        if not ours:
            raise ZooError(f"Another job is writing {str(path)!r}; wait, or choose another output.")
        for left in place.glob(f"{stem}-*"):
            with suppress(OSError):
                _clear(left, path, marker)
        holder = Path(tempfile.mkdtemp(prefix=f"{stem}-", dir=place))
        try:
            draft = holder / "draft" / path.name
            draft.parent.mkdir()
            yield draft
            _prepare(draft, path)
            if place == path:
                draft.rename(holder / "ready")
                _fill(holder / "ready", path, marker)
            elif is_pinned(path):
                shutil.copyfile(draft, path)
            elif path.is_dir():
                _swap_folders(draft, path, holder / "old")
            else:
                draft.replace(path)
        finally:
            _clear(holder, path, marker)


def _prepare(draft: Path, path: Path) -> None:
    """Put the draft on the disk, and make each part of it as private as what it replaces."""
    for file in draft.iterdir() if draft.is_dir() else [draft]:
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
        if draft.is_dir() and path.is_dir():
            # A file that is new to the folder follows one of its type.
            like = [*path.glob(file.name), *path.glob(f"[!.]*{file.suffix}")]
            if like:
                _copy_access(like[0], file)
    if path.is_file() or (path.is_dir() and not is_pinned(path)):
        _copy_access(path, draft)


def _copy_access(old: Path, new: Path) -> None:
    if sys.platform != "win32":
        for owner in (-1, old.stat().st_uid):  # The group can often be kept when the owner cannot.
            with suppress(OSError):
                os.chown(new, owner, old.stat().st_gid)
    shutil.copymode(old, new)


def _fill(ready: Path, folder: Path, marker: str) -> None:
    """Move files in. The marker is absent meanwhile, so old and new are never read as one."""
    if (ready / marker).exists():
        (folder / marker).unlink(missing_ok=True)
        for file in sorted(ready.iterdir(), key=lambda file: file.name == marker):
            file.replace(folder / file.name)


def _swap_folders(new: Path, path: Path, old: Path) -> None:
    if sys.platform == "linux" and (swap := getattr(ctypes.CDLL(None), "renameat2", None)):
        if swap(_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(path), _RENAME_EXCHANGE) == 0:
            return
    path.rename(old)
    new.rename(path)


def _clear(holder: Path, path: Path, marker: str) -> None:
    """Remove a draft's folder, after finishing or undoing a replacement that was cut off."""
    if holder.parent == path:
        _fill(holder / "ready", path, marker)
    elif (holder / "old").exists() and not path.exists():
        (holder / "old").rename(path)
    shutil.rmtree(holder, ignore_errors=True)


def _is_mount(path: Path) -> bool:
    if not _MOUNTS.exists():
        return os.path.ismount(path)
    # `ismount` misses a bind mount from the same file system, which a container's volume can be.
    spelled = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % match[0][0], bytes(path))
    return any(line.split(b" ")[4] == spelled for line in _MOUNTS.read_bytes().splitlines())
