"""Commands under torchrun."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from arfnet_zoo.system import distributed
from arfnet_zoo.system.progress import log


def shared(command: Callable[..., Any]) -> Callable[..., Any]:
    """Make the processes share a command's work. Only the first prints results and progress."""
    return _in_group()(command)


@contextmanager
def _in_group() -> Iterator[None]:
    with distributed.process_group():
        if distributed.is_leader():
            yield
            return
        log.setLevel(logging.WARNING)
        with open(os.devnull, "w", encoding="utf-8") as nowhere, redirect_stdout(nowhere):
            yield
