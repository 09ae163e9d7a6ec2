"""`arfnet-zoo train`."""

from typing import Annotated

from typer import Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.cli.outputs import check_output
from arfnet_zoo.system.errors import listing


@shared
def command(
    model: options.Model,
    labelled: options.Labelled,
    output: options.ModelOutput,
    epochs: options.Epochs = None,
    freeze: options.Freeze = None,
    guides: options.Guides = None,
    input_size: Annotated[int | None, Option(help="The side of the input, in pixels.")] = None,
    examiner: Annotated[
        bool, Option("--examiner", help="Also train an examiner for --method cin.")
    ] = False,
    drop_classes: Annotated[
        bool, Option("--drop-classes", help="Allow labels that lack some of the model's classes.")
    ] = False,
    averages: options.Averages = True,
    false_alarms: options.FalseAlarms = None,
    seed: options.Seed = 0,
    assignments: options.Settings = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a source model on class folders or a CSV file of labels."""
    check_output(output, model, overwrite)
    settings = options.settings(
        assignments,
        epochs=epochs,
        freeze=freeze,
        guides=options.guide_names(guides),
        averages=averages,
        false_alarms=false_alarms,
        seed=seed,
        examiner=examiner,
        drop_classes=drop_classes,
    )
    loaded = arfnet_zoo.load(model, input_size=input_size)
    with arfnet_zoo.resumable(output):
        arfnet_zoo.train(loaded, labelled, **settings)
        arfnet_zoo.save(loaded, output, overwrite=overwrite)
    names = arfnet_zoo.class_names(loaded)
    print(f"Saved a model of {len(names)} classes in {output}: {listing(names)}")
