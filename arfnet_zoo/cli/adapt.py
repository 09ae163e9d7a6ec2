"""`arfnet-zoo adapt`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.cli.outputs import check_output, report_draft
from arfnet_zoo.report import Subject
from arfnet_zoo.system.outputs import report_beside


@shared
def command(
    model: options.Model,
    folder: Annotated[Path, Argument(metavar="DIR", help="Unlabelled images, at any depth.")],
    output: options.ModelOutput,
    method: Annotated[str, Option(help="auto, arfnet, cin or shot.")] = "auto",
    epochs: options.Epochs = None,
    guides: options.Guides = None,
    classes: options.Classes = None,
    labels: Annotated[
        Path | None, Option(help="A CSV file or class folders to learn from; see suggest.")
    ] = None,
    check: Annotated[
        Path | None, Option(help="Other labels, to test with. If they show harm, MODEL is kept.")
    ] = None,
    report: Annotated[bool, Option(help="Write OUTPUT.report.html beside the model.")] = True,
    preset: options.Preset = None,
    freeze: options.Freeze = None,
    averages: options.Averages = True,
    false_alarms: options.FalseAlarms = None,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Adapt a model to a folder of unlabelled images."""
    path = check_output(output, model, overwrite)
    report_path = report_beside(path) if report else None
    settings = options.settings(
        assignments,
        method=method,
        guides=options.guide_names(guides),
        labels=labels,
        check=check,
        subject=Subject(model, folder, str(output), classes),
        preset=preset,
        epochs=epochs,
        freeze=freeze,
        averages=averages,
        false_alarms=false_alarms,
        seed=seed,
    )
    if "report" in settings:  # From --set.
        report_path = Path(settings.pop("report"))
    with report_draft(report_path, overwrite) as draft, arfnet_zoo.resumable(output):
        loaded = arfnet_zoo.load(model, classes=classes)
        arfnet_zoo.adapt(loaded, folder, report=draft, **settings)
        arfnet_zoo.save(loaded, output, overwrite=overwrite)
    print(f"{loaded.adaptation}\nSaved in {output}")
    if report_path:
        print(f"Report: {report_path}")
