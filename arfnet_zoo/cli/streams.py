"""The command's standard output and standard error."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO, cast

from arfnet_zoo.system.terminal import printable_lines


class _AsText:
    """A stream on which no file or class name can act as an escape code."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        return self.stream.write(printable_lines(text))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)


@contextmanager
def safe_streams() -> Iterator[None]:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would write a file or a pipe in a code page that lacks most characters.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    with redirect_stdout(cast(TextIO, _AsText(sys.stdout))):
        yield


def csv_stream() -> TextIO:
    """Standard output. A program that reads it needs each path exactly as it is."""
    stream = getattr(sys.stdout, "stream", sys.stdout)
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(newline="")
    return sys.stdout if stream.isatty() else stream
