"""Checking a command's output before its work starts."""

from pathlib import Path

from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.system import distributed
from arfnet_zoo.system.outputs import check_model_output


def check_output(output: Path, model: str, overwrite: bool) -> Path:
    if not distributed.is_leader():
        return output.absolute()
    folder = model_path(model)
    return check_model_output(output, overwrite=overwrite, inputs=[folder] if folder else [])
