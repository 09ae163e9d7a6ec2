"""`export`: write an ONNX file, but only once it is shown to predict as the model does."""

import random
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from arfnet_zoo.data.files import PathLike, find_images
from arfnet_zoo.data.images import ImageSet, read_images
from arfnet_zoo.engine.fast import nearly_equal, probe_input
from arfnet_zoo.hub.loading import origin
from arfnet_zoo.inference.familiarity import averages_of
from arfnet_zoo.inference.verdict import interval
from arfnet_zoo.models.classifier import Classifier
from arfnet_zoo.models.exported import ExportedModel, refuse_exported
from arfnet_zoo.models.finite import check_finite
from arfnet_zoo.models.heads import copy_of
from arfnet_zoo.models.metadata import class_count, preprocessing_of
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.outputs import atomic, check_file_output
from arfnet_zoo.system.progress import log, progress
from arfnet_zoo.system.runtime import Runtime

if TYPE_CHECKING:
    from onnx import ModelProto

LEAST_IMAGES = 20
_MOST_CALIBRATION, _MOST_CHECKED = 64, 500
_MOST_PARAMETERS = 500_000_000  # An ONNX file holds 2 GB.


@dataclass(frozen=True)
class Export:
    """Where the file is and, for int8, how it did on images that it was not calibrated on.

    Attributes:
        arithmetic: "int8", or "fp32" if at most the stored weights are int8.
    """

    path: Path
    agreement: float | None = None
    checked: int = 0
    arithmetic: str = "fp32"


def export(
    model: nn.Module,
    output: PathLike,
    *,
    int8: PathLike | None = None,
    min_agreement: float = 0.98,
    averages: bool = True,
    overwrite: bool = False,
) -> Export:
    """Write one ONNX file with a dynamic batch, and class names and preprocessing inside.

    Args:
        int8: A folder of unlabelled images, some to calibrate on and the others to check with.
        min_agreement: The share of those others on which int8 must give the float model's label.
        averages: Whether to include those by which unfamiliar images are flagged.
    """
    refuse_exported(model, "export")
    class_count(model)
    check_finite(model)
    path = check_file_output(output, overwrite=overwrite, inputs=origin(model))
    _check_replaceable(path)
    if not 0 <= min_agreement <= 1:
        raise ZooError(f"min_agreement is {min_agreement}; give a share from 0 to 1.")
    if sum(parameter.numel() for parameter in model.parameters()) > _MOST_PARAMETERS:
        raise ZooError(f"Only models of up to {_MOST_PARAMETERS:,} parameters can be exported.")
    samples = None if int8 is None else _sample(int8, model)
    from arfnet_zoo.exporting import graph, quantising  # ONNX is slow to import.

    log.info("Tracing the model")
    recorded = averages_of(model) if averages else None
    model = copy_of(model).eval().to("cpu", torch.float32)
    classifier = Classifier(model.to(memory_format=torch.contiguous_format))
    probe = probe_input(preprocessing_of(model), Runtime(torch.device("cpu"), torch.float32), 3)
    with torch.no_grad():
        logits = classifier(probe)
    proto = graph.trace(classifier, features=recorded is not None)
    with atomic(path, overwrite=overwrite) as draft:
        graph.write(proto, model, recorded, "fp32", draft)
        exact = ExportedModel(draft)
        if not nearly_equal(exact(probe), logits):
            raise ZooError(
                "The exported graph does not give the model's logits; use its saved folder."
            )
        if samples is None:
            return Export(path)
        calibration, checked = samples
        expected = _outputs(exact, checked, "Running the float model")

        def matches(candidate: ModelProto) -> tuple[int, list[Tensor]]:
            graph.write(candidate, model, recorded, "int8", draft)
            rounded = _outputs(ExportedModel(draft), checked, "Running the int8 model")
            return int((rounded[0].argmax(1) == expected[0].argmax(1)).sum()), rounded

        arithmetic = "int8"
        can_pass = _is_proven(len(checked), len(checked), min_agreement)
        for small in quantising.candidates(proto, calibration, draft) if can_pass else ():
            same, rounded = matches(small)
            if _is_proven(same, len(checked), min_agreement):
                break
        else:
            arithmetic, small = "fp32", quantising.with_small_weights(proto)
            same, rounded = matches(small)
        if (agreement := same / len(checked)) < min_agreement:
            raise ZooError(
                f"The int8 model agrees with the float one on {agreement:.1%} of {len(checked)} "
                f"images, short of {min_agreement:.1%}, so nothing was written; export without "
                "--int8, or lower --min-agreement."
            )
        if recorded:
            # Rounding moves images away from the averages, so the threshold moves as far as the
            # quantiles around it do.
            old, new = (recorded.scores(x[1], x[0]).sort().values for x in (expected, rounded))
            near = (old - recorded.threshold).abs().argsort()[: len(old) // 10 + 1]
            recorded = replace(recorded, threshold=recorded.threshold + (new - old)[near].mean())
            graph.write(small, model, recorded, "int8", draft)
    return Export(path, agreement, len(checked), arithmetic)


def _is_proven(same: int, count: int, least: float) -> bool:
    """Whether enough labels stay, on enough images to rule out twice the changes allowed."""
    return same / count >= least and interval(same, count)[0] >= 2 * least - 1


def _check_replaceable(path: Path) -> None:
    """`overwrite` is for an earlier export, not for weights or an image named by mistake."""
    if path.exists() and path.suffix.lower() != ".onnx":
        try:
            ExportedModel(path)
        except ZooError as error:
            raise ZooError(f"{str(path)!r} is not an export; choose another output.") from error


def _sample(folder: PathLike, model: nn.Module) -> tuple[ImageSet, ImageSet]:
    """Images to calibrate on, and others to check with."""
    paths = find_images(folder)
    paths = random.Random(0).sample(paths, min(len(paths), _MOST_CALIBRATION + _MOST_CHECKED))
    images = read_images(paths, preprocessing_of(model))
    images = images.distinct()  # A copy of a calibration image would be no check.
    if len(images) < LEAST_IMAGES:
        raise ZooError(
            f"{str(folder)!r} has {len(images)} different readable images; int8 needs at least "
            f"{LEAST_IMAGES}, and a few hundred make its check reliable."
        )
    first, rest = torch.arange(len(images)).tensor_split([min(len(images) // 3, _MOST_CALIBRATION)])
    return images.subset(first), images.subset(rest)


def _outputs(model: ExportedModel, images: ImageSet, title: str) -> list[Tensor]:
    batches = []
    with progress(title, len(images)) as advance:
        for batch in images.prepared(8):
            batches.append(model.outputs(batch))
            advance(len(batch))
    return [torch.cat(parts) for parts in zip(*batches, strict=True)]
