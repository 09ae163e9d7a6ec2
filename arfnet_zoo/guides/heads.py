"""Guide heads: linear classifiers on the guides' features, fitted while source images are at hand.

A guide's features survive a shift better than the model's own, so on new images these heads are
often right where the model is not. They are bound to the model's weights, and so never outvote
what it has learned since.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.guides.features import image_features
from arfnet_zoo.guides.registry import GUIDES
from arfnet_zoo.labelling.heads import Head, fit_head
from arfnet_zoo.models.attachments import attached, bind
from arfnet_zoo.system import distributed
from arfnet_zoo.system.download import DownloadError
from arfnet_zoo.system.progress import log
from arfnet_zoo.system.runtime import Runtime

_NAME = "guide_heads"
_SAMPLE, _LEAST_PER_CLASS = 1024, 8


def fit_guide_heads(
    guides: Sequence[str], images: ImageSet, labels: Tensor, classes: int, runtime: Runtime
) -> dict[str, Head]:
    """A head for each guide that can be had, from a sample of each class."""
    rows = head_sample(labels, classes)
    heads = {}
    for name in filter(_is_available, guides):
        features = image_features(GUIDES[name], images, runtime, rows)
        heads[name] = fit_head(features.float(), labels[rows], classes)
    return heads


def head_sample(labels: Tensor, classes: int) -> Tensor:
    """The first images of each class, which are a fair sample since content sets their order."""
    each = max(_SAMPLE // classes, _LEAST_PER_CLASS)
    members = labels.argsort(stable=True).split(labels.bincount().tolist())
    return torch.cat([rows[:each] for rows in members]).sort().values


def set_guide_heads(model: nn.Module, heads: dict[str, Head]) -> None:
    parts = {f"{name}.{k}": v for name, head in heads.items() for k, v in vars(head).items()}
    bind(model, _NAME, parts)


def guide_heads(model: nn.Module) -> dict[str, Head]:
    """The heads that were fitted for the model's present weights, by guide."""
    parts = attached(model, _NAME)
    return {
        name: Head(parts[f"{name}.weight"].float(), parts[f"{name}.bias"].float())
        for name in GUIDES
        if f"{name}.weight" in parts
    }


def _is_available(name: str) -> bool:
    guide, fetched = GUIDES[name], True
    try:
        guide.fetch()
    except DownloadError as error:
        log.warning("Going on without a guide head for %s: %s", guide.title, error.__cause__)
        fetched = False
    return all(distributed.all_gather(fetched))
