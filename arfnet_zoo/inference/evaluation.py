"""The result of measuring a model, alone or against another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from arfnet_zoo.inference.verdict import Verdict, interval, sign_test


class Outcome(NamedTuple):
    """One image's class and the two models' answers. Copies of a picture share `picture`."""

    truth: str
    label: str
    against: str | None
    picture: object


@dataclass(frozen=True)
class Evaluation:
    """Accuracies from 0 to 1, with 95% intervals. `str()` gives them in plain words.

    Attributes:
        per_class: The recall of each class that the labels hold.
        images: How many were scored. The next three count those that were not.
        skipped: Unreadable images.
        left_out: Images whose labels either model has learned from.
        none_of_these: Images that were labelled as belonging to no class.
        confusion: `confusion[true][predicted]` counts images, for the pairs that occur.
        verdict: The sign test of `helped` against `harmed`; None without a second model.
        helped: The different pictures that only this model gets right.
        harmed: The different pictures that only the other model gets right.
        is_audit: The models differ on every image, so the accuracies are not the folder's.
    """

    accuracy: float
    mean_per_class: float
    per_class: dict[str, float]
    images: int
    skipped: int
    left_out: int = 0
    none_of_these: int = 0
    interval: tuple[float, float] = (0.0, 1.0)
    confusion: dict[str, dict[str, int]] = field(default_factory=dict)
    verdict: Verdict | None = None
    helped: int = 0
    harmed: int = 0
    is_audit: bool = False
    against_accuracy: float | None = None
    against_interval: tuple[float, float] | None = None
    against_per_class: dict[str, float] | None = None


def summarise(
    outcomes: Sequence[Outcome], *, skipped: int, left_out: int, none_of_these: int
) -> Evaluation:
    count = len(outcomes)
    seen = Counter(sorted(outcome.truth for outcome in outcomes))
    right = Counter(o.truth for o in outcomes if o.label == o.truth)
    per_class = {name: right[name] / seen[name] for name in seen}
    confusion: dict[str, dict[str, int]] = {name: {} for name in seen}
    for (truth, label), times in sorted(Counter((o.truth, o.label) for o in outcomes).items()):
        confusion[truth][label] = times
    alone = Evaluation(
        accuracy=right.total() / count,
        mean_per_class=sum(per_class.values()) / len(per_class),
        per_class=per_class,
        images=count,
        skipped=skipped,
        left_out=left_out,
        none_of_these=none_of_these,
        interval=interval(right.total(), count),
        confusion=confusion,
    )
    if outcomes[0].against is None:
        return alone
    other = Counter(o.truth for o in outcomes if o.against == o.truth)
    # The test takes its images as independent, which five copies of one picture are not.
    helped = len({o.picture for o in outcomes if o.label == o.truth != o.against})
    harmed = len({o.picture for o in outcomes if o.against == o.truth != o.label})
    return replace(
        alone,
        verdict=sign_test(helped, harmed),
        helped=helped,
        harmed=harmed,
        is_audit=all(o.label != o.against for o in outcomes),
        against_accuracy=other.total() / count,
        against_interval=interval(other.total(), count),
        against_per_class={name: other[name] / seen[name] for name in seen},
    )
