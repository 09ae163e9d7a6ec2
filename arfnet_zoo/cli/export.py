"""`arfnet-zoo export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import arfnet_zoo
from arfnet_zoo.cli import options
from arfnet_zoo.hub.loading import model_path
from arfnet_zoo.system.outputs import check_file_output


def command(
    model: options.Model,
    output: Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")],
    int8: Annotated[
        Path | None, Option(metavar="DIR", help="Quantise, using these unlabelled images.")
    ] = None,
    min_agreement: Annotated[
        float, Option(help="The share of labels that int8 must leave unchanged.")
    ] = 0.98,
    averages: options.Averages = True,
    classes: options.Classes = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as one ONNX file, which predict, evaluate and serve accept."""
    source = model_path(model)
    check_file_output(output, overwrite=overwrite, inputs=[source] if source else [])
    loaded = arfnet_zoo.load(model, classes=classes)
    done = arfnet_zoo.export(
        loaded,
        output,
        int8=int8,
        min_agreement=min_agreement,
        averages=averages,
        overwrite=overwrite,
    )
    if done.agreement is not None:
        print(
            f"The int8 model agrees with the float one on {done.agreement:.1%} of "
            f"{done.checked} images that it was not calibrated on."
        )
        if done.arithmetic != "int8":
            print(
                "Only its weights are int8, so it is smaller but no faster: these images did not "
                "show that int8 arithmetic keeps its labels. That takes 140 images or more."
            )
    print(f"Exported to {output}")
