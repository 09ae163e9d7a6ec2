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
from arfnet_zoo.inference.drift import Tally
from arfnet_zoo.inference.familiarity import require_averages
from arfnet_zoo.inference.predicting import stream_predictions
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
        bool, Option("--details", help="Add the columns runner_up, runner_up_score and unfamiliar.")
    ] = False,
    sort_into: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also copy the images into class folders here.")
    ] = None,
    min_score: Annotated[
        float, Option(min=0, max=1, help="With --sort-into, set apart images that score less.")
    ] = 0.7,
    fail_on_drift: Annotated[
        bool, Option("--fail-on-drift", help="Exit with 3 if it is time to adapt again.")
    ] = False,
    classes: options.Classes = None,
    overwrite: options.Overwrite = False,
) -> int:
    """Classify images, as CSV with the columns path, label and score."""
    inputs = [path for path in (*images, model_path(model)) if path]
    path = None
    if output is not None and distributed.is_leader():
        others = [path for path in (model_path(model), classes and Path(classes)) if path]
        path = _check_table(output, overwrite, [*filter(Path.is_file, images), *others])
    loaded = arfnet_zoo.load(model, classes=classes)
    if fail_on_drift:
        require_averages(loaded, "--fail-on-drift")
    tally = Tally(loaded)
    stream = tally.counting(stream_predictions(loaded, images))
    if sort_into is not None and distributed.is_leader():
        stream = Sorter(sort_into, arfnet_zoo.class_names(loaded), min_score, inputs).sort(stream)
    if path is None:
        write_predictions(stream, csv_stream(), details)
    else:
        with atomic(path, overwrite=overwrite) as draft:
            with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                count = write_predictions(stream, file, details)
            mark_if_not_ascii(draft)
        log.info("Wrote %d predictions to %s", count, output)
    drift = tally.drift()
    if drift and (drift.images > 1 or any(map(Path.is_dir, images))):
        log.info("%s", drift)
    return options.BAD_NEWS if fail_on_drift and drift and drift.adapt_again else 0


def _check_table(output: Path, overwrite: bool, inputs: list[Path]) -> Path:
    if output.suffix.lower() in EXTENSIONS:
        raise ZooError(f"{str(output)!r} is an image's name; give a .csv file.")
    path = check_file_output(output, overwrite=overwrite, inputs=inputs)
    if not is_replaceable(path):
        raise ZooError(f"{str(output)!r} exists and is not a CSV file; choose another output.")
    return path
