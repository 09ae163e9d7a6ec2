"""Commands under torchrun."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from arfnet_zoo.system import distributed
from arfnet_zoo.system.progress import log


def shared(command: Callable[..., Any]) -> Callable[..., Any]:
    """Make the processes share a command's work. Only the first prints results and progress."""
    return _in_group()(command)


@contextmanager
def _in_group() -> Iterator[None]:
    with ExitStack() as stack:
        with _native_output_as_errors():  # Gloo may greet there, where the results go.
            stack.enter_context(distributed.process_group())
        if distributed.is_leader():
            yield
            return
        log.setLevel(logging.WARNING)
        with open(os.devnull, "w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
            yield


@contextmanager
def _native_output_as_errors() -> Iterator[None]:
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)
