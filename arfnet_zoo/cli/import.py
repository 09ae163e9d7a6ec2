"""`arfnet-zoo import`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.models.metadata import preprocessing_of
from arfnet_zoo.system.errors import ZooError, listing
from arfnet_zoo.system.outputs import check_model_output

_Channels = Annotated[
    str | None, Option(metavar="R,G,B", help="As in training, for pixels from 0 to 1.")
]


def command(
    checkpoint: Annotated[
        Path, Argument(help="A .pth, .pt, .ckpt, .pth.tar or .safetensors file.")
    ],
    architecture: Annotated[str, Option(help="Its name in timm or torchvision, such as resnet18.")],
    output: options.ModelOutput,
    classes: options.Classes = None,
    input_size: Annotated[
        str | None, Option(metavar="SIDE|H,W", help="The size of the input, in pixels.")
    ] = None,
    mean: _Channels = None,
    std: _Channels = None,
    crop_pct: Annotated[
        float | None, Option(help="The share of a side that the crop keeps.")
    ] = None,
    crop_mode: Annotated[str | None, Option(help="center, or squash to resize both sides.")] = None,
    interpolation: Annotated[str | None, Option(help="bilinear or bicubic.")] = None,
    key: Annotated[str | None, Option(help="Where the weights are, if that is unclear.")] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="An argument of the architecture; repeatable."),
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn a training checkpoint into a model folder, without running any code in it."""
    check_model_output(output, overwrite=overwrite, inputs=[checkpoint])
    size = _numbers("--input-size", input_size, int)
    model = arfnet_zoo.import_model(
        checkpoint,
        architecture,
        classes=classes,
        key=key,
        arguments=options.settings(assignments),
        input_size=size[0] if size and len(size) == 1 else size,
        mean=_numbers("--mean", mean, float),
        std=_numbers("--std", std, float),
        crop_pct=crop_pct,
        crop_mode=crop_mode,
        interpolation=interpolation,
    )
    arfnet_zoo.save(model, output, overwrite=overwrite)
    names = arfnet_zoo.class_names(model)
    print(f"Saved a model of {len(names)} classes in {output}: {listing(names)}")
    print(f"Its input is {preprocessing_of(model)}")


def _numbers(flag: str, text: str | None, kind: type) -> list[float] | None:
    try:
        return None if text is None else [kind(part) for part in text.strip("[]() ").split(",")]
    except ValueError as error:
        raise ZooError(f"{flag} is {text!r}; give numbers with commas between them.") from error
