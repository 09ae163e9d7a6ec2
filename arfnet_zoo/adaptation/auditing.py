"""Choosing images that can tell two models apart."""

import random
from collections.abc import Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import nn

from arfnet_zoo.data.reader import content_digests
from arfnet_zoo.models.learned import Learned


class Difference(NamedTuple):
    """An image, and the two labels that it gets."""

    path: Path
    before: str
    after: str


def draw_audit(
    differences: Iterable[Difference],
    models: Sequence[nn.Module],
    answered: Container[Path],
    count: int,
    seed: int,
) -> list[Difference]:
    """A random sample of different pictures that are not answered, and that no model learned."""
    pool = sorted(difference for difference in differences if difference.path not in answered)
    random.Random(seed).shuffle(pool)
    learned = [Learned(model) for model in models]
    drawn: dict[bytes | None, Difference] = {}
    for difference in pool:
        if len(drawn) == count:
            break
        (digest,) = content_digests([difference.path])
        if not any(digest in hashes for hashes in learned):
            drawn.setdefault(digest, difference)
    return list(drawn.values())
