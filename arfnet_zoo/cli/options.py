"""Arguments that several commands share."""

import ast
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from arfnet_zoo.guides.registry import DEFAULT_GUIDES, GUIDES
from arfnet_zoo.system.errors import ZooError

# The exit status of a command that worked and found a problem. 1 and 2 report a mistake.
BAD_NEWS = 3

Model = Annotated[str, Argument(help="A zoo or timm name, a saved folder, or hf-hub:owner/name.")]
Labelled = Annotated[Path, Argument(help="Class folders, or a CSV file of paths and labels.")]
ModelOutput = Annotated[Path, Option("--output", "-o", help="The folder to save the model in.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing result.")]
Classes = Annotated[
    str | None,
    Option(
        metavar="A,B|FILE",
        help="Names for the model's outputs, in order; an untrained CLIP model takes any.",
    ),
]
Epochs = Annotated[int | None, Option(help="Passes of training over the images.")]
Freeze = Annotated[
    int | None, Option(help="Stages to freeze and cache, 0 to 3. [default: usually 3]")
]
Guides = Annotated[
    str | None,
    Option(
        metavar="A,B|none",
        help=f"Frozen helper models: {', '.join(GUIDES)}. [default: {','.join(DEFAULT_GUIDES)}]",
    ),
]
Averages = Annotated[
    bool, Option(help="Keep the averages of your images, by which unfamiliar ones are flagged.")
]
FalseAlarms = Annotated[
    float | None, Option(help="The share of images like these to flag anyway. [default: 0.05]")
]
Preset = Annotated[str | None, Option(help="paper: the method's published settings.")]
Seed = Annotated[int, Option(help="The random seed.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any other setting, such as lr=0.001; repeatable."),
]


def settings(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    """The keyword options given by `--set` and by the flags that were used."""
    options = {name: value for name, value in named.items() if value is not None}
    for assignment in assignments or []:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise ZooError(f"--set {assignment} has no value; write it as NAME=VALUE.")
        try:
            value = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
        except ValueError, SyntaxError:
            value = text
        options[name.replace("-", "_")] = value
    return options


def guide_names(text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    return () if text == "none" else tuple(name.strip() for name in text.split(","))
