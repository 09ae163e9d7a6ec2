"""The result of measuring a model, alone or against another."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from arfnet_zoo.inference.display import html_paragraphs, html_table
from arfnet_zoo.inference.verdict import Verdict, interval, sign_test
from arfnet_zoo.system.terminal import printable

_VERDICTS = {
    "better": "This model is better than the other.",
    "worse": "This model is worse than the other.",
    "unclear": "These labels cannot tell the two models apart.",
}
_MISTAKES_SHOWN = 5
_WIDEST_MATRIX = 30


class Outcome(NamedTuple):
    """One image's class and the two models' answers. Copies of a picture share `picture`."""

    truth: str
    label: str
    against: str | None
    picture: object
    unfamiliar: bool | None = None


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
        unfamiliar: How many scored images the model flags; None if it has no averages.
        unknowns: How many images of no class were given apart, and `caught` how many it flags.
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
    unfamiliar: int | None = None
    unknowns: int = 0
    caught: int = 0

    def __str__(self) -> str:
        lines = []
        if not self.is_audit:
            if self.against_per_class:
                lines.append("   this   other  class")
            for name in self.per_class:
                lines.append(" ".join(f"{text:>7}" for text in self._recalls(name)) + f"  {name}")
        return "\n".join(map(printable, [*lines, *self._sentences()]))

    def _repr_html_(self) -> str:
        page = html_paragraphs(self._sentences())
        if self.is_audit:
            return page
        given = sorted(set(self.confusion).union(*self.confusion.values()))
        given = given if len(given) <= _WIDEST_MATRIX else []
        rows = [
            [name, *self._recalls(name), sum(row.values()), *(row.get(n, 0) for n in given)]
            for name, row in self.confusion.items()
        ]
        recalls = ["recall", "other's recall"] if self.against_per_class else ["recall"]
        return page + html_table(["class", *recalls, "images", *(f"as {n}" for n in given)], rows)

    def _recalls(self, name: str) -> list[str]:
        return [f"{of[name]:.1%}" for of in (self.per_class, self.against_per_class) if of]

    def _sentences(self) -> list[str]:
        if self.is_audit:
            lines = [
                f"The two models differ on every labelled image ({self.images}), as in an audit, "
                "so these labels compare them but give neither one's accuracy."
            ]
        else:
            lines = [
                *self._mistakes(),
                f"Accuracy {self.accuracy:.1%} on {_images(self.images)}; "
                f"mean per class {self.mean_per_class:.1%}.",
                f"The accuracy's 95% interval is {_span(self.interval)}.",
            ]
            if self.against_interval:
                lines.append(
                    f"The other model's accuracy is {self.against_accuracy:.1%} "
                    f"({_span(self.against_interval)})."
                )
        for count, reason in (
            (self.left_out, "that a model learned from"),
            (self.none_of_these, "labelled as none of the classes"),
            (self.skipped, "that could not be read"),
        ):
            lines += [f"Left out {_images(count)} {reason}."] if count else []
        if self.unknowns:
            lines.append(
                f"Caught {self.caught} of {self.unknowns} unknowns "
                f"({self.caught / self.unknowns:.1%}) as unfamiliar, and flagged "
                f"{self.unfamiliar} of the {self.images} labelled images too."
            )
        if self.verdict:
            lines.append(
                f"Verdict: {self.verdict}. {_VERDICTS[self.verdict]} It alone is right on "
                f"{_images(self.helped)}, and the other alone on {self.harmed}."
            )
        return lines

    def _mistakes(self) -> list[str]:
        mistakes = Counter(
            {
                f"{truth!r} as {label!r}": count
                for truth, row in self.confusion.items()
                for label, count in row.items()
                if label != truth
            }
        )
        shown = [f"{what} ({count})" for what, count in mistakes.most_common(_MISTAKES_SHOWN)]
        return [f"Commonest mistakes: {', '.join(shown)}."] if shown else []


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
    flags = [outcome.unfamiliar for outcome in outcomes]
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
        unfamiliar=None if None in flags else flags.count(True),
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


def _images(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _span(bounds: tuple[float, float]) -> str:
    return f"{bounds[0]:.1%} to {bounds[1]:.1%}"
