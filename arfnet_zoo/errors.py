"""The exceptions that report a user's mistake."""

from collections.abc import Iterable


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
