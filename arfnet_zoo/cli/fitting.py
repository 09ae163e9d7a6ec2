"""The commands that make a model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo import group
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.outputs import check_model_output


def demo(
    report: Annotated[Path | None, Option(help="Also write the HTML report to this file.")] = None,
) -> None:
    """Train on printed digits, adapt to handwritten ones, and show the accuracy."""
    from arfnet_zoo.demo import run_demo

    run_demo(report)


@shared
def train(
    model: options.Model,
    labelled_dir: options.Labelled,
    output: options.ModelOutput,
    epochs: options.Epochs = None,
    freeze: options.Freeze = None,
    input_size: Annotated[int | None, Option(help="The side of the input, in pixels.")] = None,
    examiner: Annotated[
        bool, Option("--examiner", help="Also train an examiner for --method cin.")
    ] = False,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a source model on class folders."""
    _check_output(output, model, overwrite)
    settings = options.settings(
        assignments, epochs=epochs, freeze=freeze, seed=seed, examiner=examiner
    )
    loaded = arfnet_zoo.load(model, input_size=input_size)
    with arfnet_zoo.resumable(output):
        arfnet_zoo.train(loaded, labelled_dir, **settings)
        arfnet_zoo.save(loaded, output, overwrite=overwrite)
    print(f"Saved a model of {len(arfnet_zoo.class_names(loaded))} classes in {output}")


@shared
def adapt(
    model: options.Model,
    folder: Annotated[Path, Argument(metavar="DIR", help="Unlabelled images, at any depth.")],
    output: options.ModelOutput,
    method: Annotated[str, Option(help="auto, arfnet, cin or shot.")] = "auto",
    epochs: options.Epochs = None,
    guides: Annotated[
        str | None, Option(metavar="A,B|none", help="Frozen models to consult: dinov2, clip.")
    ] = None,
    classes: options.Classes = None,
    check: Annotated[
        Path | None, Option(help="Class folders to measure accuracy on; never trained on.")
    ] = None,
    report: Annotated[bool, Option(help="Write OUTPUT.report.html beside the model.")] = True,
    preset: options.Preset = None,
    freeze: options.Freeze = None,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Adapt a model to a folder of unlabelled images."""
    path = _check_output(output, model, overwrite)
    report_path = path.with_name(f"{path.name}.report.html") if report else None
    settings = options.settings(
        assignments,
        method=method,
        guides=options.guide_names(guides),
        check=check,
        report=report_path,
        preset=preset,
        epochs=epochs,
        freeze=freeze,
        seed=seed,
    )
    loaded = arfnet_zoo.load(model, classes=classes)
    with arfnet_zoo.resumable(output):
        arfnet_zoo.adapt(loaded, folder, **settings)
        arfnet_zoo.save(loaded, output, overwrite=overwrite)
    print(f"{loaded.adaptation}\nSaved in {output}")
    if report:
        print(f"Report: {report_path}")


def _check_output(output: Path, model: str, overwrite: bool) -> Path:
    if not group.is_leader():
        return output.absolute()
    folder = model_path(model)
    return check_model_output(output, overwrite=overwrite, inputs=[folder] if folder else [])
