"""`arfnet-zoo demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def command(
    report: Annotated[Path | None, Option(help="Also write the HTML report to this file.")] = None,
) -> None:
    """Train on printed digits, adapt to handwritten ones, and show the accuracy."""
    from arfnet_zoo.benchmark.demo import run_demo

    run_demo(report)
