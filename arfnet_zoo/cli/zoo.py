"""The commands that deal with the zoo and the Hub."""

from typing import Annotated

from rich.console import Console
from rich.table import Table
from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.hub.publishing import check_hub_id
from arfnet_zoo.models.catalogue import PARAMETERS, TRUNKS, source_checkpoints


def list_models() -> None:
    """Show the zoo: each model's classes, size, source and measured accuracy."""
    table = Table("model", "classes", "parameters", "source", "measured accuracy", box=None)
    for name, trunk in TRUNKS.items():
        classes = "1000 (ImageNet)" if trunk["num_classes"] else "yours (--classes)"
        source = trunk["hf_hub_id"].partition("@")[0]
        size = f"{PARAMETERS[name.partition('.')[0]] / 1e6:.1f}M"
        table.add_row(name, classes, size, source, "not measured")
    for name, config in source_checkpoints().items():
        accuracy = ", ".join(f"{on} {value:.1%}" for on, value in config["accuracy"].items())
        size = f"{config['parameters'] / 1e6:.1f}M"
        table.add_row(name, str(config["num_classes"]), size, config["trained_on"], accuracy)
    # Wide enough that no name is ever cut short.
    Console(width=200).print(table)


def publish(
    model: options.Model,
    hub_id: Annotated[str, Argument(metavar="OWNER/NAME", help="The repository to create.")],
    public: Annotated[bool, Option("--public", help="Let anyone download it.")] = False,
    classes: options.Classes = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Upload a model to the Hugging Face Hub, as a private repository."""
    check_hub_id(hub_id)
    loaded = arfnet_zoo.load(model, classes=classes)
    print(arfnet_zoo.publish(loaded, hub_id, private=not public, overwrite=overwrite))
