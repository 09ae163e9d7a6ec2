"""`arfnet-zoo predict`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.cli.streams import csv_stream
from arfnet_zoo.data.files import EXTENSIONS
from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.inference.predicting import Prediction, stream_predictions
from arfnet_zoo.inference.sorting import Sorter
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
    details: Annotated[
        bool, Option("--details", help="Add the columns runner_up and runner_up_score.")
    ] = False,
    sort_into: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also copy the images into class folders here.")
    ] = None,
    min_score: Annotated[
        float, Option(min=0, max=1, help="With --sort-into, set apart images that score less.")
    ] = 0.7,
    classes: options.Classes = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Classify images, as CSV with the columns path, label and score."""

    def predictions() -> Iterator[Prediction]:
        loaded = arfnet_zoo.load(model, classes=classes)
        stream = stream_predictions(loaded, images)
        if sort_into is None or not distributed.is_leader():
            return stream
        inputs = [path for path in (*images, model_path(model)) if path]
        return Sorter(sort_into, arfnet_zoo.class_names(loaded), min_score, inputs).sort(stream)

    if output is None or not distributed.is_leader():
        write_predictions(predictions(), csv_stream(), details)
        return
    if output.suffix.lower() in EXTENSIONS:
        raise ZooError(f"{str(output)!r} is an image's name; give a .csv file.")
    inputs = [path for path in images if path.is_file()]
    inputs += [path for path in (model_path(model), classes and Path(classes)) if path]
    path = check_file_output(output, overwrite=overwrite, inputs=inputs)
    if not is_replaceable(path):
        raise ZooError(f"{str(output)!r} exists and is not a CSV file; choose another output.")
    with atomic(path, overwrite=overwrite) as draft:
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            count = write_predictions(predictions(), file, details)
        mark_if_not_ascii(draft)
    log.info("Wrote %d predictions to %s", count, output)
