"""`arfnet-zoo evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared

_OF_THE_FOLDER = (
    "accuracy",
    "mean_per_class",
    "per_class",
    "interval",
    "against_accuracy",
    "against_interval",
    "against_per_class",
)


@shared
def command(
    model: options.Model,
    labelled: options.Labelled,
    against: Annotated[
        str | None, Option(metavar="SOURCE", help="A model to compare with, for a verdict.")
    ] = None,
    unknowns: Annotated[
        Path | None, Option(metavar="DIR", help="Images of no class, to count those flagged.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    classes: options.Classes = None,
) -> int:
    """Measure accuracy on labelled images. With --against, exit with 3 if MODEL is worse."""
    loaded = arfnet_zoo.load(model, classes=classes)
    other = None if against is None else arfnet_zoo.load(against, classes=classes)
    result = arfnet_zoo.evaluate(loaded, labelled, against=other, unknowns=unknowns)
    unmeasured = dict.fromkeys(_OF_THE_FOLDER if result.is_audit else ())
    print(json.dumps(asdict(result) | unmeasured) if as_json else result)
    return options.BAD_NEWS if result.verdict == "worse" else 0
