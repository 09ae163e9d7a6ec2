"""`arfnet-zoo distill`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.adaptation.distilling import DEFAULT_STUDENT
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.cli.outputs import check_output


@shared
def command(
    model: options.Model,
    folder: Annotated[Path, Argument(metavar="DIR", help="Unlabelled images, at any depth.")],
    output: options.ModelOutput,
    student: Annotated[str, Option(help="A timm name, or a saved timm model.")] = DEFAULT_STUDENT,
    labels: Annotated[
        Path | None, Option(help="A CSV file or class folders to learn from.")
    ] = None,
    epochs: options.Epochs = None,
    guides: options.Guides = None,
    classes: options.Classes = None,
    averages: options.Averages = True,
    false_alarms: options.FalseAlarms = None,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Teach a small, fast model what an adapted one makes of a folder."""
    for source in (model, student):
        check_output(output, source, overwrite)
    settings = options.settings(
        assignments,
        student=student,
        labels=labels,
        epochs=epochs,
        guides=options.guide_names(guides),
        averages=averages,
        false_alarms=false_alarms,
        seed=seed,
    )
    with arfnet_zoo.resumable(output):
        small = arfnet_zoo.distill(arfnet_zoo.load(model, classes=classes), folder, **settings)
        arfnet_zoo.save(small, output, overwrite=overwrite)
    print(f"{small.adaptation}\nSaved in {output}")
