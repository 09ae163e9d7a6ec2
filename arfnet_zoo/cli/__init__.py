"""The `arfnet-zoo` command. Results go to standard output and progress to standard error."""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, Any, NoReturn

import typer

from arfnet_zoo import __version__
from arfnet_zoo.cli.streams import safe_streams
from arfnet_zoo.data.limits import raise_pillow_limit
from arfnet_zoo.system.errors import ZooError, explain_full_gpu
from arfnet_zoo.system.process import tune_process
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.terminal import printable

# Each is a module of this package, with a function `command`.
VERBS = (
    "demo",
    "list",
    "import",
    "train",
    "adapt",
    "suggest",
    "review",
    "distill",
    "predict",
    "evaluate",
    "serve",
    "export",
    "publish",
    "benchmark",
)

# Typer exports only this subclass of the error for an unknown or missing option.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Adapt image classifiers to unlabelled images of a new kind.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for verb in VERBS:
    app.command(verb)(import_module(f"{__name__}.{verb}").command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"arfnet-zoo {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version and exit.")
    ] = False,
) -> None:
    pass


class _StandardError(logging.Handler):
    """Looks the stream up each time, so that notices go above a live progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the process's own command line or, leaving the process untuned, the given one."""
    if arguments is None:
        tune_process()
        raise_pillow_limit()
    if not (sys.argv[1:] if arguments is None else arguments):
        arguments = ["--help"]
    handler = _StandardError()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with safe_streams(), explain_full_gpu():
            # On Windows, Typer expands wildcards only if it reads the command line itself.
            status = app(arguments, prog_name="arfnet-zoo", standalone_mode=False)
    except _UsageError as error:
        _fail(f"{error.format_message()} See --help.", 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 1
    except (ZooError, OSError) as error:
        _fail(str(error), 1)
    finally:
        log.removeHandler(handler)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    print("Error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
