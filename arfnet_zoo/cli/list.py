"""`arfnet-zoo list`."""

from rich.console import Console
from rich.table import Table

from arfnet_zoo.models.catalogue import PARAMETERS, TRUNKS, source_checkpoints


def command() -> None:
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
    Console(width=200, color_system=None).print(table)
