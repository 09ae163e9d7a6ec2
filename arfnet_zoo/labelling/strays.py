"""Strays: images of some other subject, which no class should be taught from."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from arfnet_zoo.labelling.teaching import scarcity

# These bound time and memory; results hardly depend on them.
_REFERENCES, _BLOCK, _ROUNDS = 512, 4096, 3
# What turns a median absolute deviation into a standard deviation.
_NORMAL_SPREAD = 1.4826


def find_strays(
    features: Sequence[Tensor], rows: Tensor, guesses: Tensor, labelled: Tensor, limit: float
) -> Tensor:
    """Which of the M images at `rows` lie far from most of the others.

    The median distance is used, since strays of one subject are each other's nearest neighbours.

    Args:
        features: `[N, D]` sets from the guides, which know more subjects than the model does.
        guesses: The `[M]` likeliest classes.
        labelled: Which of the M images are known to be of a class, as indices.
        limit: A stray's distance is over this many robust standard deviations above the usual.
    """

    def points(some: Tensor) -> Tensor:
        return F.normalize(torch.cat([part[some].float() for part in features], 1))

    def distances(some: Tensor, others: Tensor, quantile: float) -> Tensor:
        references = points(others[:: len(others) // _REFERENCES + 1]).T
        blocks = (points(block) @ references for block in some.split(_BLOCK))
        rank = int(quantile * references.shape[1]) + 1
        return torch.cat([(1 - block).kthvalue(rank).values for block in blocks])

    is_stray = torch.zeros(len(rows), dtype=torch.bool)
    for _ in range(_ROUNDS):  # Strays widen the spread, and so hide each other at first.
        away = distances(rows, rows[~is_stray], 0.5)
        usual = away[~is_stray].median()
        fence = usual + limit * _NORMAL_SPREAD * (away[~is_stray] - usual).abs().median()
        is_stray = away > fence
    if len(vouched := labelled[is_stray[labelled]]):
        is_stray[is_stray.clone()] = distances(rows[is_stray], rows[vouched], 0) > fence
        is_stray[vouched] = False
    # Outliers that make up most of a class are that class, however odd it looks.
    is_scarce = scarcity(guesses, (~is_stray).float(), int(guesses.max()) + 1) >= 0.5
    return is_stray & ~is_scarce[guesses]
