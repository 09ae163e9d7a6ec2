"""What a method is given, and what it hands back."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

from torch import Tensor

from arfnet_zoo.data.images import ImageSet
from arfnet_zoo.engine.network import Network


@dataclass
class Job:
    """A method trains `network` on `images`, and explains itself in `notes` and `evidence`."""

    network: Network
    images: ImageSet
    names: list[str]
    guides: tuple[str, ...]
    notes: list[str] = field(default_factory=list)
    evidence: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """The `[N, K]` logits of the images before and after adaptation."""

    before: Tensor
    after: Tensor


class Method(Protocol):
    """A frozen dataclass of settings that can carry out a job."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    paper: ClassVar[dict[str, Any]]
    default_guides: ClassVar[tuple[str, ...]]
    usable_guides: ClassVar[tuple[str, ...]]

    def run(self, job: Job) -> Outcome: ...
