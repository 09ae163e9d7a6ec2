"""`arfnet-zoo publish`."""

from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.hub.publishing import check_hub_id


def command(
    model: options.Model,
    hub_id: Annotated[str, Argument(metavar="OWNER/NAME", help="The repository to create.")],
    public: Annotated[bool, Option("--public", help="Let anyone download it.")] = False,
    averages: options.Averages = True,
    classes: options.Classes = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Upload a model to the Hugging Face Hub, as a private repository."""
    check_hub_id(hub_id)
    loaded = arfnet_zoo.load(model, classes=classes)
    url = arfnet_zoo.publish(
        loaded, hub_id, private=not public, averages=averages, overwrite=overwrite
    )
    print(url)
