"""The averages that a model keeps of the images that it was last trained on or adapted to."""

from dataclasses import fields

import torch
from torch import Tensor, nn

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.pixels import pixel_summaries
from arfnet_zoo.labelling.averages import (
    LEAST_IMAGES,
    MOST_IMAGES,
    Averages,
    Familiarity,
    fit_averages,
)
from arfnet_zoo.labelling.folder import Observations, distinct_images
from arfnet_zoo.labelling.predictors import Predictor
from arfnet_zoo.labelling.settings import Labelling
from arfnet_zoo.models.attachments import AVERAGES, bind, quickly_attached
from arfnet_zoo.models.heads import unwrapped
from arfnet_zoo.system.distributed import broadcast
from arfnet_zoo.system.errors import ZooError
from arfnet_zoo.system.randomness import own_generators
from arfnet_zoo.system.runtime import Runtime

TOO_FEW = f"Fewer than {LEAST_IMAGES} distinct images are too few to record what they look like."


def averages_of(model: nn.Module) -> Averages | None:
    """Those that were recorded for the model's present weights."""
    tensors = quickly_attached(unwrapped(model), AVERAGES)
    return Averages(*(tensors[part.name] for part in fields(Averages))) if tensors else None


def require_averages(model: nn.Module, purpose: str) -> None:
    if averages_of(model) is None:
        raise ZooError(
            f"The model has no record of what its images look like, which {purpose} needs; "
            f"train or adapt it on at least {LEAST_IMAGES} different images."
        )


def set_averages(model: nn.Module, averages: Averages | None) -> None:
    bind(model, AVERAGES, vars(averages) if averages else {})


@own_generators(0)
def distinct_rows(images: ImageSet, features: Tensor, logits: Tensor, runtime: Runtime) -> Tensor:
    """One image of each group of near-copies and no blank frame, from a bounded, fair sample."""
    rows = images.originals().unique()[: 2 * MOST_IMAGES]
    pixels = pixel_summaries(images, runtime, rows)
    model = Predictor("the model", "model", logits.cpu()[rows])
    seen = Observations([features.cpu()[rows]], [model], pixels[:, 1:], pixels[:, 0])
    distinct = distinct_images(seen, Labelling())
    return broadcast(rows[distinct.firsts] if distinct else torch.arange(0))


@own_generators(0)
def record_averages(
    features: Tensor,
    logits: Tensor,
    rows: Tensor,
    settings: Familiarity,
    strays: Tensor | None = None,
) -> Averages | None:
    """`fit_averages`, with the same result in every process and no draw from the job's seed."""
    return broadcast(fit_averages(features.cpu(), logits.cpu(), rows, settings, strays))
