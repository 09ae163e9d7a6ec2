"""What a method is given, and what it hands back."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.network import Network
from arfnet_zoo.labelling.averages import Familiarity
from arfnet_zoo.labelling.heads import Head
from arfnet_zoo.labelling.spreading import Known


@dataclass(frozen=True)
class Job:
    """A method's inputs, which it leaves as they are: it trains a copy of `source`."""

    source: Network
    images: ImageSet
    names: list[str]
    guides: tuple[str, ...] = ()
    guide_heads: dict[str, Head] = field(default_factory=dict)
    known: Known = field(default_factory=Known)
    familiarity: Familiarity = field(default_factory=Familiarity)


@dataclass(frozen=True)
class Outcome:
    """The adapted network, or the job's `source` if that is kept, and the account of it.

    Attributes:
        before: The source model's `[N, K]` logits.
        after: Those of `network`.
        features: The `[N, D]` features that each of those came from.
        guides: The guides that were consulted.
        distinct: One image of each group of near-copies, if the method has found them.
        strays: The images that seem to belong to no class, and were not taught.
    """

    network: Network
    before: Tensor
    after: Tensor
    features: tuple[Tensor, Tensor]
    guides: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    evidence: dict[str, float] = field(default_factory=dict)
    distinct: Tensor | None = None
    strays: Tensor = field(default_factory=lambda: torch.arange(0))

    def noting(self, *notes: str, **evidence: float) -> Outcome:
        return replace(self, notes=[*self.notes, *notes], evidence=self.evidence | evidence)


class Method(Protocol):
    """A frozen dataclass of settings that can carry out a job."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    paper: ClassVar[dict[str, Any]]
    default_guides: ClassVar[tuple[str, ...]]
    usable_guides: ClassVar[tuple[str, ...]]

    def run(self, job: Job) -> Outcome: ...
