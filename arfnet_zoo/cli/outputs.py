"""Checking a command's output before its work starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.report import check_report_path
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, check_model_output, is_report, report_beside


def check_output(output: Path, model: str, overwrite: bool) -> Path:
    if not distributed.is_leader():
        return output.absolute()
    folder = model_path(model)
    path = check_model_output(output, overwrite=overwrite, inputs=[folder] if folder else [])
    if is_report(report := report_beside(path)) and not overwrite:
        raise ZooError(
            f"{str(report)!r} is on an earlier model; choose another output or pass --overwrite."
        )
    return path


def check_report(path: Path, overwrite: bool, remedy: str) -> Path:
    if path.parent.exists() and not os.access(path.parent, os.W_OK):
        raise ZooError(f"Cannot write the report in {str(path.parent)!r}; {remedy}.")
    return check_report_path(path, overwrite=overwrite)


@contextmanager
def report_draft(path: Path | None, overwrite: bool) -> Iterator[Path | None]:
    """Where to write a report that must appear only if its model is saved."""
    if path is None or not distributed.is_leader():
        yield path
        return
    remedy = "give a subfolder as the output, or pass --no-report"
    with atomic(check_report(path, overwrite, remedy), overwrite=overwrite) as draft:
        yield draft
