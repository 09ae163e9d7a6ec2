"""`arfnet-zoo predict`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.cli.streams import csv_stream
from arfnet_zoo.data.files import EXTENSIONS
from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.inference.predicting import stream_predictions
from arfnet_zoo.inference.spreadsheet import is_replaceable, mark_if_not_ascii, write_predictions
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, check_file_output
from arfnet_zoo.system.progress import log


@shared
def command(
    model: options.Model,
    images: Annotated[list[Path], Argument(metavar="DIR_OR_FILES...", help="What to classify.")],
    output: Annotated[
        Path | None, Option("--output", "-o", help="A CSV file. [default: standard output]")
    ] = None,
    classes: options.Classes = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Classify images, as CSV with the columns path, label and score."""
    if output is None or not distributed.is_leader():
        write_predictions(
            stream_predictions(arfnet_zoo.load(model, classes=classes), images), csv_stream()
        )
        return
    if output.suffix.lower() in EXTENSIONS:
        raise ZooError(f"{str(output)!r} is an image's name; give a .csv file.")
    inputs = [path for path in images if path.is_file()]
    inputs += [path for path in (model_path(model), classes and Path(classes)) if path]
    path = check_file_output(output, overwrite=overwrite, inputs=inputs)
    if not is_replaceable(path):
        raise ZooError(f"{str(output)!r} exists and is not a CSV file; choose another output.")
    with atomic(path, overwrite=overwrite) as draft:
        predictions = stream_predictions(arfnet_zoo.load(model, classes=classes), images)
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            count = write_predictions(predictions, file)
        mark_if_not_ascii(draft)
    log.info("Wrote %d predictions to %s", count, output)
