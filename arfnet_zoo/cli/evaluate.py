"""`arfnet-zoo evaluate`."""

import json
from dataclasses import asdict
from typing import Annotated

from typer import Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared


@shared
def command(
    model: options.Model,
    labelled_dir: options.Labelled,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of a table.")] = False,
    classes: options.Classes = None,
) -> None:
    """Measure accuracy on class folders, which are matched to the model's classes by name."""
    result = arfnet_zoo.evaluate(arfnet_zoo.load(model, classes=classes), labelled_dir)
    if as_json:
        print(json.dumps(asdict(result)))
        return
    for name, accuracy in result.per_class.items():
        print(f"{accuracy:7.1%}  {name}")
    print(
        f"Accuracy {result.accuracy:.1%} on {result.images} images; "
        f"mean per class {result.mean_per_class:.1%}."
    )
