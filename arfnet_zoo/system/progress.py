"""Progress bars and notices, all on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeRemainingColumn

from arfnet_zoo.system import distributed
from arfnet_zoo.system.terminal import printable

log = logging.getLogger("arfnet_zoo")

_SECONDS_BETWEEN_LINES = 10


def _as_text(record: logging.LogRecord) -> bool:
    """Notices quote file and class names, and whichever handler gets them may show them."""
    record.msg, record.args = printable(record.getMessage()), ()
    return True


log.addFilter(_as_text)


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar; without a terminal, log a line now and then."""
    console = Console(stderr=True)
    live = (console.is_terminal or console.is_jupyter) and distributed.is_leader()
    text, bar, *_ = Progress.get_default_columns()
    columns = text, bar, MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True)
    shown = Progress(*columns, console=console, disable=not live, redirect_stdout=False)
    task = shown.add_task(title, total=total)
    started = logged = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        shown.advance(task, count)
        now = time.monotonic()
        if live or now - logged < _SECONDS_BETWEEN_LINES:
            return
        logged = now
        if total and done:
            left = timedelta(seconds=round((now - started) * (total - done) / done))
            log.info("%s: %d of %d, %s left", title, done, total, left)
        else:
            log.info("%s: %d", title, done)

    if live:
        with shown:
            yield advance
    else:
        log.info("%s", title)
        yield advance
