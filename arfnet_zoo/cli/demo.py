"""`arfnet-zoo demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from arfnet_zoo.cli import options
from arfnet_zoo.report import check_report_path


def command(
    report: Annotated[Path | None, Option(help="Also write the HTML report to this file.")] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train on printed digits, adapt to handwritten ones, and show the accuracy."""
    from arfnet_zoo.benchmark.demo import run_demo

    run_demo(report and check_report_path(report, overwrite=overwrite))
