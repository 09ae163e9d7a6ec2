"""`arfnet-zoo suggest`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.cli.launching import shared
from arfnet_zoo.data.labels import add_questions, listed_paths
from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.system import distributed
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import check_file_output


@shared
def command(
    model: options.Model,
    folder: Annotated[Path, Argument(metavar="DIR", help="Unlabelled images, at any depth.")],
    output: Annotated[
        Path, Option("--output", "-o", help="A CSV file of labels. An existing one is added to.")
    ],
    count: Annotated[int, Option("--count", "-n", min=1, help="How many images to add.")] = 32,
    against: Annotated[
        str | None, Option(metavar="SOURCE", help="Draw an audit where this model differs.")
    ] = None,
    guides: options.Guides = None,
    classes: options.Classes = None,
    seed: options.Seed = 0,
) -> None:
    """List the images most worth labelling, as CSV with the columns path, label and suggestion."""
    if output.suffix.lower() not in (".csv", ".tsv", ".txt"):
        raise ZooError(f"{str(output)!r} is not a table's name; give a .csv file.")
    inputs = [path for name in (model, against) if name and (path := model_path(name))]
    check_file_output(output, overwrite=True, inputs=inputs)
    exists = output.expanduser().is_file()
    asked = arfnet_zoo.suggest(
        arfnet_zoo.load(model, classes=classes),
        folder,
        count=count,
        labels=output if exists else None,
        against=arfnet_zoo.load(against, classes=classes) if against else None,
        passed_over=listed_paths(output, folder) if exists else (),
        guides=options.guide_names(guides),
        seed=seed,
    )
    if not asked:
        print(
            "No image is left on which the two models differ." if against else "No image is left."
        )
    elif distributed.is_leader():
        # An audit shows no answer, which would sway the person who labels it.
        questions = [(p.path, "" if against else p.label) for p in asked if p.path]
        print(
            f"Rows added to {output}: {add_questions(output, questions, folder)}. "
            "Type each image's class in the label column, or (none) if it has none."
        )
