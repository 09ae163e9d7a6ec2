"""From what was observed of a folder's images to their pseudo-labels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from arfnet_zoo.labelling.copies import find_copies, group_means
from arfnet_zoo.labelling.neighbours import Graph, effective_classes, joint_space
from arfnet_zoo.labelling.predictors import Predictor
from arfnet_zoo.labelling.settings import Labelling


@dataclass(frozen=True)
class Observations:
    """One pass over N images. In both lists the model's own entry comes first.

    Attributes:
        features: `[N, D]` sets, from the model and from each guide.
        thumbnails: `[N, D]` tiny copies, less their mean colour.
        spread: The `[N]` standard deviations of the pixels, in grey levels.
    """

    features: list[Tensor]
    predictors: list[Predictor]
    thumbnails: Tensor
    spread: Tensor


@dataclass(frozen=True)
class Distinct:
    """A folder without its blank frames, and with each group of copies as one of M points.

    Attributes:
        rows: The images that are not blank.
        groups: The point that each of those belongs to.
    """

    rows: Tensor
    groups: Tensor
    points: Tensor
    predictors: list[Predictor]
    graph: Graph

    def __len__(self) -> int:
        return len(self.points)

    def means(self, values: Tensor) -> Tensor:
        """`[M, D]` from the images' `[N, D]` values."""
        return group_means(values, self.groups, self.rows)

    def points_of(self, rows: Tensor) -> Tensor:
        """The point of each of these images, or -1 for a blank one."""
        places = torch.searchsorted(self.rows, rows).clamp_max(len(self.rows) - 1)
        return self.groups[places].where(self.rows[places] == rows, -1)

    def rows_of(self, points: Tensor) -> Tensor:
        """The first image of each of these points."""
        first = torch.zeros(len(self), dtype=torch.long)
        return first.scatter_reduce_(0, self.groups, self.rows, "amin", include_self=False)[points]

    @property
    def firsts(self) -> Tensor:
        """The first image of every point."""
        return self.rows_of(torch.arange(len(self)))

    @property
    def weights(self) -> Tensor:
        """For each of `rows`, a weight that makes its group count once."""
        return 1 / self.groups.bincount()[self.groups]


def distinct_images(
    seen: Observations, settings: Labelling, *, by_layout: bool = False
) -> Distinct | None:
    """The distinct images and their graph, or `None` if there are not even two.

    Args:
        by_layout: Compare the thumbnails too, which show the outline that pooled features lose.
    """
    rows = (seen.spread >= settings.blank_spread).nonzero()[:, 0]
    if len(rows) < 2:
        return None

    def space(groups: Tensor, *more: Tensor) -> Tensor:
        parts = [group_means(part, groups, rows) for part in (*seen.features, *more)]
        return joint_space(parts, settings.dimensions)

    points = space(torch.arange(len(rows)))
    groups = find_copies(points, seen.thumbnails[rows], settings)
    if (count := int(groups.max()) + 1) < 2:
        return None
    if by_layout:
        points = space(groups, seen.thumbnails)
    elif count < len(rows):
        points = space(groups)
    predictors = [replace(p, logits=group_means(p.logits, groups, rows)) for p in seen.predictors]
    graph = Graph.of(points, effective_classes(predictors[0].logits.argmax(1)), settings)
    return Distinct(rows, groups, points, predictors, graph)
