"""The exceptions that report a user's mistake."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_GPU_FULL = re.compile(r"(CUDA|HIP|MPS|XPU)\b.* out of memory|_STATUS_ALLOC_FAILED")


class ZooError(ValueError):
    """Something the caller can put right. The message is one line: the cause, then the remedy."""


class ImageError(ZooError):
    """An image cannot be read."""


class ImageTooLargeError(ImageError):
    """An image has more pixels than the limit."""


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names for a message and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def first_line(error: BaseException) -> str:
    """What a library's exception says, short enough to quote."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


@contextmanager
def explain_full_gpu() -> Iterator[None]:
    """Name a lack of GPU memory, even where it was first taken for another fault."""
    try:
        yield
    except (RuntimeError, ZooError) as error:
        cause = error.__cause__ if isinstance(error, ZooError) else error
        if not isinstance(cause, RuntimeError) or not _GPU_FULL.search(str(cause)):
            raise
        raise ZooError(
            "The GPU ran out of memory; close other programs on it, train with a smaller "
            "batch_size or --freeze 3, or set ARFNET_ZOO_DEVICE=cpu."
        ) from cause


@contextmanager
def explain_full_disk(folder: object, remedy: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ZooError(f"The disk at {str(folder)!r} is full; {remedy}.") from error
