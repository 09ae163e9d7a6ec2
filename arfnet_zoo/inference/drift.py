"""Whether new images still look like those that a model was last trained on or adapted to."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import scipy
from torch import nn

from arfnet_zoo.inference.familiarity import averages_of
from arfnet_zoo.models.metadata import class_names
from arfnet_zoo.system.terminal import printable

if TYPE_CHECKING:
    from arfnet_zoo.inference.predicting import Prediction

# The unfamiliar share must rise by this much, and by more than chance would at this level.
LEAST_RISE, LEVEL = 0.1, 0.01
# Fewer images, however odd, are too few to adapt to or to speak for the rest.
_LEAST_IMAGES = 20


@dataclass(frozen=True)
class Drift:
    """Some images beside the recorded ones, in shares from 0 to 1. `str()` gives it as one line."""

    images: int
    unfamiliar_share: float
    class_shares: dict[str, float]
    recorded_images: int
    recorded_unfamiliar_share: float
    recorded_class_shares: dict[str, float]

    @property
    def adapt_again(self) -> bool:
        """Fisher's exact test of the two unfamiliar shares, since the recorded is a sample too.

        Class shares do not count: familiar images in another mix need no other model.
        """
        now, then = self.unfamiliar_share, self.recorded_unfamiliar_share
        if self.images < _LEAST_IMAGES or now - then < LEAST_RISE:
            return False
        table = [
            [round(share * count), round((1 - share) * count)]
            for share, count in ((now, self.images), (then, self.recorded_images))
        ]
        return bool(scipy.stats.fisher_exact(table, alternative="greater").pvalue < LEVEL)

    def __str__(self) -> str:
        now, then = self.class_shares, self.recorded_class_shares
        name = max(then, key=lambda name: abs(now[name] - then[name]))
        if self.adapt_again:
            advice = "The images have changed: adapt again."
        elif self.images < _LEAST_IMAGES:
            advice = "These are too few images to judge by."
        else:
            advice = "That is no clear sign of drift."
        return printable(
            f"Drift: {self.unfamiliar_share:.0%} of {self.images:,} image"
            f"{'s' * (self.images != 1)} unfamiliar ({self.recorded_unfamiliar_share:.0%} "
            f"recorded); the class share that moved most is {name!r}, {now[name]:.0%} "
            f"({then[name]:.0%} recorded). {advice}"
        )


class Tally:
    """Counts a model's predictions as they stream past."""

    def __init__(self, model: nn.Module) -> None:
        self._averages, self._names = averages_of(model), class_names(model)
        self._labels: Counter[str] = Counter()
        self._unfamiliar = 0

    def counting(self, predictions: Iterable[Prediction]) -> Iterator[Prediction]:
        for prediction in predictions:
            self._labels[prediction.label] += 1
            self._unfamiliar += bool(prediction.unfamiliar)
            yield prediction

    def drift(self) -> Drift | None:
        """`None` for a model without averages."""
        if not self._averages or not (count := self._labels.total()):
            return None
        recorded = dict.fromkeys(self._names, 0.0)
        for name, share in zip(self._names, self._averages.class_shares.tolist(), strict=True):
            recorded[name] += share  # ImageNet has two classes of one name.
        return Drift(
            images=count,
            unfamiliar_share=self._unfamiliar / count,
            class_shares={name: self._labels[name] / count for name in recorded},
            recorded_images=int(self._averages.images),
            recorded_unfamiliar_share=float(self._averages.unfamiliar_share),
            recorded_class_shares=recorded,
        )
